"""The system daemon's connection to the forker."""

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
OnEnded = Callable[[str | None], None]


class ForkerApi(Protocol):
    """The forker, as the system daemon calls it."""

    async def stay_connected(self, on_ended: OnEnded) -> None: ...

    async def ask(self, operation: str, *arguments: Any) -> Any:
        """Call a method of forker.server.Forker. Raises Unavailable."""


class ForkerClient:
    """Calls the forker over its socket, and connects again when it has gone away."""

    def __init__(self, reactor: Any, folder: Path) -> None:
        self._reactor = reactor
        self._folder = folder
        self._connection: _Connection | None = None

    async def stay_connected(self, on_ended: OnEnded) -> None:
        factory = protocol.Factory.forProtocol(lambda: _Connection(on_ended))
        factory.noisy = False
        backoff = Backoff(first_s=0.25)
        while True:
            endpoint = UNIXClientEndpoint(self._reactor, socket_address(self._folder, "forker"))
            try:
                connection = self._connection = await endpoint.connect(factory)
                on_ended(None)
                await connection.closed
                log.warn("forker went away; waiting for it")
            except ConnectError:
                pass
            self._connection = None
            await sleep(self._reactor, backoff.failed())

    async def ask(self, operation: str, *arguments: Any) -> Any:
        if (connection := self._connection) is None:
            raise Unavailable("forker is not running")
        try:
            reply = await within(self._reactor, _TIMEOUT_S, connection.ask([operation, *arguments]))
        except TimeoutError:
            raise Unavailable(f"forker gave no answer in {_TIMEOUT_S} s") from None
        if "error" in reply:
            raise Unavailable(f"forker: {reply['error']}")
        return reply["result"]


class _Connection(protocol.Protocol):
    transport: Any

    def __init__(self, on_ended: OnEnded) -> None:
        self.closed: Deferred[None] = Deferred()
        self._on_ended = on_ended
        self._buffer = json_lines.MessageBuffer(MAX_LENGTH)
        # A call that has timed out stays in the queue, since its reply may still come.
        self._awaited_replies: deque[Deferred[Any]] = deque()

    def ask(self, request: list[Any]) -> Deferred[Any]:
        reply: Deferred[Any] = Deferred()
        self._awaited_replies.append(reply)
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
            self._on_ended(message["ended"])
            return
        reply = self._awaited_replies.popleft()
        if not reply.called:
            reply.callback(message)

    def connectionLost(self, reason: Failure = protocol.connectionDone) -> None:
        if not self.closed.called:
            self.closed.callback(None)
        for reply in self._awaited_replies:
            if not reply.called:
                reply.errback(Unavailable("forker went away during the call"))
