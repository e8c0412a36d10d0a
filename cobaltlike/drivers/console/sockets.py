"""Consoles on a TCP port, a telnet port or a Unix socket: terminal servers, and QEMU."""

import socket
from pathlib import Path
from typing import Any

from msgspec import Struct
from twisted.internet.defer import Deferred
from twisted.internet.endpoints import HostnameEndpoint, UNIXClientEndpoint
from twisted.internet.error import ConnectError, DNSLookupError
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.python.failure import Failure

from cobaltlike.config.values import Host, Port
from cobaltlike.drivers.console import ConsoleError, Listener
from cobaltlike.drivers.console.line import TransportLine
from cobaltlike.drivers.console.telnet import TelnetCodec
from cobaltlike.drivers.power.bmc import Address
from cobaltlike.host.sockets import socket_address
from cobaltlike.parsing.text import is_name, quoted

_CONNECT_TIMEOUT_S = 10
#: A server that has lost power says nothing. These find that out in about a minute.
_TCP_OPTIONS = {
    socket.TCP_NODELAY: 1,
    socket.TCP_KEEPIDLE: 30,
    socket.TCP_KEEPINTVL: 10,
    socket.TCP_KEEPCNT: 3,
}


class Tcp:
    """The console driver for a TCP port that carries the serial line's bytes as they are."""

    speaks_telnet = False

    class Settings(Struct, frozen=True):
        host: Host | None = None
        port: Port | None = None

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self._settings = settings
        self._reactor = reactor

    def target(self, node: str, given: str) -> str:
        host, port = self._settings.host, self._settings.port
        if host and given.isdecimal():
            given = f"[{host}]:{given}"
        try:
            address = Address.parse(given, port or 0)
        except ValueError:
            address = None
        if address is None or not address.port or given.isdecimal():
            raise ValueError(
                f"{quoted(given)} is not HOST:PORT, nor the one of those that the server's settings"
                " leave out"
            )
        return address.spelled(0)

    async def run(self, target: str, listener: Listener) -> None:
        endpoint = HostnameEndpoint(self._reactor, *Address.parse(target, 0), _CONNECT_TIMEOUT_S)
        await _hold(endpoint, _Connection(listener, TelnetCodec() if self.speaks_telnet else None))


class Telnet(Tcp):
    """The console driver for a telnet port that asks for no login."""

    speaks_telnet = True


class UnixSocket:
    """The console driver for a folder with a socket NODE.sock for each node."""

    class Settings(Struct, frozen=True):
        folder: Path

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self._folder = settings.folder
        self._reactor = reactor

    def target(self, node: str, given: str) -> str:
        if not is_name(given or node):
            raise ValueError(f"{quoted(given)} is not the name of a socket")
        return given or node

    async def run(self, target: str, listener: Listener) -> None:
        try:
            address = socket_address(self._folder, target)
        except OSError as error:
            raise ConsoleError(f"cannot use {self._folder}: {error.strerror}") from None
        endpoint = UNIXClientEndpoint(self._reactor, address, _CONNECT_TIMEOUT_S)
        await _hold(endpoint, _Connection(listener, None))


async def _hold(endpoint: Any, connection: "_Connection") -> None:
    factory: Any = Factory.forProtocol(lambda: connection)
    factory.noisy = False
    try:
        await endpoint.connect(factory)
    except (ConnectError, DNSLookupError) as error:
        raise ConsoleError(f"cannot connect: {error}".rstrip(".")) from None
    await connection.closed
    raise ConsoleError("the other end closed the connection")


class _Connection(Protocol):
    transport: Any

    def __init__(self, listener: Listener, telnet: TelnetCodec | None) -> None:
        self.closed: Deferred[None] = Deferred(lambda _: self.transport.abortConnection())
        self._listener = listener
        self._telnet = telnet

    def connectionMade(self) -> None:
        handle = self.transport.getHandle()
        if handle.family != socket.AF_UNIX:
            handle.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _TCP_OPTIONS.items():
                handle.setsockopt(socket.IPPROTO_TCP, option, value)
        encode = self._telnet.encode if self._telnet else bytes
        self._listener.opened(TransportLine(self.transport, encode))

    def dataReceived(self, data: bytes) -> None:
        if self._telnet:
            data, answers = self._telnet.decode(data)
            self.transport.write(answers)
        if not self.closed.called:
            self._listener.received(data)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        if not self.closed.called:
            self.closed.callback(None)
