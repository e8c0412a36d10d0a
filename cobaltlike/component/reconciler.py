"""The loop that advances nodes, jobs and leases whenever something has changed for one."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, TypeVar

import txaio
from twisted.internet.defer import Deferred

from cobaltlike.component.log import log, log_bug
from cobaltlike.faults import Fault
from cobaltlike.timing.backoff import Backoff
from cobaltlike.timing.clock_jumps import ClockJumpDetector
from cobaltlike.timing.waiting import Clock, Condition, Timer

K = TypeVar("K", bound=Hashable)

_BATCHED_FROM_S = 2


class Reconciler(Generic[K]):
    """Brings each of many records towards its wanted state, one step at a time.

    Runs `step(key)` after each poke: one at a time for a key, and a burst of pokes as one.

    A step reads the present state, acts on it, and returns the time at which it wants to run
    again, or None. One that raises is run again soon.
    """

    def __init__(self, what: str, clock: Clock, step: Callable[[K], Awaitable[float | None]]):
        self._what = what
        self._clock = clock
        self._step = step
        self._deadlines: Any = txaio.make_batched_timer(1)
        self._jump_detector = ClockJumpDetector(clock)
        self._jumps = 0
        self._timers: dict[K, Timer] = {}
        self._running: set[K] = set()
        self._due: set[K] = set()
        self._backoffs: dict[K, Backoff] = {}
        self._step_ended = Condition()
        self._stopped = False

    def poke(self, key: K) -> None:
        self._due.add(key)
        if key not in self._running:
            self._running.add(key)
            self._clock.callLater(0, lambda: Deferred.fromCoroutine(self._run(key)))

    async def rest(self, key: K) -> None:
        """Return when no step for this key is under way."""
        while key in self._running:
            await self._step_ended.wait()

    def stop(self) -> None:
        self._stopped = True
        while self._timers:
            self._timers.popitem()[1].cancel()

    async def _run(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        self._due.discard(key)
        jumps = self._jump_detector.jumps()
        wake = None if self._stopped else await self._try(key)
        self._running.discard(key)
        self._step_ended.notify()
        if key in self._due or (wake is not None and self._jump_detector.jumps() != jumps):
            self.poke(key)
        elif wake is not None and not self._stopped:
            self._wake_at(key, wake, jumps)

    async def _try(self, key: K) -> float | None:
        try:
            wake = await self._step(key)
        except Fault as fault:
            if key not in self._backoffs:
                log.warn("{what} {key}: {fault}; will retry", what=self._what, key=key, fault=fault)
        except Exception:
            log_bug(f"{self._what} {key}")
        else:
            self._backoffs.pop(key, None)
            return wake
        backoff = self._backoffs.setdefault(key, Backoff(first_s=0.1, longest_s=5))
        return self._clock.seconds() + backoff.failed()

    def _wake_at(self, key: K, time: float, jumps: int) -> None:
        if jumps != self._jumps:  # The batches are labelled by the wall clock.
            self._deadlines = txaio.make_batched_timer(1)
            self._jumps = jumps
        # Batched timers fire up to a second early. The step then asks again, and gets an exact one.
        delay_s = max(time - self._clock.seconds(), 0)
        later = self._deadlines.call_later if delay_s > _BATCHED_FROM_S else self._clock.callLater
        self._timers[key] = later(delay_s, self._fire, key)

    def _fire(self, key: K) -> None:
        self._timers.pop(key, None)
        self.poke(key)
