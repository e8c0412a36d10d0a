"""A connection to one of our twisted.web servers, which has a deadline and counts to a limit."""

# Twisted's HTTP classes have no annotations yet.
# mypy: disable-error-code="no-untyped-call"

from typing import Any

from twisted.internet.protocol import connectionDone
from twisted.python.failure import Failure
from twisted.web.http import HTTPChannel, Request

from cobaltlike.component.auth.identity import Caller
from cobaltlike.component.rpc.connection_limits import ConnectionLimits
from cobaltlike.component.rpc.http_server import HEAD_TIMEOUT_S
from cobaltlike.faults import Fault
from cobaltlike.timing.waiting import Clock, Timer


class LimitedChannel(HTTPChannel):
    """It is closed at once if its address has too many, and later if its deadline passes.

    It serves one request, and ignores what follows. While a client takes no data, Twisted would
    keep all that it sends, and would not pause the replies to its later requests.
    """

    transport: Any

    def __init__(self, address: str, limits: ConnectionLimits, clock: Clock) -> None:
        super().__init__()
        self.address = address
        self._limits = limits
        self._clock = clock
        self._deadline: Timer | None = None
        self._has_request = False
        self._is_lost = False

    def connectionMade(self) -> None:
        super().connectionMade()
        self.allow(HEAD_TIMEOUT_S)
        try:
            self._limits.take(self, Caller(self.address, frozenset()))
        except Fault:
            self.hang_up()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._is_lost = True
        self.allow(None)
        self._limits.leave(self)
        super().connectionLost(reason)

    def checkPersistence(self, request: Request, version: bytes) -> bool:
        request.setHeader("connection", "close")
        return False

    def allContentReceived(self) -> None:
        self._has_request = True
        super().allContentReceived()

    def rawDataReceived(self, data: bytes) -> None:
        if not self._has_request:
            super().rawDataReceived(data)

    def allow(self, seconds: float | None) -> None:
        """Close the connection after this many seconds. None cancels the deadline."""
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self._clock.callLater(seconds, self._expire) if seconds else None

    def hang_up(self) -> None:
        if not self._is_lost:  # Twisted cannot abort a TLS connection that is lost.
            self.transport.abortConnection()

    def _expire(self) -> None:
        self._deadline = None
        self.hang_up()
