"""A session that is a running program, whose input and output are the console's."""

import os
import shutil
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.protocol import ProcessProtocol
from twisted.python.failure import Failure

from cobaltlike.config.secrets import Secret
from cobaltlike.drivers.commands import Finished
from cobaltlike.drivers.console import ConsoleError
from cobaltlike.drivers.power.programs import complaint

_ERROR_BYTES = 32 << 10
_LAST_WORDS_S = 2


class Program(ProcessProtocol):
    """A program that is started at once. What it writes to standard error is never recorded."""

    transport: Any

    def __init__(
        self,
        reactor: Any,
        argv: Sequence[str],
        env: Mapping[str, str],
        on_output: Callable[[bytes], None],
        name: str = "",
    ) -> None:
        self._reactor = reactor
        self._name = name or os.path.basename(argv[0])
        self._on_output = on_output
        self._errors = b""
        self._status = 0
        self._ended: Deferred[None] = Deferred()
        if any("\0" in text for text in env.values()):  # Twisted would quote the password.
            raise ConsoleError(f"cannot start {self._name}: it would be given a NUL character")
        setsid = find("setsid")  # So that whatever it starts can be ended with it.
        try:
            words = [setsid, find(argv[0]), *argv[1:]]
            reactor.spawnProcess(self, setsid, words, {**os.environ, **env})
        except OSError as error:
            raise ConsoleError(f"cannot start {self._name}: {error.strerror}") from None

    async def hold(self, password: Secret | None) -> None:
        """Raises ConsoleError when it has ended. Kills it when cancelled."""
        try:
            await self._ended
        finally:
            self._kill()
        if len(self._errors) == _ERROR_BYTES:  # Its first line may begin inside a password.
            self._errors = self._errors.partition(b"\n")[2]
        finished = Finished(self._status, "", self._errors.decode(errors="replace"))
        raise ConsoleError(f"{self._name} ended: {complaint(finished, password)}")

    def connectionMade(self) -> None:
        self._pid: int = self.transport.pid

    def outReceived(self, data: bytes) -> None:
        if not self._ended.called:
            self._on_output(data)

    def errReceived(self, data: bytes) -> None:
        self._errors = (self._errors + data)[-_ERROR_BYTES:]
        if len(self._errors) == _ERROR_BYTES:  # It may never stop, so it is read slowly.
            self.transport.pipes[2].pauseProducing()
            self._reactor.callLater(1, self._read_errors)

    def processExited(self, reason: Failure) -> None:
        ending: Any = reason.value
        self._status = 128 + ending.signal if ending.signal else ending.exitCode
        self._reactor.callLater(_LAST_WORDS_S, self.processEnded, reason)  # A child may live on.

    def processEnded(self, reason: Failure) -> None:
        if not self._ended.called:
            self._ended.callback(None)

    def _read_errors(self) -> None:
        if pipe := self.transport.pipes.get(2):
            pipe.resumeProducing()

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self.transport.pid:  # It may not lead its group yet.
                os.kill(self._pid, signal.SIGKILL)
            os.killpg(self._pid, signal.SIGKILL)
        self.transport.loseConnection()


def find(name: str) -> str:
    if (program := shutil.which(name)) is None:
        raise ConsoleError(f"{name} is not installed, or not executable")
    return program
