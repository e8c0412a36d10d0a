"""The system daemon's connection to a provider's worker process."""

import os
import signal
import sys
from contextlib import suppress
from typing import Any, Protocol

import msgspec
from twisted.internet.defer import Deferred, DeferredLock
from twisted.internet.protocol import ProcessProtocol
from twisted.python.failure import Failure

from cobaltlike.component.log import log
from cobaltlike.host import json_lines
from cobaltlike.parsing.text import printable
from cobaltlike.providers import Refused, Site, Unreachable
from cobaltlike.providers.worker import encode
from cobaltlike.timing.waiting import within

TIMEOUT_S = 120
MAX_REPLY = 16 * 2**20

_COMMAND = [sys.executable, "-P", "-m", "cobaltlike.providers.worker"]
_MAX_WORDS = 500


class ProviderWorker(Protocol):
    """A provider in its worker process, as the system daemon calls it."""

    async def call(self, site: Site, method: str, *arguments: Any) -> Any:
        """Call a method of the Provider. Raises Unreachable or Refused."""


class WorkerClient:
    """Starts a provider's worker process and calls it.

    One call at a time. A worker that stalls is killed, and the next call starts another.
    """

    def __init__(self, reactor: Any, name: str, kind: type, settings: object) -> None:
        self._reactor = reactor
        self._name = name
        self._first_message = [f"{kind.__module__}:{kind.__qualname__}", settings]
        self._lock = DeferredLock()
        self._worker: _Worker | None = None

    async def call(self, site: Site, method: str, *arguments: Any) -> Any:
        async with self._lock:
            worker = self._worker if self._worker and self._worker.is_alive else self._start(site)
            try:
                text = await within(self._reactor, TIMEOUT_S, worker.ask([method, *arguments]))
            except TimeoutError:
                raise Unreachable(f"its driver gave no answer in {TIMEOUT_S} s") from None
        ((kind, value),) = msgspec.json.decode(text).items()
        if kind == "result":
            return value
        raise (Refused if kind == "refused" else Unreachable)(printable(value)[:_MAX_WORDS])

    def _start(self, site: Site) -> "_Worker":
        worker = _Worker(self._name)
        try:
            os.makedirs(site.folder, 0o700, exist_ok=True)
            # Given a folder to start in, Twisted would fork this process and its threads' locks.
            argv = [*_COMMAND, site.folder]
            self._reactor.spawnProcess(worker, argv[0], argv, dict(os.environ))
        except OSError as error:
            raise Unreachable(f"cannot start its driver: {error}") from None
        worker.transport.write(encode([*self._first_message, site]))
        self._worker = worker
        return worker


class _Worker(ProcessProtocol):
    transport: Any

    def __init__(self, name: str) -> None:
        self.is_alive = True
        self._name = name
        self._buffer = json_lines.MessageBuffer(MAX_REPLY - len(b"\n"))
        self._last_words = "it said nothing"
        self._reply: Deferred[bytes] | None = None

    def connectionMade(self) -> None:
        self._pid: int = self.transport.pid

    def ask(self, call: list[Any]) -> Deferred[bytes]:
        self._reply = Deferred(lambda _: self._kill())
        self.transport.write(encode(call))
        return self._reply

    def outReceived(self, data: bytes) -> None:
        try:
            messages = self._buffer.add(data)
        except json_lines.MessageTooLong:
            self._last_words = f"its reply is over the limit of {MAX_REPLY // 2**20} MiB"
            self._kill()
            return
        if messages and self.is_alive and self._reply:
            self._reply.callback(messages[0])  # There is one call at a time, and so one reply.

    def errReceived(self, data: bytes) -> None:
        for text in filter(str.strip, data.decode(errors="replace").splitlines()):
            self._last_words = printable(text)[:_MAX_WORDS]
            log.warn("provider {name}: {line}", name=self._name, line=self._last_words)

    def processExited(self, reason: Failure) -> None:
        """Kill the worker's children too, or they could interfere with the next worker."""
        self._kill()

    def processEnded(self, reason: Failure) -> None:
        if self._reply and not self._reply.called:
            self._reply.errback(Unreachable(f"its driver has died: {self._last_words}"))

    def _kill(self) -> None:
        self.is_alive = False
        with suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)
        if self.transport.pid:  # It may be too young to lead a group.
            os.kill(self._pid, signal.SIGKILL)
            self.transport.loseConnection()
