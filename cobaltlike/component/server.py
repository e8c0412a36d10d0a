"""RPC over HTTP: one path, two encodings, and a bound on every size and every wait."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from io import BytesIO
from typing import Any

from twisted.internet.defer import Deferred, ensureDeferred
from twisted.internet.protocol import ServerFactory, connectionDone
from twisted.internet.threads import deferToThread
from twisted.python.failure import Failure
from twisted.web.http import HTTPChannel, Request

from cobaltlike.component import jsonrpc, xmlrpc
from cobaltlike.component.dispatch import Dispatcher
from cobaltlike.component.identity import Caller
from cobaltlike.component.logins import LoginRefused, Logins
from cobaltlike.component.seats import Seats
from cobaltlike.core.faults import Fault
from cobaltlike.core.waiting import Clock, Timer

MAX_BODY = 16 * 2**20
HEAD_TIMEOUT_S = 20  # From connecting, so it covers TLS's handshake.
BODY_TIMEOUT_S = 60
IDLE_TIMEOUT_S = 300  # To take the reply, and to send the head of the next request.

_LARGE_BODY = 2**16


class RpcServer(ServerFactory):
    """`identify` is given each new connection's transport. With `logins`, calls need a token."""

    noisy = False

    def __init__(
        self,
        clock: Clock,
        dispatcher: Dispatcher,
        identify: Callable[[Any], Caller],
        logins: Logins | None = None,
        max_body: int = MAX_BODY,
    ) -> None:
        self.clock = clock
        self.dispatcher = dispatcher
        self.identify = identify
        self.logins = logins
        self.max_body = max_body
        self.seats = Seats()

    def buildProtocol(self, address: object) -> "_Channel":
        return _Channel(self)


class _Request(Request):
    channel: Any
    _refused = False

    def gotLength(self, length: int | None) -> None:
        """The head is in. Who sent it is settled now, so that no stranger's body is kept."""
        self.content = self._body = BytesIO()
        self.channel.allow(BODY_TIMEOUT_S)
        self._check_size(length or 0)
        self._caller = ensureDeferred(self._identify())

    def handleContentChunk(self, data: bytes) -> None:
        self._check_size(self._body.tell() + len(data))
        if not self._refused:
            self._body.write(data)

    def process(self) -> None:
        Deferred.fromCoroutine(self._process())

    @property
    def _codec(self) -> Any:
        return jsonrpc if b"json" in (self.getHeader(b"content-type") or b"").lower() else xmlrpc

    async def _identify(self) -> Caller | None:
        try:
            caller: Caller = await self.channel.log_in(self.getHeader(b"authorization"))
        except Fault as fault:
            self._refuse(fault)
            return None
        return caller

    async def _process(self) -> None:
        caller = await self._caller
        if self.channel is None:
            return  # The caller has hung up.
        if self._refused or caller is None:
            self.channel.loseConnection()
        elif self.method != b"POST" or self.path not in (b"/RPC2", b"/"):
            self.setResponseCode(404 if self.method == b"POST" else 405)
            self._reply(b"text/plain", b"Send calls as POST /RPC2, in XML-RPC or JSON-RPC 2.0.\n")
        else:
            self.channel.allow(None)
            await self._answer(caller)

    async def _answer(self, caller: Caller) -> None:
        codec, body = self._codec, self._body.getvalue()
        call = partial(self.channel.server.dispatcher.call, caller)
        try:
            large = len(body) > _LARGE_BODY
            request = await deferToThread(codec.decode, body) if large else codec.decode(body)
            reply = await codec.answer(request, call)
        except Fault as fault:
            reply = codec.refusal(fault)
        self._reply(codec.CONTENT_TYPE, reply)

    def _reply(self, content_type: bytes, body: bytes) -> None:
        if self.channel is None:
            return
        self.channel.allow(IDLE_TIMEOUT_S)
        self.setHeader(b"content-type", content_type)
        self.setHeader(b"content-length", b"%d" % len(body))
        self.write(body)
        self.finish()

    def _check_size(self, size: int) -> None:
        if not self._refused and size > (limit := self.channel.server.max_body):
            words = f"{limit // 2**20} MiB" if limit >= 2**20 else f"{limit} bytes"
            self._refuse(Fault(f"the request is too large: the limit is {words}"))

    def _refuse(self, fault: Fault) -> None:
        """Refuse at once, but read on: most clients listen only when they have sent it all."""
        if not self._refused and self.channel is not None:
            self.channel.write(_refusal(self._codec, fault))
        self._refused = True
        self._body = BytesIO()


class _Channel(HTTPChannel):
    requestFactory: Any = partial(_Request, parsePOSTFormSubmission=False)
    transport: Any

    def __init__(self, server: RpcServer) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.server = server
        self._deadline: Timer | None = None
        self._is_open = True

    def connectionMade(self) -> None:
        super().connectionMade()  # type: ignore[no-untyped-call]
        self._peer = self.server.identify(self.transport)
        self.allow(HEAD_TIMEOUT_S)
        try:
            self.server.seats.take(self, self._peer)
        except Fault as fault:
            self._turn_away(fault)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._is_open = False
        self.allow(None)
        self.server.seats.leave(self)
        super().connectionLost(reason)  # type: ignore[no-untyped-call]

    def allow(self, seconds: float | None) -> None:
        """Hang up after so long. Unlike Twisted's time-out, no trickle of bytes puts this off."""
        if deadline := self._deadline:
            deadline.cancel()
        self._deadline = self.server.clock.callLater(seconds, self._hang_up) if seconds else None

    async def log_in(self, authorization: bytes | None) -> Caller:
        if self.server.logins is None:
            return self._peer
        caller = await self.server.logins.log_in(self._peer.name, authorization)
        if self._is_open:
            self.server.seats.take(self, caller)
        return caller

    def _hang_up(self) -> None:
        self._deadline = None
        self.transport.abortConnection()

    def _turn_away(self, fault: Fault) -> None:
        if self.server.logins:  # Saying why would take a handshake, for which it need not hurry.
            self.transport.abortConnection()
        else:
            self.write(_refusal(jsonrpc, fault, HTTPStatus.SERVICE_UNAVAILABLE))
            self.loseConnection()


def _refusal(codec: Any, fault: Fault, status: HTTPStatus = HTTPStatus.OK) -> bytes:
    body: bytes = codec.refusal(fault)
    if isinstance(fault, LoginRefused):
        status = HTTPStatus(fault.status)
    lines = [
        f"HTTP/1.1 {status.value} {status.phrase}",
        "Connection: close",
        *['WWW-Authenticate: Basic realm="cobaltlike"'] * (status is HTTPStatus.UNAUTHORIZED),
        f"Content-Type: {codec.CONTENT_TYPE.decode()}",
        f"Content-Length: {len(body)}",
    ]
    return "\r\n".join([*lines, "", ""]).encode() + body
