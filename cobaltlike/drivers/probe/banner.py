"""A node is up when its SSH server greets us. QEMU takes a connection long before that."""

import re
from typing import Any

from twisted.internet.abstract import isIPAddress
from twisted.internet.defer import Deferred
from twisted.internet.endpoints import HostnameEndpoint, TCP4ClientEndpoint
from twisted.internet.error import ConnectError, DNSLookupError
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.python.failure import Failure

from cobaltlike.timing.waiting import within

_MAX_BYTES = 8192
_BANNER = re.compile(rb"^SSH-(2\.0|1\.99)-", re.MULTILINE)  # Other lines may come before it.


class BannerProbe:
    """The probe for managed images, which needs no key."""

    def __init__(self, port: int, reactor: Any, timeout_s: float = 5) -> None:
        self.port = port
        self._reactor = reactor
        self._timeout_s = timeout_s
        self._factory: Any = Factory.forProtocol(_BannerReader)
        self._factory.noisy = False

    async def answers(self, address: str, image: str = "") -> bool:
        try:
            return await within(self._reactor, self._timeout_s, self._greets(address))
        except (ConnectError, DNSLookupError, TimeoutError, ValueError):
            return False

    async def _greets(self, address: str) -> bool:
        kind: Any = TCP4ClientEndpoint if isIPAddress(address) else HostnameEndpoint  # No look-up.
        reader = await kind(self._reactor, address, self.port).connect(self._factory)
        try:
            return bool(await reader.verdict)
        finally:
            reader.transport.abortConnection()


class _BannerReader(Protocol):
    def __init__(self) -> None:
        self.verdict: Deferred[bool] = Deferred()
        self._received = b""

    def dataReceived(self, data: bytes) -> None:
        self._received += data
        is_greeted = _BANNER.search(self._received, 0, _MAX_BYTES) is not None
        if is_greeted or len(self._received) >= _MAX_BYTES:
            self._decide(is_greeted)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._decide(False)

    def _decide(self, is_greeted: bool) -> None:
        if not self.verdict.called:
            self.verdict.callback(is_greeted)
