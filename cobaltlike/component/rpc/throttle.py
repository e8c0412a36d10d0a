"""Keeps one user's flood of calls from delaying everybody else's.

A user's calls take turns: a few run at once, and the rest wait in order. The time in which any of
them runs is charged to a leaky bucket, so a costly call counts for more than a cheap one. A user
whose bucket is full is paused, but only while somebody with a light load is calling too.
"""

import math
from collections.abc import Awaitable
from typing import Any

from twisted.internet.defer import Deferred

from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.log import log
from cobaltlike.component.rpc.dispatch import Arguments, Dispatcher
from cobaltlike.config.head import CallLimits
from cobaltlike.faults import Unavailable
from cobaltlike.parsing.durations import as_words
from cobaltlike.timing.waiting import Clock, Timer

#: For so long after a light user's call, heavy users are held to their share.
CONTENTION_S = 2
#: What each call costs outside its turn, in the kernel, the parser and a check of its token.
_OVERHEAD_S = 0.0002
_LONGEST_PAUSE_S = 10
#: What a user took while alone delayed nobody, and earns no longer pause than this.
_FIRST_PAUSE_S = 0.25
_SHORTEST_PAUSE_S = 0.001
_LOG_PERIOD_S = 600


class Throttle:
    """One daemon's limits on users' calls, for all of its listeners."""

    def __init__(self, clock: Clock, limits: CallLimits) -> None:
        self.clock = clock
        self.limits = limits
        self._users: dict[str, _User] = {}
        self._light_user: _User | None = None  # The latest of them to call.
        self._light_call = -math.inf
        self._others_call = -math.inf  # The latest by any other light user.

    def turns_for(self, caller: Caller, dispatcher: Dispatcher) -> "Turns | None":
        """None for a daemon, a node or an admin, whose calls never wait."""
        if Role.USER not in caller.roles or caller.is_admin:
            return None
        if caller.name not in self._users:
            self._users[caller.name] = _User(self, caller.name)
        return Turns(self._users[caller.name], caller, dispatcher)

    def note_light_call(self, user: "_User", now: float) -> None:
        if user is not self._light_user:
            self._light_user = user
            self._others_call = self._light_call
        self._light_call = now

    def contention_s(self, user: "_User", now: float) -> float:
        """For how much longer somebody besides this user counts as calling."""
        called = self._others_call if user is self._light_user else self._light_call
        left_s = called + CONTENTION_S - now
        return left_s if left_s > 0 else 0


class Turns:
    """One connection's right to run. `take` a turn for each request, and `end` it afterwards."""

    def __init__(self, user: "_User", caller: Caller, dispatcher: Dispatcher) -> None:
        self._user = user
        self._caller = caller
        self._dispatcher = dispatcher
        self._waiting: Deferred[None] | None = None
        self._is_held = False
        self._is_used = False  # This request has made a call.
        self._is_abandoned = False

    def take(self) -> Awaitable[None] | None:
        """What to wait for, if anything. That raises Unavailable if the wait is too long."""
        self._is_used = False
        self._waiting = self._user.begin(self)
        self._is_held = self._waiting is None
        return None if self._is_held else self._wait()

    def end(self) -> None:
        if self._is_held:
            self._is_held = False
            self._user.end()

    def abandon(self) -> None:
        """The connection is lost, so a call that still waits is dropped."""
        self._is_abandoned = True
        if self._waiting:
            self._user.drop(self._waiting)

    def call(self, name: str, arguments: Arguments) -> Awaitable[Any]:
        if self._is_used:
            return self._next_in_batch(name, arguments)
        self._is_used = True
        if self._dispatcher.is_long_poll(name):
            return self._poll(name, arguments)
        self._user.note_call()
        return self._dispatcher.call(self._caller, name, arguments)

    async def _next_in_batch(self, name: str, arguments: Arguments) -> Any:
        await self._take_another()
        self._is_used = False
        return await self.call(name, arguments)

    async def _poll(self, name: str, arguments: Arguments) -> Any:
        """A long poll has no turn while it waits for news, and needs one to make its reply."""
        poll = Deferred.fromCoroutine(self._dispatcher.call(self._caller, name, arguments))
        if poll.called:
            return await poll
        self.end()
        result = await poll
        await self._take_another()
        return result

    async def _take_another(self) -> None:
        self.end()
        if self._is_abandoned:
            raise Unavailable("the caller has hung up")
        self._waiting = self._user.begin(None)
        await self._wait()

    async def _wait(self) -> None:
        if self._waiting:
            await self._waiting
        self._is_held = True


