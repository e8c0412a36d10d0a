"""Calling another daemon. Peers connect on demand, so the other may start later, or restart."""

import time
from pathlib import Path
from typing import Any, Protocol

import msgspec
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from OpenSSL import SSL
from twisted.internet import protocol
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.endpoints import HostnameEndpoint, UNIXClientEndpoint, wrapClientTLS
from twisted.internet.error import ConnectError, ConnectingCancelledError
from twisted.python.failure import Failure

from cobaltlike.component.auth.tls import Credentials
from cobaltlike.component.rpc.write_buffer import WriteBuffer
from cobaltlike.config.network import Endpoint
from cobaltlike.faults import Unavailable, result_in
from cobaltlike.host.sockets import socket_address
from cobaltlike.host.tls import WrongCertificate
from cobaltlike.timing.waiting import within

TIMEOUT_S = 20

_CONNECT_TIMEOUT_S = 5
_KEPT_CONNECTIONS = 32
_KEPT_S = 240  # Less than a server keeps an idle connection.


class Peer(Protocol):
    """Another daemon, whose methods can be called."""

    async def call(self, method: str, *arguments: Any, timeout_s: float = TIMEOUT_S) -> Any:
        """The result. Raises the peer's Fault, or Unavailable if it cannot be reached."""


class _Broken(Exception):
    """The connection was lost during a call. Its argument is the cause."""


class _Connection(protocol.Protocol):
    """A connection, which carries one call at a time. The parser calls the methods on_*."""

    transport: Any

    def __init__(self) -> None:
        self._parser: Any = HttpResponseParser(self)
        self._parts: list[bytes] = []
        self._reply: Deferred[tuple[int, bytes]] | None = None
        self.is_usable = True
        self.last_used = 0.0

    def connectionMade(self) -> None:
        self._write_buffer = WriteBuffer(self.transport)

    def ask(self, request: bytes) -> Deferred[tuple[int, bytes]]:
        """The reply's status and body."""
        reply = self._reply = Deferred(lambda _: self.drop())
        self._write_buffer.send([request])
        return reply

    def drop(self) -> None:
        self._reply = None
        self.is_usable = False
        if self._parser is not None:  # Twisted cannot abort a TLS connection that is lost.
            self.transport.abortConnection()

    def dataReceived(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.transport.abortConnection()

    def connectionLost(self, reason: Failure = protocol.connectionDone) -> None:
        reply = self._reply
        self._reply = None
        self._parser = None
        self.is_usable = False
        if reply:
            reply.errback(_Broken(reason.value))

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        reply = self._reply
        body = b"".join(self._parts)
        self._reply = None
        self._parts = []
        self.is_usable &= self._parser.should_keep_alive()
        if reply:
            reply.callback((self._parser.get_status_code(), body))


class _HttpPeer:
    def __init__(self, reactor: Any, name: str, headers: str) -> None:
        self._reactor = reactor
        self._name = name
        self._head = f"POST /RPC2 HTTP/1.1\r\nContent-Type: application/json\r\n{headers}".encode()
        self._factory: Any = protocol.Factory.forProtocol(_Connection)
        self._factory.noisy = False
        self._idle: list[_Connection] = []

    async def call(self, method: str, *arguments: Any, timeout_s: float = TIMEOUT_S) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": arguments}
        try:
            body = await self._post(msgspec.json.encode(request), timeout_s)
        except TimeoutError:
            while self._idle:  # They may all lead to a host that is gone.
                self._idle.pop().drop()
            raise Unavailable(f"{self._name} gave no answer in {timeout_s:g} s") from None
        except ConnectingCancelledError:
            raise CancelledError from None
        except (ConnectError, OSError) as error:
            raise Unavailable(self._describe_unreachable(error)) from None
        except _Broken as error:
            raise Unavailable(self._describe_lost(error.args[0])) from None
        return result_of(body)

    def _endpoint(self) -> Any:
        raise NotImplementedError

    def _describe_unreachable(self, error: Exception) -> str:
        return f"{self._name} is not running"

    def _describe_lost(self, error: Exception) -> str:
        return f"{self._name} went away during the call"

    async def _post(self, body: bytes, timeout_s: float) -> bytes:
        connection = self._idle_connection() or await within(
            self._reactor, timeout_s, self._endpoint().connect(self._factory)
        )
        request = b"%bContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body)
        status, reply = await within(self._reactor, timeout_s, connection.ask(request))
        if len(self._idle) < _KEPT_CONNECTIONS:
            connection.last_used = time.monotonic()
            self._idle.append(connection)
        else:
            connection.drop()
        if status != 200:
            raise Unavailable(f"{self._name} answers {status}: it does not know our token")
        return bytes(reply)

    def _idle_connection(self) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.is_usable and time.monotonic() < connection.last_used + _KEPT_S:
                return connection
            connection.drop()
        return None


class SocketPeer(_HttpPeer):
    """A daemon on this host."""

    def __init__(self, reactor: Any, folder: Path, name: str) -> None:
        super().__init__(reactor, name, "")
        self._folder = folder

    def _endpoint(self) -> UNIXClientEndpoint:
        return UNIXClientEndpoint(self._reactor, socket_address(self._folder, self._name))


class TlsPeer(_HttpPeer):
    """A daemon on another host. It is given our token only once it has proved who it is."""

    def __init__(
        self, reactor: Any, credentials: Credentials, name: str, endpoint: Endpoint | None = None
    ) -> None:
        host, _, port = endpoint = endpoint or credentials.network.endpoint(name)
        authorization = f"Authorization: Bearer {credentials.token}\r\n"
        super().__init__(reactor, f"{name} at {endpoint.url}", authorization)
        plain: Any = HostnameEndpoint(reactor, host, port, timeout=_CONNECT_TIMEOUT_S)
        self._secure = wrapClientTLS(credentials.as_client(host), plain)

    def _endpoint(self) -> Any:
        return self._secure

    def _describe_unreachable(self, error: Exception) -> str:
        return f"cannot reach {self._name}: {str(error).rstrip('.')}"

    def _describe_lost(self, error: Exception) -> str:
        if isinstance(error, SSL.Error | WrongCertificate):
            return f"{self._name} has no certificate for that host from our authority"
        return super()._describe_lost(error)


def result_of(body: bytes) -> Any:
    return result_in(msgspec.json.decode(body))
