"""Logging in to one Redfish service: with a session if it has them, or else with each request.

A BMC has room for only a few sessions, so ours is closed as soon as it is idle.
"""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from twisted.internet.defer import Deferred, DeferredLock

from cobaltlike.config.secrets import Secret
from cobaltlike.drivers.power import PowerError, Unreachable
from cobaltlike.drivers.power.redfish_http import RedfishHttp, Reply
from cobaltlike.timing.waiting import Timer, within

Auth = Literal["auto", "session", "basic"]

ROOT = "/redfish/v1/"

_IDLE_S = 10
_LOGIN_TIMEOUT_S = 60
_LOGOUT_TIMEOUT_S = 5
_LOGOUT_TRIES = 30
_NO_SESSIONS = (404, 405, 501)
_TOKEN = "X-Auth-Token"


class Login:
    """Adds the login to each request. It expects one request at a time."""

    def __init__(
        self, http: RedfishHttp, user: str, password: Secret, auth: Auth, reactor: Any
    ) -> None:
        self.shown = http.shown
        self._http = http
        self._auth = auth
        self._reactor = reactor
        self._account = {"UserName": user, "Password": password.reveal()}
        basic = b64encode(f"{user}:{password.reveal()}".encode()).decode()
        self._basic = {"Authorization": f"Basic {basic}"}
        http.secrets.update(password=password.reveal(), basic=basic)
        self._headers: Mapping[str, str] | None = None  # None until we have logged in.
        self._sessions = ""  # The path of their collection, if it has one.
        self._session = ""  # The path of ours.
        self._refusal: Reply | None = None  # Of a session.
        self._lock = DeferredLock()  # Held while logging in or out.
        self._timer: Timer | None = None

    async def request(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Reply:
        """If no session can be had and nothing else will do, the reply is that refusal."""
        try:
            for is_last in (False, True):
                if self._headers is None and self._auth != "basic":
                    self._sessions = await self._find_sessions()
                login = await self._logged_in()
                if login is None:
                    assert self._refusal
                    return self._refusal
                self._cancel_timer()
                reply = await self._http.request(method, path, body, {**headers, **login})
                if reply.code not in (401, 403):
                    return reply
                if reply.code == 403 and (is_last or _TOKEN not in login):
                    break
                if reply.code == 403:  # Some BMCs say so too when a session has expired.
                    await self._log_out()
                self._headers = None
                if _TOKEN not in login:
                    break
            if reply.code == 401 and self._refusal and self._refusal.code not in _NO_SESSIONS:
                return self._refusal
            return reply
        finally:
            self._log_out_later()

    async def close(self) -> None:
        """Log out for good, as the process ends. Any further request waits for that end."""
        with suppress(TimeoutError):
            await within(self._reactor, _LOGOUT_TIMEOUT_S, self._lock.acquire())
            await self._end_session()

    def _logged_in(self) -> Deferred[Mapping[str, str] | None]:
        """A caller that gives up does not stop the login, or we could not close its session."""
        waiter: Deferred[Mapping[str, str] | None] = Deferred()
        Deferred.fromCoroutine(self._log_in_if_needed()).chainDeferred(waiter)
        return waiter

    async def _log_in_if_needed(self) -> Mapping[str, str] | None:
        async with self._lock:
            if self._headers is None:
                try:
                    self._headers = await within(self._reactor, _LOGIN_TIMEOUT_S, self._log_in())
                except TimeoutError:
                    raise Unreachable("did not answer the login") from None
                self._log_out_later()
            return self._headers

    async def _log_in(self) -> Mapping[str, str] | None:
        if not self._sessions:
            return self._basic
        account = msgspec.json.encode(self._account)
        reply = await self._http.request("POST", self._sessions, account, {})
        self._session = ""
        self._refusal = None if reply.is_success else reply
        if reply.is_success and reply.token:
            self._http.secrets["token"] = reply.token
            with suppress(ValueError):  # A BMC may call itself by another name than we do.
                self._session = urlsplit(reply.location or _link(reply)).path
            return {_TOKEN: reply.token}
        if reply.is_success and self._auth == "session":
            raise PowerError("took the login, but gave no token; set 'auth: basic'")
        return self._basic if self._auth == "auto" else None

    async def _find_sessions(self) -> str:
        root = await self._http.request("GET", ROOT, None, {})
        self._refusal = root if root.code >= 500 else None
        service = _link(root, "SessionService").rstrip("/")
        if path := _link(root, "Links", "Sessions") or (service and f"{service}/Sessions"):
            return path
        return f"{ROOT}SessionService/Sessions" if self._auth == "session" else ""

    def _log_out_later(self, tries: int = _LOGOUT_TRIES) -> None:
        async def log_out() -> None:
            self._timer = None
            await self._log_out()
            if self._timer is None:
                self._log_out_later(tries - 1)

        self._cancel_timer()
        if self._headers is not None and tries:
            self._timer = self._reactor.callLater(
                _IDLE_S, lambda: Deferred.fromCoroutine(log_out())
            )

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    async def _log_out(self) -> None:
        async with self._lock:
            await self._end_session()

    async def _end_session(self) -> None:
        """A session that cannot be closed stays in use, so that there is never a second one."""
        if not self._headers or _TOKEN not in self._headers:
            self._headers = None
        elif self._session:
            with suppress(PowerError, TimeoutError):
                work = self._http.request("DELETE", self._session, None, self._headers)
                reply = await within(self._reactor, _LOGOUT_TIMEOUT_S, work)
                if reply.is_success or reply.code in (401, 404):
                    self._headers = None


def _link(reply: Reply, *keys: str) -> str:
    """The path of the resource under these keys, or nothing."""
    try:
        found: Any = msgspec.json.decode(reply.body)
        for key in (*keys, "@odata.id"):
            found = found[key]
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
    return found if isinstance(found, str) else ""
