"""Who may look: anyone on loopback, and elsewhere whoever has a token."""

from typing import Any, Protocol

from cobaltlike.component.auth.identity import Accounts
from cobaltlike.component.auth.tokens import LoginRefused, TokenChecker
from cobaltlike.component.rpc.client import TIMEOUT_S, Peer
from cobaltlike.parsing.addresses import is_loopback
from cobaltlike.timing.waiting import Clock

RECHECK_S = 60


class WrongHost(LoginRefused):
    """Refuses a request whose Host header is not a loopback name."""

    status = 403


class Authenticator(Protocol):
    """Decides whether an HTTP request may see the dashboard."""

    async def authenticate(
        self, address: str, host: bytes | None, authorization: bytes | None
    ) -> None:
        """Raises LoginRefused, or Unavailable."""


class LoopbackAuthenticator:
    """Accepts a request if its Host header is a loopback name.

    Another web site can point its own name at us, but its pages then send that name as Host.
    """

    async def authenticate(
        self, address: str, host: bytes | None, authorization: bytes | None
    ) -> None:
        text = (host or b"").decode("latin-1").lower()
        name = text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
        if not is_loopback(name):
            raise WrongHost("this dashboard answers only to localhost and loopback addresses")


class TokenAuthenticator:
    """Accepts a request if it carries a valid token."""

    def __init__(self, clock: Clock, accounts: Accounts, locator: Peer) -> None:
        self._logins = TokenChecker(clock, accounts, {}, _TokenCache(clock, locator))

    async def authenticate(
        self, address: str, host: bytes | None, authorization: bytes | None
    ) -> None:
        if not authorization:  # Every browser begins so, which must not count as a failure.
            advice = "'cobaltlike token new' makes one; give it as the password, with any name"
            raise LoginRefused(f"this dashboard needs a token: {advice}")
        await self._logins.log_in(address, authorization)


class _TokenCache:
    """Remembers valid tokens for a while, so that not every request asks service-location."""

    def __init__(self, clock: Clock, locator: Peer) -> None:
        self._clock = clock
        self._locator = locator
        self._good: dict[str, tuple[float, Any]] = {}

    async def call(self, method: str, *arguments: Any, timeout_s: float = TIMEOUT_S) -> Any:
        (digest,) = arguments
        now = self._clock.monotonic()
        self._good = {key: kept for key, kept in self._good.items() if now < kept[0] + RECHECK_S}
        if digest in self._good:
            return self._good[digest][1]
        verdict = await self._locator.call(method, digest, timeout_s=timeout_s)
        if not verdict["problem"]:
            self._good[digest] = now, verdict
        return verdict
