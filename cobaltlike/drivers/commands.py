"""Runs a program without blocking, and without a shell."""

import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from twisted.internet.defer import Deferred
from twisted.internet.error import ProcessExitedAlready
from twisted.internet.protocol import ProcessProtocol
from twisted.python.failure import Failure

from cobaltlike.parsing.text import printable
from cobaltlike.timing.waiting import within

MAX_OUTPUT = 2**20


class CommandError(Exception):
    """A program could not be started, or did not end in time."""


class Finished(NamedTuple):
    """The exit status and output of a program that has ended."""

    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        """The program's error message, short enough to show as a reason."""
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return printable(lines[-1][:200]) if lines else f"exit status {self.status}"


async def run(
    reactor: Any,
    argv: Sequence[str],
    timeout_s: float,
    env: Mapping[str, str] | None = None,
    own_group: bool = False,
) -> Finished:
    """`env` is added to our own environment. A program that overruns is killed.

    With `own_group`, so is whatever it has started.
    """
    if any("\0" in text for text in (*argv, *(env or {}).values())):
        # Twisted's own complaint would quote the value, which may be a password.
        raise CommandError(f"cannot start {printable(argv[0])}: it would be given a NUL character")
    program = _find(argv[0])
    words = list(argv)
    if own_group:  # spawnProcess has no way to ask for one.
        words = ["setsid", program, *argv[1:]]
        program = _find("setsid")
    collector = _Collector(own_group)
    try:
        reactor.spawnProcess(collector, program, words, {**os.environ, **(env or {})})
        return await within(reactor, timeout_s, collector.finished)
    except TimeoutError:
        raise CommandError(f"{argv[0]} did not end within {timeout_s:g} s") from None
    except OSError as error:
        raise CommandError(f"cannot start {argv[0]}: {error.strerror}") from None


def _find(name: str) -> str:
    if (program := shutil.which(name)) is None:
        raise CommandError(f"{name} is not installed, or not executable")
    return program


class _Collector(ProcessProtocol):
    transport: Any

    def __init__(self, own_group: bool) -> None:
        self._own_group = own_group
        self.finished: Deferred[Finished] = Deferred(self._kill)
        self._output = {1: b"", 2: b""}

    def connectionMade(self) -> None:
        self._pid: int = self.transport.pid
        self.transport.closeStdin()

    def childDataReceived(self, descriptor: int, data: bytes) -> None:
        self._output[descriptor] = (self._output[descriptor] + data)[-MAX_OUTPUT:]

    def processEnded(self, reason: Failure) -> None:
        ending: Any = reason.value
        status = 128 + ending.signal if ending.signal else ending.exitCode
        stdout, stderr = (output.decode(errors="replace") for output in self._output.values())
        if not self.finished.called:
            self.finished.callback(Finished(status, stdout, stderr))

    def _kill(self, finished: object) -> None:
        with suppress(ProcessExitedAlready):
            self.transport.signalProcess("KILL")
        if self._own_group:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
        self.transport.loseConnection()
