"""Looks up users and groups off the reactor, since a directory server may hang.

directory = Directory(clock, store.another_worker)
user = await directory.user("ann")
may_submit = await directory.is_in_any("ann", ["staff", "students"])
"""

import ctypes
import grp
import os
import pwd
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from cobaltlike.component.threads import Worker
from cobaltlike.faults import Unavailable
from cobaltlike.parsing.text import quoted
from cobaltlike.timing.waiting import Clock, within

T = TypeVar("T")

TIMEOUT_S = 4
THREADS = 32

_FRESH_S = 0.2

_libc = ctypes.CDLL(None)


class User(NamedTuple):
    """An account on this host."""

    name: str
    uid: int
    gid: int
    home: str


class Directory:
    """The host's users and groups. Each method raises Unavailable after TIMEOUT_S.

    Callers who ask the same question at the same time share one look-up. A look-up that hangs
    cannot be stopped, so it keeps its thread, and the other questions get other threads.
    """

    def __init__(self, clock: Clock, new_worker: Callable[[], Worker]) -> None:
        self._clock = clock
        self._idle = [new_worker() for _ in range(THREADS)]  # A thread starts at first use.
        self._queued: dict[Hashable, Callable[[], Any]] = {}
        self._callers: dict[Hashable, list[Deferred[Any]]] = {}
        self._last_found: tuple[float, User | None] = 0, None

    async def user(self, name: str) -> User | None:
        """The user of this name, if there is one."""
        return await self._ask(f"user {quoted(name)}", _user_named, name)

    async def recent_user(self, name: str) -> User | None:
        """As `user`, but a stream of calls for one name does not wait for a thread each time."""
        found, user = self._last_found
        if user and user.name == name and self._clock.monotonic() < found + _FRESH_S:
            return user
        user = await self.user(name)
        self._last_found = self._clock.monotonic(), user
        return user

    async def user_with_uid(self, uid: int) -> User | None:
        """The user who has this uid, if there is one."""
        return await self._ask(f"uid {uid}", user_with_uid, uid)

    async def is_in_any(self, name: str, groups: Iterable[str]) -> bool:
        """Whether a user is in one of these groups. An unknown user or group does not match."""
        return bool(await self.groups_among(name, groups))

    async def groups_among(self, name: str, groups: Iterable[str]) -> frozenset[str]:
        """Those of these groups that a user is in."""
        if not (wanted := tuple(groups)):
            return frozenset()
        return await self._ask(f"the groups of {quoted(name)}", _groups_among, name, wanted)

    async def has_group(self, name: str) -> bool:
        return await self._ask(f"group {quoted(name)}", _gid_of, name) is not None

    async def _ask(self, subject: str, look_up: Callable[..., T], *arguments: Hashable) -> T:
        question = look_up, arguments
        answer: Deferred[T] = Deferred(partial(self._withdraw, question))
        if question not in self._callers:
            self._queued[question] = partial(look_up, *arguments)
        self._callers.setdefault(question, []).append(answer)
        if self._queued and self._idle:
            Deferred.fromCoroutine(self._work_through_queue(self._idle.pop()))
        try:
            return await within(self._clock, TIMEOUT_S, answer)
        except TimeoutError:
            problem = f"the directory of users gave no answer in {TIMEOUT_S} s"
            raise Unavailable(f"cannot look up {subject}: {problem}") from None

    async def _work_through_queue(self, worker: Worker) -> None:
        while self._queued:
            question = next(iter(self._queued))
            try:
                outcome = await worker.run(self._queued.pop(question))
            except Exception:
                outcome = Failure()
            for answer in self._callers.pop(question):
                if not answer.called:
                    (answer.errback if isinstance(outcome, Failure) else answer.callback)(outcome)
        self._idle.append(worker)

    def _withdraw(self, question: Hashable, answer: Deferred[Any]) -> None:
        """Forget a caller who has given up, and the question if nobody else waits for its turn."""
        callers = self._callers.get(question, [])
        if answer in callers:
            callers.remove(answer)
            if not callers and question in self._queued:
                del self._callers[question], self._queued[question]


def user_with_uid(uid: int) -> User | None:
    """This blocks, so a daemon may call it only before its reactor runs."""
    try:
        return _user(pwd.getpwuid(uid))
    except KeyError:
        return None


def _user_named(name: str) -> User | None:
    try:
        return _user(pwd.getpwnam(name))
    except (KeyError, ValueError):  # No name holds a null character.
        return None


def _user(entry: pwd.struct_passwd) -> User:
    return User(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir)


def _groups_among(name: str, groups: Iterable[str]) -> frozenset[str]:
    if (user := _user_named(name)) is None:
        return frozenset()
    gids = _gids_of(user)
    return frozenset(group for group in groups if _gid_of(group) in gids)


def _gid_of(group: str) -> int | None:
    try:
        return grp.getgrnam(group).gr_gid
    except (KeyError, ValueError):
        return None


def _gids_of(user: User) -> set[int]:
    """os.getgrouplist keeps the interpreter's lock while it waits, which would stop the reactor."""
    name = os.fsencode(user.name)
    gid = ctypes.c_uint(user.gid)
    count = ctypes.c_int(64)
    while True:
        gids = (ctypes.c_uint * count.value)()
        if _libc.getgrouplist(name, gid, gids, ctypes.byref(count)) >= 0:
            return set(gids[: count.value])
        count.value = max(count.value, 2 * len(gids))
