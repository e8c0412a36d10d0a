"""Users' tokens."""

import math
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from cobaltlike.component.auth.directory import Directory
from cobaltlike.component.auth.identity import Caller
from cobaltlike.component.store.store import Store
from cobaltlike.faults import Fault
from cobaltlike.host.tokens import digest_of, new_token
from cobaltlike.locator.state import Token
from cobaltlike.parsing import fields
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.queries import Spec, View, keys_of
from cobaltlike.parsing.text import quoted
from cobaltlike.timing.waiting import Clock, Condition, within

MAX_VALID = 50
#: So many of a user's ended tokens are kept, to tell whoever still uses one what became of it.
MAX_ENDED = 50

_READERS: dict[str, fields.Reader] = {
    "lifetime": fields.optional(fields.seconds),
    "label": fields.optional(fields.line),
}


class Tokens:
    """Issues, lists, revokes and checks tokens."""

    def __init__(self, store: Store, lifetime_s: float, clock: Clock) -> None:
        self._write = store.write
        self._directory = Directory(clock, store.another_worker)
        self._table = store.table("tokens", Token)
        self._of_user = self._table.index(lambda token: [token.user])
        #: When the accounts that have tokens expire, as the forker last saw it.
        self._expiries = store.table("expiries", float)
        self._has_news = False  # Whether a token was made since `users` last answered.
        self._issued = Condition()
        self._lifetime_s = lifetime_s
        self._clock = clock
        plain = ("id", "user", "label", "created", "expires", "revoked")
        self._view: View[Token] = View(
            "id",
            {
                **{name: attrgetter(name) for name in plain},
                "state": lambda token: token.state(clock.seconds()),
            },
        )

    async def issue(self, user: str, wishes: Spec, caller: Caller) -> Spec:
        values = {key: _read(key, wishes[key]) for key in _READERS}
        lifetime_s = self._lifetime_s if values["lifetime"] is None else values["lifetime"]
        self._require_right(lifetime_s, caller)
        account = await self._directory.user(user)
        if account is None:
            raise Fault(f"there is no user {quoted(user)}")
        secret = new_token()
        now = self._clock.seconds()
        expires = now + lifetime_s
        token = Token(digest_of(secret), user, values["label"], now, expires, uid=account.uid)
        await self._write(lambda: self._add(token))
        self._has_news = True
        self._issued.notify()
        return self._report([token], [dict.fromkeys(self._view.fields)])[0] | {"token": secret}

    def listed(self, specs: list[Spec], caller: Caller) -> list[Spec]:
        return self._report(self._select(specs, caller), specs)

    def revoke(self, specs: list[Spec], caller: Caller) -> list[Spec]:
        """A transaction."""
        now = self._clock.seconds()
        revoked = [
            self._table.put(token.digest, replace(token, revoked=token.revoked or now))
            for token in self._select(specs, caller)
        ]
        return self._report(revoked, specs)

    async def verdict(self, digest: str) -> dict[str, Any]:
        token = self._table.get(digest)
        now = self._clock.seconds()
        if token is None:
            problem = "this token is not known here"
        elif (state := token.state(now)) != "valid":
            verb = "was revoked" if token.revoked else state
            problem = f"token {token.id} of {token.user} {verb} {as_words(now - token.ends)} ago"
        elif (account := await self._directory.user(token.user)) is None:
            return _closed(f"the account {token.user} is gone")
        elif token.uid not in (None, account.uid):
            problem = f"token {token.id} is for an earlier account of the name {token.user}"
        elif self._expiries.get(token.user, math.inf) <= now:
            return _closed(f"the account {token.user} has expired")
        else:
            return {"user": token.user, "problem": None}
        return {"user": None, "problem": problem}

    async def users(self, wait_s: float) -> list[str]:
        """Those who have a valid token, after a token has been made or `wait_s` has passed."""
        if wait_s > 0 and not self._has_news:
            with suppress(TimeoutError):
                await within(self._clock, wait_s, self._issued.wait())
        self._has_news = False
        return sorted({token.user for token in self._valid()})

    def set_expiries(self, expiries: dict[str, float | None]) -> None:
        """A transaction. A user who is not named keeps the expiry that was last reported."""
        users = {token.user for token in self._valid()}
        for user, expiry in (self._expiries.copy() | expiries).items():
            if user in users and expiry is not None:
                self._expiries.put(user, expiry)
            elif user in self._expiries:
                self._expiries.delete(user)

    async def record_uids(self) -> None:
        """Tie each valid token that has no uid to the account that has its name now."""
        for user in {token.user for token in self._valid() if token.uid is None}:
            if account := await self._directory.user(user):
                await self._write(partial(self._record_uid, user, account.uid))

    def _record_uid(self, user: str, uid: int) -> None:
        for token in self._of_user[user]:
            if token.uid is None:
                self._table.put(token.digest, replace(token, uid=uid))

    def _valid(self) -> list[Token]:
        now = self._clock.seconds()
        return [token for token in self._table.values() if token.state(now) == "valid"]

    def _require_right(self, lifetime_s: float, caller: Caller) -> None:
        if caller.address and not caller.is_admin:  # Or a stolen one could outlive its revocation.
            where = "ask an admin, or run this on the head node with COBALTLIKE_SERVER unset"
            raise Fault(f"permission denied: a token cannot make another; {where}")
        if lifetime_s <= 0:
            raise Fault("lifetime: this must be longer than 0")
        if lifetime_s > self._lifetime_s and not caller.is_admin:
            most = as_words(self._lifetime_s)
            raise Fault(f"a token may last {most} here; only an admin can give it longer")

    def _add(self, token: Token) -> None:
        self._make_room(token.user, token.created)
        self._table.put(token.digest, token)

    def _make_room(self, user: str, now: float) -> None:
        own = self._of_user[user]
        ended = sorted((t for t in own if t.state(now) != "valid"), key=attrgetter("ends"))
        if len(own) - len(ended) >= MAX_VALID:
            raise Fault(f"{user} has the limit of {MAX_VALID} tokens; revoke one")
        for token in ended[:-MAX_ENDED]:
            self._table.delete(token.digest)

    def _select(self, specs: list[Spec], caller: Caller) -> list[Token]:
        """Others' tokens are not even seen."""
        seen = self._table.values() if caller.is_admin else self._of_user[caller.name]
        found = self._view.select({token.id: token for token in seen}, specs)
        return sorted(found, key=attrgetter("user", "created"))

    def _report(self, tokens: list[Token], specs: list[Spec]) -> list[Spec]:
        return self._view.report(tokens, keys_of(specs), lambda user: True)


def _closed(problem: str) -> dict[str, Any]:
    """The verdict on a token whose account is closed, so that a new token would not help."""
    return {"user": None, "problem": problem, "advice": "ask an admin"}


def _read(key: str, value: Any) -> Any:
    """These are arguments and no spec, so a star asks for nothing."""
    try:
        return _READERS[key](value)
    except ValueError as error:
        raise Fault(f"{key}: {error}") from None
