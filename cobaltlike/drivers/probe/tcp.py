"""A node is up when a TCP port takes connections."""

from typing import Any

from msgspec import Struct
from twisted.internet.abstract import isIPAddress
from twisted.internet.endpoints import HostnameEndpoint, TCP4ClientEndpoint
from twisted.internet.error import ConnectError, DNSLookupError
from twisted.internet.protocol import Factory, Protocol

from cobaltlike.config.values import Period, Port
from cobaltlike.timing.waiting import within


class TcpProbe:
    """The probe that connects to a TCP port of the node."""

    class Settings(Struct, frozen=True):
        port: Port = 22
        timeout_s: Period = 2

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self._settings = settings
        self._reactor = reactor
        self._factory: Any = Factory.forProtocol(Protocol)
        self._factory.noisy = False

    async def answers(self, address: str, image: str = "") -> bool:
        kind: Any = TCP4ClientEndpoint if isIPAddress(address) else HostnameEndpoint  # No look-up.
        endpoint = kind(self._reactor, address, self._settings.port)
        try:
            connection: Any = await within(
                self._reactor, self._settings.timeout_s, endpoint.connect(self._factory)
            )
        except (ConnectError, DNSLookupError, TimeoutError, ValueError):
            return False
        connection.transport.loseConnection()
        return True
