"""Waiting on a clock that is passed in."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, Protocol, TypeVar, cast

from twisted.internet.defer import Deferred, DeferredList, ensureDeferred
from twisted.internet.interfaces import IReactorTime
from twisted.python.failure import Failure

T = TypeVar("T")
R = TypeVar("R")
Work = Coroutine[Any, Any, T] | Deferred[T]


SLICE = 200


class Timer(Protocol):
    """A call that is scheduled for later, and can be cancelled."""

    def cancel(self) -> None: ...


class Clock(Protocol):
    """The reactor, or a test's stand-in."""

    def seconds(self) -> float:
        """The wall clock, for what is stored or shown. It may jump either way."""

    def monotonic(self) -> float:
        """The timers' clock, for lengths of time that are only kept in memory."""

    def callLater(self, delay: float, call: Callable[..., object], /, *args: Any) -> Timer: ...


def sleep(clock: Clock, seconds: float) -> Deferred[None]:
    done: Deferred[None] = Deferred(lambda _: timer.cancel())
    timer = clock.callLater(max(seconds, 0), done.callback, None)
    return done


async def within(clock: Clock, seconds: float, work: Work[T]) -> T:
    """The work's result. When time is up, the work is cancelled and TimeoutError raised."""

    def too_late(result: T | Failure, timeout: float) -> T:
        if isinstance(result, Failure):
            raise TimeoutError
        return result

    return await ensureDeferred(work).addTimeout(seconds, cast(IReactorTime, clock), too_late)


async def together(works: Iterable[Work[T]]) -> list[T]:
    """Run all at once and wait for every one. Then raise the first error, if there was one."""
    started = [ensureDeferred(work) for work in works]
    outcomes: list[tuple[bool, Any]] = await DeferredList(started, consumeErrors=True)
    for succeeded, outcome in outcomes:
        if not succeeded:
            outcome.raiseException()
    return [outcome for _, outcome in outcomes]


async def in_slices(
    clock: Clock, items: Sequence[T], work: Callable[[Sequence[T]], Iterable[R]]
) -> list[R]:
    """All that `work` makes of the items. Others get a turn between any two slices."""
    results: list[R] = []
    for first in range(0, len(items), SLICE):
        if first:
            await sleep(clock, 0)
        results += work(items[first : first + SLICE])
    return results


class Condition:
    """A condition variable for coroutines: `notify` wakes all that wait."""

    def __init__(self) -> None:
        self._waiters: set[Deferred[None]] = set()

    def wait(self) -> Deferred[None]:
        waiter: Deferred[None] = Deferred(self._waiters.discard)
        self._waiters.add(waiter)
        return waiter

    def notify(self) -> None:
        waiters = self._waiters
        self._waiters = set()
        for waiter in waiters:
            waiter.callback(None)
