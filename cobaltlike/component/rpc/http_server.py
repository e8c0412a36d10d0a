"""RPC over HTTP: one path, two encodings, and a bound on every size and every wait."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from http import HTTPStatus
from typing import Any

from httptools import HttpParserCallbackError, HttpParserError, HttpRequestParser
from twisted.internet.defer import Deferred
from twisted.internet.protocol import Protocol, ServerFactory, connectionDone
from twisted.internet.threads import deferToThread
from twisted.python.failure import Failure

from cobaltlike.component.auth.identity import Caller
from cobaltlike.component.auth.tokens import LoginRefused, TokenChecker
from cobaltlike.component.rpc import jsonrpc, xmlrpc
from cobaltlike.component.rpc.connection_limits import ConnectionLimits
from cobaltlike.component.rpc.dispatch import Dispatcher
from cobaltlike.component.rpc.throttle import Throttle, Turns
from cobaltlike.component.rpc.write_buffer import WriteBuffer
from cobaltlike.faults import Fault
from cobaltlike.timing.waiting import Clock, Timer

MAX_HEAD = 16 * 2**10
MAX_BODY = 16 * 2**20
HEAD_TIMEOUT_S = 20  # From connecting, so it covers TLS's handshake.
BODY_TIMEOUT_S = 60
IDLE_TIMEOUT_S = 300  # To take the reply, and to send the head of the next request.

_LARGE_BODY = 2**16
_ADVICE = b"Send calls as POST /RPC2, in XML-RPC or JSON-RPC 2.0.\n"

LookUp = Callable[[Caller], Awaitable[Caller]]


class RpcServer(ServerFactory):
    """The HTTP server for XML-RPC and JSON-RPC on one listening socket.

    `identify` is given each new connection's transport. With `logins`, calls need a token.

    With `look_up`, a caller to whom `identify` gave no roles is looked up before the first call.
    With `throttle`, users' calls wait for their turns.
    """

    noisy = False

    def __init__(
        self,
        clock: Clock,
        dispatcher: Dispatcher,
        identify: Callable[[Any], Caller],
        logins: TokenChecker | None = None,
        max_body: int = MAX_BODY,
        look_up: LookUp | None = None,
        throttle: Throttle | None = None,
    ) -> None:
        self.clock = clock
        self.dispatcher = dispatcher
        self.identify = identify
        self.logins = logins
        self.max_body = max_body
        self.look_up = look_up
        self.throttle = throttle
        self.limits = ConnectionLimits()
        self.unidentified = (
            ConnectionLimits()
        )  # The connections whose callers have not been looked up.

    def buildProtocol(self, address: object) -> "_Channel":
        return _Channel(self)


class _Request:
    def __init__(self) -> None:
        self.path = b""
        self.headers: dict[bytes, bytes] = {}
        self.head_size = 0
        self.body = bytearray()
        self.login: Deferred[Caller | None] | None = None
        self.is_refused = False

    @property
    def codec(self) -> Any:
        return jsonrpc if b"json" in self.headers.get(b"content-type", b"").lower() else xmlrpc


class _Channel(Protocol):
    """One request at a time. The parser calls the methods that begin with on_."""

    transport: Any

    def __init__(self, server: RpcServer) -> None:
        self._server = server
        self._parser: Any = HttpRequestParser(self)
        self._request = _Request()
        self._unparsed = 0
        self._deadline: float | None = None
        self._timer: Timer | None = None
        self._timer_due = 0.0
        self._looking_up: Deferred[Fault | None] | None = None
        self._caller: Caller | None = None  # That of the latest request.
        self._turns: Turns | None = None
        self._is_in_body = False
        self._is_answering = False
        self._is_deaf = False  # It will hang up, and takes no notice of what else comes.

    def connectionMade(self) -> None:
        self._write_buffer = WriteBuffer(self.transport)
        self._peer = self._server.identify(self.transport)
        self._allow(HEAD_TIMEOUT_S)
        look_up = None if self._peer.roles else self._server.look_up
        try:
            (self._server.unidentified if look_up else self._server.limits).take(self, self._peer)
        except Fault as fault:
            if self._server.logins:  # Saying why would take a handshake, which may be slow.
                self.transport.abortConnection()
            else:
                refusal = jsonrpc.refusal(fault)
                self._reply(HTTPStatus.SERVICE_UNAVAILABLE, jsonrpc.CONTENT_TYPE, [refusal], True)
            self._close()
            return
        if look_up:
            self._looking_up = Deferred.fromCoroutine(self._look_up(look_up))

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._parser = None
        self._is_deaf = True
        self._set_timer(None)
        self._server.limits.leave(self)
        self._server.unidentified.leave(self)
        if self._turns:
            self._turns.abandon()

    def dataReceived(self, data: bytes) -> None:
        if self._is_deaf:
            return
        self._unparsed += len(data)
        try:
            self._parser.feed_data(data)
            self._check_head(self._unparsed)
            if self._is_in_body:  # Most bodies come with their heads, and need no timer.
                self._is_in_body = False
                self._allow(BODY_TIMEOUT_S)
        except HttpParserCallbackError as error:
            if not isinstance(error.__context__, _Unreadable):
                raise
            self._give_up(str(error.__context__))
        except (HttpParserError, _Unreadable) as error:
            self._give_up(str(error))

    def on_message_begin(self) -> None:
        if self._is_answering or self._write_buffer.is_full:
            raise _Unreadable("take each reply before the next call")
        self._request = _Request()

    def on_url(self, part: bytes) -> None:
        self._request.path += part

    def on_header(self, name: bytes, value: bytes) -> None:
        request = self._request
        request.headers[name.lower()] = value
        request.head_size += len(name) + len(value) + len(b": \r\n")
        self._check_head(request.head_size)

    def on_headers_complete(self) -> None:
        """Who sent it is settled now, so that no stranger's body is kept."""
        if self._parser.should_upgrade():
            raise _Unreadable("only HTTP/1.0 and 1.1 are spoken here, with no upgrade")
        request = self._request
        self._unparsed = 0
        self._is_in_body = True
        self._check_body(int(request.headers.get(b"content-length", 0)))
        if self._server.logins:
            request.login = Deferred.fromCoroutine(self._log_in(self._server.logins, request))
        if (
            request.headers.get(b"expect", b"").lower() == b"100-continue"
            and not request.is_refused
        ):
            self._write_buffer.send([b"HTTP/1.1 100 Continue\r\n\r\n"])

    def on_body(self, part: bytes) -> None:
        request = self._request
        self._unparsed = 0
        self._check_body(len(request.body) + len(part))
        if not request.is_refused:
            request.body += part

    def on_message_complete(self) -> None:
        self._is_in_body = False
        self._is_answering = True
        parser = self._parser
        Deferred.fromCoroutine(self._answer(parser.get_method(), parser.should_keep_alive()))

    async def _look_up(self, look_up: LookUp) -> Fault | None:
        """Find out who is connected. Returns the fault that their call must get instead, if any."""
        try:
            self._peer = await look_up(self._peer)
            if self._parser:
                self._server.limits.take(self, self._peer)
        except Fault as fault:
            return fault
        self._server.unidentified.leave(self)
        return None

    async def _log_in(self, logins: TokenChecker, request: _Request) -> Caller | None:
        try:
            caller = await logins.log_in(self._peer.name, request.headers.get(b"authorization"))
            if self._parser:
                self._server.limits.take(self, caller)
        except Fault as fault:
            self._refuse(request, fault)
            return None
        return caller

    async def _answer(self, method: bytes, keeps_alive: bool) -> None:
        request = self._request
        looking_up = self._looking_up
        self._looking_up = None
        fault = await looking_up if looking_up else None
        if fault:
            self._refuse(request, fault)
        caller = await request.login if request.login else self._peer
        if request.is_refused or caller is None or self._parser is None:
            self._close()
            return
        if method != b"POST" or request.path.partition(b"?")[0] not in (b"/RPC2", b"/"):
            status = HTTPStatus.NOT_FOUND if method == b"POST" else HTTPStatus.METHOD_NOT_ALLOWED
            self._reply(status, b"text/plain", [_ADVICE], is_last=True)
            self._close()
            return
        self._allow(None)
        codec = request.codec
        body = await self._call(caller, codec, bytes(request.body))
        self._is_answering = False
        is_last = self._is_deaf or not keeps_alive
        self._reply(HTTPStatus.OK, codec.CONTENT_TYPE, body, is_last)
        self._allow(IDLE_TIMEOUT_S)
        if is_last:
            self._close()

    async def _call(self, caller: Caller, codec: Any, body: bytes) -> Sequence[bytes]:
        dispatcher, throttle = self._server.dispatcher, self._server.throttle
        if throttle and caller is not self._caller and caller != self._caller:
            self._caller = caller
            self._turns = throttle.turns_for(caller, dispatcher)
        turns = self._turns
        run = turns.call if turns else partial(dispatcher.call, caller)
        try:
            if turns and (waiting := turns.take()):
                await waiting
            is_large = len(body) > _LARGE_BODY
            call = await deferToThread(codec.decode, body) if is_large else codec.decode(body)
            return list(await codec.answer(call, run))
        except Fault as fault:
            return [codec.refusal(fault)]
        finally:
            if turns:
                turns.end()

    def _reply(self, status: HTTPStatus, kind: bytes, body: Sequence[bytes], is_last: bool) -> None:
        if self._parser:
            head = _head(status, kind, is_last) % sum(map(len, body))
            self._write_buffer.send([head + body[0], *body[1:]])

    def _check_head(self, size: int) -> None:
        if size > MAX_HEAD:
            raise _Unreadable(f"the headers are too large: the limit is {MAX_HEAD // 2**10} KiB")

    def _check_body(self, size: int) -> None:
        if size > (limit := self._server.max_body):
            words = f"{limit // 2**20} MiB" if limit >= 2**20 else f"{limit} bytes"
            self._refuse(self._request, Fault(f"the request is too large: the limit is {words}"))

    def _refuse(self, request: _Request, fault: Fault) -> None:
        """Refuse at once, but read on: most clients listen only when they have sent it all."""
        if not request.is_refused:
            status = HTTPStatus(fault.status if isinstance(fault, LoginRefused) else 200)
            self._reply(status, request.codec.CONTENT_TYPE, [request.codec.refusal(fault)], True)
        request.is_refused = True
        request.body.clear()

    def _give_up(self, problem: str) -> None:
        """A call that is under way still gets its answer."""
        self._is_deaf = True
        if not self._is_answering:
            self._reply(HTTPStatus.BAD_REQUEST, b"text/plain", [f"{problem}\n".encode()], True)
            self._close()

    def _close(self) -> None:
        self._is_deaf = True
        self._write_buffer.close()

    def _allow(self, seconds: float | None) -> None:
        """Hang up after so long. No trickle of bytes puts this off.

        A timer that is too early is left to run, which spares each call a new one.
        """
        now = self._server.clock.monotonic()
        self._deadline = now + seconds if seconds and self._parser else None
        if self._deadline and (self._timer is None or self._deadline < self._timer_due):
            self._set_timer(self._deadline)

    def _set_timer(self, due: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        clock, self._timer_due = self._server.clock, due or 0
        self._timer = (
            clock.callLater(max(due - clock.monotonic(), 0), self._expire) if due else None
        )

    def _expire(self) -> None:
        self._timer = None
        if self._deadline and self._deadline <= self._timer_due:
            self.transport.abortConnection()
        else:
            self._set_timer(self._deadline)


@cache
def _head(status: HTTPStatus, kind: bytes, is_last: bool) -> bytes:
    """A reply's head, with %d for the length of its body."""
    lines = [
        b"HTTP/1.1 %d %b" % (status, status.phrase.encode()),
        b"Content-Type: " + kind,
        b"Content-Length: %d",
        b"Connection: close" if is_last else b"Connection: keep-alive",
    ]
    if status is HTTPStatus.UNAUTHORIZED:
        lines.append(b'WWW-Authenticate: Basic realm="cobaltlike"')
    return b"\r\n".join([*lines, b"", b""])


class _Unreadable(Exception):
    pass
