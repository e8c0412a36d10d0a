"""The class that every daemon's component extends."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.error import ConnectingCancelledError

from cobaltlike import __version__
from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.log import log, log_bug
from cobaltlike.component.private_images import PrivateImages
from cobaltlike.component.rpc.decorators import exposed, marked
from cobaltlike.component.store.feed import ChangeFeed, Page
from cobaltlike.component.store.store import Store
from cobaltlike.faults import Fault
from cobaltlike.model.health import (
    CALL_BOUNDS_S,
    Health,
    Histogram,
    Outage,
    PeriodicTask,
    WorkCounts,
    power_failures,
)
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.timing.waiting import Clock, sleep


class Statistics:
    """How long the calls to each method take."""

    def __init__(self) -> None:
        self.histograms: dict[str, Histogram] = {}
        self._extremes: dict[str, tuple[float, float]] = {}

    def record(self, method: str, seconds: float) -> None:
        if method not in self.histograms:
            self.histograms[method] = Histogram.empty(CALL_BOUNDS_S)
        self.histograms[method].observe(seconds)
        least, most = self._extremes.get(method, (seconds, seconds))
        self._extremes[method] = min(least, seconds), max(most, seconds)

    def summary(self) -> dict[str, list[float]]:
        return {
            method: [*self._extremes[method], times.total / sum(times.counts)]
            for method, times in self.histograms.items()
        }


class Component:
    """The base of every daemon's API.

    It owns a store, and has Cobalt's built-in methods and the change feed.
    """

    name: ClassVar[str]
    implementation: ClassVar[str]
    #: Cobalt's methods for other kinds of machine, each with its kind.
    unsupported: ClassVar[Mapping[str, str]] = {}
    #: Objects whose decorated methods count as the component's own.
    parts: tuple[object, ...] = ()
    #: Set by a daemon whose replies can name managed images.
    private_images: PrivateImages | None = None

    def __init__(self, clock: Clock, store: Store | None) -> None:
        self.clock = clock
        if store is not None:
            self.store = store
        self.feed = ChangeFeed(clock)
        self.statistics = Statistics()
        self.counts = WorkCounts()  # Since it started.
        self._started = clock.seconds()
        self._periodic_tasks: dict[str, PeriodicTask] = {}
        self._background: list[Deferred[None]] = []

    def start(self) -> None:
        for method, marks in marked(self).values():
            if marks.period_s is not None:
                self.keep_running(self._repeat(method, marks.period_s))

    def stop(self) -> None:
        while self._background:
            self._background.pop().cancel()

    def outages(self) -> list[Outage]:
        """The trouble with the site that this daemon knows of."""
        return []

    def work_counts(self) -> WorkCounts:
        return self.counts

    async def shown_to(self, caller: Caller, reply: Any) -> Any:
        """A reply, without the images that its caller may not know of."""
        private = self.images_hidden_from(caller)
        return await private.shown_to(caller.name, reply) if private else reply

    def images_hidden_from(self, caller: Caller) -> PrivateImages | None:
        """What takes the images that this caller may not know of out of its calls, if any."""
        return None if caller.is_admin or Role.USER not in caller.roles else self.private_images

    def keep_running(self, work: Coroutine[Any, Any, None]) -> None:
        """Run an endless coroutine until the component stops."""

        async def until_cancelled() -> None:
            with suppress(CancelledError, ConnectingCancelledError):
                await work

        self._background.append(Deferred.fromCoroutine(until_cancelled()))

    async def _repeat(self, method: Callable[[], Awaitable[None]], period_s: float) -> None:
        task = self._periodic_tasks[method.__name__] = PeriodicTask(period_s)
        while True:
            try:
                await method()
                task.succeeded = self.clock.seconds()
                task.problem = None
            except CancelledError:
                raise
            except Fault as fault:
                log.warn("{method}: {fault}", method=method.__name__, fault=fault)
                task.problem = str(fault)
            except Exception:
                task.problem = "an internal error; see the log"
                log_bug(method.__name__)
            await sleep(self.clock, period_s)

    @exposed(Role.USER)
    async def get_name(self) -> str:
        """The component's name."""
        return self.name

    @exposed(Role.USER)
    async def get_implementation(self) -> str:
        """The name of the Cobalt component that this one stands in for."""
        return self.implementation

    @exposed(Role.USER)
    async def ping(self, *arguments: Any) -> list[Any]:
        """Echo the arguments."""
        return list(arguments)

    @exposed(Role.USER)
    async def listMethods(self) -> list[str]:
        """The names of the methods that can be called."""
        return [name for name, (_, marks) in marked(self).items() if marks.role]

    @exposed(Role.USER)
    async def methodHelp(self, name: str) -> str:
        """What a method does."""
        if name not in (names := await self.listMethods()):
            raise Fault(f"{self.name} has no method {quoted(name)}{suggestion(name, names)}")
        return inspect.getdoc(marked(self)[name][0]) or ""

    @exposed(Role.USER)
    async def get_statistics(self) -> dict[str, list[float]]:
        """The least, greatest and mean seconds that each method has taken."""
        return self.statistics.summary()

    @exposed(Role.USER, public=False)
    async def get_health(self) -> Health:
        """How its calls, its periodic methods and its power controllers have done."""
        now = self.clock.seconds()
        calls = self.statistics.histograms
        news = dict(power_failures), self.outages(), self.work_counts()
        return Health(__version__, self._started, now, calls, self._periodic_tasks, *news)

    @exposed(Role.ADMIN)
    async def save(self, path: str | None = None) -> str:
        """Say where the state is. It is saved before every reply, so `path` is not written."""
        return f"state saved to file: {self.store.path}"

    @exposed(Role.USER, public=False)
    async def get_changes(self, cursor: str | None = None, wait_s: float = 0) -> Page:
        """What changed after `cursor`, or everything. Waits up to `wait_s` for a change."""
        return await self.feed.read(cursor, wait_s)