class _User:
    """One user's bucket, and their calls that run or wait."""

    def __init__(self, throttle: Throttle, name: str) -> None:
        self._throttle = throttle
        self._clock = throttle.clock
        self._limits = throttle.limits
        self._name = name
        self._running = 0
        self._waiting: dict[Deferred[None], float] = {}  # In order, each with its deadline.
        self._used_s = 0.0  # The bucket's level.
        self._charged_at = self._clock.monotonic()
        self._connection: Turns | None = None  # That of the latest call.
        self._timer: Timer | None = None
        self._logged_at = -math.inf

    def begin(self, connection: Turns | None) -> Deferred[None] | None:
        """None if a call may run now. Otherwise the Deferred fires once it may.

        The reactor serves others between two requests of one connection anyway. A heavy user's
        other calls start one at a time from a timer, so that it does between those too.
        """
        now = self._charge()
        is_sequential = connection is not None and connection is self._connection
        self._connection = connection
        has_room = not self._waiting and self._running < self._limits.at_once
        is_heavy = self._used_s > self._limits.burst_s
        if has_room and (not is_heavy or (is_sequential and not self._pause_s(now))):
            self._running += 1
            return None
        turn: Deferred[None] = Deferred()
        self._waiting[turn] = now + self._limits.max_wait_s
        self._set_timer(now)
        return turn

    def end(self) -> None:
        self._used_s += _OVERHEAD_S
        now = self._charge()
        self._running -= 1
        if self._waiting:
            self._set_timer(now)

    def drop(self, turn: Deferred[None]) -> None:
        if self._waiting.pop(turn, None) is not None:
            turn.errback(Unavailable("the caller has hung up"))

    def note_call(self) -> None:
        if self._used_s <= self._limits.burst_s / 2 and not self._waiting:
            self._throttle.note_light_call(self, self._charged_at)

    def _charge(self) -> float:
        """Bring the bucket up to date. Returns the time."""
        now, limits = self._clock.monotonic(), self._limits
        rate = 1 - limits.share if self._running else -limits.share
        used_s = self._used_s + rate * (now - self._charged_at)
        self._charged_at = now
        if used_s > limits.burst_s:
            pause_s = _LONGEST_PAUSE_S if self._throttle.contention_s(self, now) else _FIRST_PAUSE_S
            used_s = min(used_s, limits.burst_s + pause_s * limits.share)
        self._used_s = used_s if used_s > 0 else 0
        return now

    def _pause_s(self, now: float) -> float:
        if not (contention_s := self._throttle.contention_s(self, now)):
            return 0
        pause_s = min((self._used_s - self._limits.burst_s) / self._limits.share, contention_s)
        return pause_s if pause_s >= _SHORTEST_PAUSE_S else 0

    def _wait_s(self, now: float) -> float:
        return self._pause_s(now) if self._running < self._limits.at_once else math.inf

    def _set_timer(self, now: float) -> None:
        if self._timer:
            self._timer.cancel()
        first_deadline = next(iter(self._waiting.values()))
        delay_s = min(self._wait_s(now), max(first_deadline - now, 0))
        self._timer = self._clock.callLater(delay_s, self._serve_first)
        if self._pause_s(now) and now - self._logged_at > _LOG_PERIOD_S:
            self._logged_at = now
            log.info("slowing the calls of {user}, who is over calls.share", user=self._name)

    def _serve_first(self) -> None:
        self._timer = None
        if not self._waiting:
            return
        now = self._charge()
        turn, deadline = next(iter(self._waiting.items()))
        may_run = not self._wait_s(now)
        is_overdue = now >= deadline - _SHORTEST_PAUSE_S
        if may_run or is_overdue:
            del self._waiting[turn]
            self._running += may_run
        if self._waiting:
            self._set_timer(now)
        if may_run:
            turn.callback(None)
        elif is_overdue:
            turn.errback(self._refusal())

    def _refusal(self) -> Unavailable:
        limits = self._limits
        return Unavailable(
            f"{self._name} makes too many calls, and this one has waited for the limit of "
            f"{as_words(limits.max_wait_s)}: a user may run {limits.at_once} at once, and have "
            f"{limits.share:.0%} of a daemon's time while others need it"
        )
