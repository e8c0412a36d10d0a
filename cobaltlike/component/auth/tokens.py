"""Turns the token of a call over TLS into a caller."""

from base64 import b64decode
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cobaltlike.component.auth.identity import Accounts, Caller, Role
from cobaltlike.component.log import audit_log
from cobaltlike.component.rpc.client import Peer
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.host.tokens import digest_of
from cobaltlike.timing.waiting import Clock

MAX_FAILURES = 10
WINDOW_S = 60

_REMEMBERED = 10_000
_CHECK_TIMEOUT_S = 5  # More than service-location gives a look-up, so that it can name the cause.
# With the variable left at our URL, that command would show the same token, and fail likewise.
_ADVICE = "on the head node, run: env -u COBALTLIKE_SERVER cobaltlike token new --save"


class LoginRefused(Fault):
    """A call's token is missing or not valid."""

    status = 401


class TooManyFailures(LoginRefused):
    """An address has shown too many bad tokens, and has to wait."""

    status = 429


class TokenChecker:
    """Checks each call's token: a daemon's here, and a user's with service-location."""

    def __init__(
        self, clock: Clock, accounts: Accounts, daemons: Mapping[str, str], locator: Peer
    ) -> None:
        self._accounts = accounts
        self._daemons = daemons
        self._locator = locator
        self._failures = _Failures(clock)

    async def log_in(self, address: str, authorization: bytes | None) -> Caller:
        digest = digest_of(token := _token_in(authorization or b""))
        if daemon := self._daemons.get(digest):
            return Caller(daemon, frozenset(Role), is_daemon=True, address=address)
        self._failures.admit(address, digest)
        verdict = await self._verdict(token, digest)
        self._failures.admit(address, digest)  # Many may have been under way at once.
        if problem := verdict["problem"]:
            self._failures.note(address, digest)
            audit_log.warn("refused a login from {address}: {why}", address=address, why=problem)
            raise LoginRefused(f"{problem}; {verdict.get('advice', _ADVICE)}")
        self._failures.trust(digest)
        return replace(self._accounts.named(verdict["user"]), address=address)

    async def _verdict(self, token: str, digest: str) -> Any:
        if not token:
            return {"problem": "this call needs a token"}
        try:
            return await self._locator.call("check_token", digest, timeout_s=_CHECK_TIMEOUT_S)
        except Fault as fault:
            raise Unavailable(f"cannot check your token: {fault}") from None


class _Failures:
    """Users share login nodes, so one user's bad token must not lock out the others."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._by_address: dict[str, deque[tuple[float, str]]] = {}
        self._trusted: dict[str, None] = {}

    def admit(self, address: str, digest: str) -> None:
        failures = self._by_address.get(address, deque())
        while failures and failures[0][0] <= self._clock.monotonic() - WINDOW_S:
            failures.popleft()
        if len(failures) < MAX_FAILURES or digest in self._trusted:
            return
        failed = {bad for _, bad in failures}
        if digest in failed or len(failed) >= MAX_FAILURES:
            raise TooManyFailures(f"too many failed logins from {address}; wait {WINDOW_S} s")

    def note(self, address: str, digest: str) -> None:
        self._trusted.pop(digest, None)
        failures = self._by_address.pop(address, deque())
        failures.append((self._clock.monotonic(), digest))
        self._by_address[address] = failures
        if len(self._by_address) > _REMEMBERED:
            del self._by_address[next(iter(self._by_address))]

    def trust(self, digest: str) -> None:
        self._trusted[digest] = None
        if len(self._trusted) > _REMEMBERED:
            del self._trusted[next(iter(self._trusted))]


def _token_in(authorization: bytes) -> str:
    """A bearer token, or the password of basic authentication, whose name means nothing."""
    scheme, _, value = authorization.decode("latin-1").partition(" ")
    if scheme.lower() != "basic":
        return value.strip()
    try:
        return b64decode(value).decode("latin-1").partition(":")[2]
    except ValueError:
        return ""
