"""What many reservations cost the scheduler, in processor time.

The scheduler runs in this process on a clock that stands still, with stand-ins for its peers.
"""

import random
import tempfile
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
import txaio
from msgspec.structs import replace
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from benchmarks.figures import Row
from benchmarks.planning import NOW, USERS
from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.store.feed import Page
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import parse_settings
from cobaltlike.model.jobs import JobState, JobSummary, Queue, QueueState
from cobaltlike.model.nodes import Allocation, Node, Phase
from cobaltlike.model.reservations import DAY_S, Booking
from cobaltlike.parsing.queries import Spec
from cobaltlike.scheduler.api import Scheduler
from cobaltlike.scheduler.state import MIGRATIONS

T = TypeVar("T")

_ADMIN = Caller("root", frozenset(Role))
_WEEKLY = {"cycle": 7 * DAY_S, "timezone": "Europe/Stockholm"}


class _Upkeep(NamedTuple):
    making_ms: float
    healthy_change_ms: float
    node_down_ms: float
    longest_step_ms: float
    later_change_ms: float


def node_down() -> Iterator[Row]:
    large = _upkeep(120)
    small = _upkeep(12)
    # The first two have no target, since each reservation is compared with every other.
    for work, figures, at_most in (
        ("making them", (large.making_ms, small.making_ms), None),
        ("a node goes down", (large.node_down_ms, small.node_down_ms), None),
        ("the longest step of that", (large.longest_step_ms, small.longest_step_ms), 12),
        ("each later change", (large.later_change_ms, small.later_change_ms), 12),
    ):
        yield Row(f"120 weekly reservations, against 12: {work}", "ms", *figures, at_most=at_most)
    figures = large.later_change_ms, large.healthy_change_ms
    yield Row("A change beside 120, one node down against none", "ms", *figures, at_most=1.5)


def why() -> Iterator[Row]:
    work = "why, 999 reservations and 5,000 locations, against a tenth"
    usual_ms = _why_ms(999, 5000, {})
    yield Row(work, "ms", usual_ms, _why_ms(100, 500, {}), at_most=12)
    larger_ms = _why_ms(999, 50_000, {})
    yield Row("why, 50,000 locations against 5,000", "ms", larger_ms, usual_ms, at_most=12)
    for kind, fields, longest_s in (
        ("weekly reservations", _WEEKLY, DAY_S),
        ("jobs that fit no gap", _WEEKLY, 30 * DAY_S),
        ("reservations for their queue", {"queue": "default"}, DAY_S),
    ):
        figures = _why_ms(999, 5000, fields, longest_s), _why_ms(100, 500, fields, longest_s)
        yield Row(f"why, with {kind}, against a tenth", "ms", *figures)


def _upkeep(count: int) -> _Upkeep:
    """Each reservation has all 64 nodes for an hour, so that none can replace the one that goes."""
    with _site(64) as site:
        began = time.process_time()
        site.reserve([_slot(number, 3600) | _WEEKLY | {"nodecount": 64} for number in range(count)])
        making_ms = 1000 * (time.process_time() - began)
        healthy_ms = site.change_ms()
        site.change_node("n0", functional=False)
        steps_ms = site.run()
        return _Upkeep(making_ms, healthy_ms, sum(steps_ms), max(steps_ms), site.change_ms())


