"""The system daemon's line to the forker."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import msgspec
from twisted.internet import protocol
from twisted.internet.defer import Deferred
from twisted.internet.endpoints import UNIXClientEndpoint
from twisted.internet.error import ConnectError
from twisted.python.failure import Failure

from cobaltlike.component.log import log
from cobaltlike.faults import Unavailable
from cobaltlike.host import json_lines
from cobaltlike.host.sockets import socket_address
from cobaltlike.timing.backoff import Backoff
from cobaltlike.timing.waiting import sleep, within

MAX_LENGTH = 2**26

_TIMEOUT_S = 20

#: Called with the name of a task that has ended, or with None when any of them may have.
News = Callable[[str | None], None]


class Forker(Protocol):
    async def stay_connected(self, news: News) -> None: ...

    async def ask(self, operation: str, *arguments: Any) -> Any:
        """Call a method of forker.server.Forker. Raises Unavailable."""


class ForkerClient:
    def __init__(self, reactor: Any, folder: Path) -> None:
        self._reactor = reactor
        self._folder = folder
        self._line: _Line | None = None

    async def stay_connected(self, news: News) -> None:
        factory = protocol.Factory.forProtocol(lambda: _Line(news))
        factory.noisy = False
        backoff = Backoff(first_s=0.25)
        while True:
            endpoint = UNIXClientEndpoint(self._reactor, socket_address(self._folder, "forker"))
            try:
                line = self._line = await endpoint.connect(factory)
                news(None)
                await line.closed
                log.warn("forker went away; waiting for it")
            except ConnectError:
                pass
            self._line = None
            await sleep(self._reactor, backoff.failed())

    async def ask(self, operation: str, *arguments: Any) -> Any:
        if (line := self._line) is None:
            raise Unavailable("forker is not running")
        try:
            reply = await within(self._reactor, _TIMEOUT_S, line.ask([operation, *arguments]))
        except TimeoutError:
            raise Unavailable(f"forker gave no answer in {_TIMEOUT_S} s") from None
        if "error" in reply:
            raise Unavailable(f"forker: {reply['error']}")
        return reply["result"]


class _Line(protocol.Protocol):
    transport: Any

    def __init__(self, news: News) -> None:
        self.closed: Deferred[None] = Deferred()
        self._news = news
        self._buffer = json_lines.MessageBuffer(MAX_LENGTH)
        # One that has timed out keeps its place, since its reply may yet come.
        self._asked: deque[Deferred[Any]] = deque()

    def ask(self, request: list[Any]) -> Deferred[Any]:
        reply: Deferred[Any] = Deferred()
        self._asked.append(reply)
        self.transport.write(json_lines.frame(msgspec.json.encode(request)))
        return reply

    def dataReceived(self, data: bytes) -> None:
        try:
            messages = self._buffer.add(data)
        except json_lines.MessageTooLong:
            self.transport.loseConnection()
            return
        for message in messages:
            self._handle(msgspec.json.decode(message))

    def _handle(self, message: dict[str, Any]) -> None:
        if "ended" in message:
            self._news(message["ended"])
            return
        reply = self._asked.popleft()
        if not reply.called:
            reply.callback(message)

    def connectionLost(self, reason: Failure = protocol.connectionDone) -> None:
        if not self.closed.called:
            self.closed.callback(None)
        for reply in self._asked:
            if not reply.called:
                reply.errback(Unavailable("forker went away during the call"))