def _why_ms(reservations: int, locations: int, fields: Spec, longest_s: int = DAY_S) -> float:
    """Half of 1,000 nodes are busy. Each job names four nodes, and all differ."""
    pick = random.Random(1)

    def some_nodes() -> list[str]:
        return [f"n{number}" for number in pick.sample(range(1000), 4)]

    with _site(1000) as site:
        site.reserve(
            [
                _slot(number, 480) | fields | {"partitions": ":".join(some_nodes())}
                for number in range(reservations)
            ]
        )
        site.scheduler._cycle.reconciler.stop()  # The jobs are to stay where they are.
        for number in range(0, 1000, 2):
            allocation = Allocation(f"held{number}", NOW + pick.uniform(60, DAY_S), None, number)
            site.change_node(f"n{number}", phase=Phase.READY, allocation=allocation)
        for jobid in range(locations):
            walltime_s = 60 * pick.randint(5, longest_s // 60)
            asks = {"nodes": 4, "walltime_s": walltime_s, "submitted": NOW - 60}
            asks["attrs"] = {"location": ",".join(some_nodes())}
            job = JobSummary(jobid, pick.choice(USERS), "default", JobState.QUEUED, **asks)
            site.change("jobs", jobid, job)
        site.run()
        began = time.process_time()
        assert site.finish(site.scheduler.explain_job(locations // 20))["reason"]
        return 1000 * (time.process_time() - began)


def _slot(number: int, length_s: int) -> Spec:
    """They follow one another without a gap, from 05:00 on a Monday in Stockholm."""
    monday = NOW + 2 * DAY_S + 20 * 3600
    return {"name": f"r{number}", "start": monday + number * length_s, "duration": length_s}


class _Clock(Clock):
    def monotonic(self) -> float:
        return self.seconds()


class _Site:
    """A scheduler. This also stands in for its store's thread and for the other two daemons."""

    def __init__(self, folder: Path, nodes: int) -> None:
        self._clock = txaio.config.loop = _Clock()
        self._clock.advance(NOW)
        clock = cast(Any, self._clock)
        peer = cast(Any, self)
        self.store = Store(folder / "scheduler.db", MIGRATIONS, clock, _InlineWorker())
        settings = parse_settings(f"state_dir: {folder}", folder / "cobaltlike.yaml")
        self.scheduler = Scheduler(clock, self.store, settings, peer, peer)
        self._db = self.scheduler._db
        self.change("queues", "default", Queue("default", QueueState.RUNNING))
        for name in (f"n{number}" for number in range(nodes)):
            self.change("nodes", name, Node(name, functional=True, scheduled=True))

    async def call(self, method: str, *arguments: Any, timeout_s: float = 0) -> Any:
        if method == "set_bookings":
            for name, booking in arguments[0].items():
                self.change_node(name, booking=msgspec.convert(booking, Booking | None))
        elif method == "add_queues":
            name = arguments[0][0]["name"]
            self.change("queues", name, Queue(name, QueueState.RUNNING))
        return Page("", False, False, [])

    def change(self, table: str, key: Any, record: Any) -> None:
        for mirror in self._db.mirrors:
            mirror._apply(Page("", False, False, [(table, key, record)]))

    def change_node(self, name: str, **changes: Any) -> None:
        self.change("nodes", name, replace(self._db.nodes[name], **changes))

    def change_ms(self) -> float:
        """The cost of a change that has nothing to do with the reservations."""
        costs_ms = []
        for number in range(9):
            self.change_node("n1", since=NOW - number)
            costs_ms.append(sum(self.run()))
        return median(costs_ms)

    def reserve(self, specs: list[Spec]) -> None:
        self.finish(self.scheduler._reservations.add_reservations(specs, caller=_ADMIN))

    def finish(self, work: Coroutine[Any, Any, Any]) -> Any:
        outcomes: list[Any] = []
        Deferred.fromCoroutine(work).addBoth(outcomes.append)
        self.run()
        assert isinstance(outcomes[0], list | dict), outcomes[0]
        return outcomes[0]

    def run(self) -> list[float]:
        """Fire the timers that are due. Returns the milliseconds for which each kept the loop."""
        steps_ms = []
        calls = self._clock.calls
        while calls and calls[0].getTime() <= NOW:
            call = calls.pop(0)
            began = time.process_time()
            call.called = 1
            call.func(*call.args, **call.kw)
            steps_ms.append(1000 * (time.process_time() - began))
        return steps_ms


class _InlineWorker:
    async def run(self, work: Callable[[], T]) -> T:
        return work()


@contextmanager
def _site(nodes: int) -> Iterator[_Site]:
    with tempfile.TemporaryDirectory() as folder:
        site = _Site(Path(folder), nodes)
        try:
            yield site
        finally:
            site.store.close()
