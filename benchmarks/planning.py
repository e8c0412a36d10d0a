"""A scheduler's state with a large, busy machine and a long queue, and no daemon around it."""

import random
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace
from twisted.internet.task import Clock

from cobaltlike.component.store.feed import Page
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import parse_settings
from cobaltlike.model.images import ImageRecord
from cobaltlike.model.jobs import JobState, JobSummary, PastRun, Queue, QueueState, Usage
from cobaltlike.model.nodes import Allocation, Node, Phase
from cobaltlike.scheduler.snapshot import Snapshot
from cobaltlike.scheduler.state import MIGRATIONS, SchedulerState

NOW = 1_800_000_000
USERS = [f"user{number}" for number in range(20)]
CLUSTERS = [f"c{number}" for number in range(8)]

_IDLE = 0.02
_MEMORY = ("64G", "128G", "256G", "256G")
_SETTINGS = "system: {pools: {default: {rebuild: image-change}}}"


def waiting_jobs(count: int, first_id: int = 10**6) -> list[JobSummary]:
    """Of 1 to 256 nodes and 5 to 1,440 minutes. Half of them ask for one of eight clusters."""
    pick = random.Random(1)
    return [
        JobSummary(
            *(first_id + number, pick.choice(USERS), "default", JobState.QUEUED),
            nodes=int(2 ** pick.uniform(0, 8.005)),
            walltime_s=60 * pick.randint(5, 1440),
            submitted=NOW - 86400 * (1 - number / count),
            attrs=pick.choice([{}, {"cluster": pick.choice(CLUSTERS)}]),
        )
        for number in range(count)
    ]


def with_expressions(jobs: list[JobSummary], count: int) -> list[JobSummary]:
    """Each job asks by one of so many expressions, which all select different nodes."""
    pick = random.Random(3)
    texts = [
        f"memory >= {_MEMORY[number % 3]} and rack != r{number} "
        f"and cluster in ({', '.join(pick.sample(CLUSTERS, pick.randint(1, 8)))})"
        for number in range(count)
    ]
    return [replace(job, attrs={}, where=pick.choice(texts)) for job in jobs]


def busy_state(
    folder: Path, nodes: int, jobs: int, is_timed: bool = True, expressions: int = 0
) -> SchedulerState:
    """`is_timed` says that a build has been measured."""
    clock = Clock()
    clock.advance(NOW)
    nobody = cast(Any, None)
    store = Store(folder / f"{nodes}.db", MIGRATIONS, cast(Any, clock), nobody)
    db = SchedulerState(cast(Any, clock), store, parse_settings(_SETTINGS, folder), nobody, nobody)
    pick = random.Random(2)
    running = []
    machine = [_node(number, nodes) for number in range(nodes)]
    busy = pick.sample(range(nodes), round(nodes * (1 - _IDLE)))
    for jobid, first in enumerate(range(0, len(busy), 5)):
        user = pick.choice(USERS)
        ends = NOW + pick.uniform(60, 86400)
        allocation = Allocation(str(jobid), ends, None, jobid, user, "default", started=True)
        for number in busy[first : first + 5]:
            machine[number] = _node(number, nodes, allocation)
        running += [JobSummary(jobid, user, "default", JobState.RUNNING, 5, 86400, NOW - 86400)]
    usage = {f"user {user}": _usage(pick) for user in USERS}
    usage["all"] = Usage(NOW, sum(u.node_s for u in usage.values()), (), 86400, 86400)
    work: list[tuple[str, Any, Any]] = [("queues", "default", Queue("default", QueueState.RUNNING))]
    work += [("usage", key, record) for key, record in usage.items()]
    waiting = waiting_jobs(jobs)
    if expressions:
        waiting = with_expressions(waiting, expressions)
    work += [("jobs", job.id, job) for job in running + waiting]
    rack: list[tuple[str, Any, Any]] = [("nodes", node.name, node) for node in machine]
    if is_timed:
        rack += [("images", "default", ImageRecord("default", "default", 1, (600,), (120,)))]
    db.mirrors[0]._apply(Page("", False, False, rack))
    db.mirrors[1]._apply(Page("", False, False, work))
    return db


def one_pass(db: SchedulerState) -> int:
    """All that a pass works out. Returns how many jobs it starts."""
    snapshot = Snapshot(db)
    return len(snapshot.plan(snapshot.ranking.rules).plan.starts)


def plain_sort(jobs: list[JobSummary]) -> None:
    """By the score that Cobalt is known for."""
    sorted(jobs, key=lambda job: -(((NOW - job.submitted) / job.walltime_s) ** 3) * job.nodes)


def _node(number: int, count: int, allocation: Allocation | None = None) -> Node:
    attributes = {"cluster": CLUSTERS[number * len(CLUSTERS) // count], "rack": f"r{number // 24}"}
    attributes["memory"] = _MEMORY[number // 24 % len(_MEMORY)]
    phase = Phase.READY if allocation else Phase.WARM
    state = {"functional": True, "scheduled": True, "image": "default"}
    return Node(
        f"n{number}", cast(Any, attributes), phase=phase, allocation=allocation, **cast(Any, state)
    )


def _usage(pick: random.Random) -> Usage:
    runs = (PastRun(pick.uniform(10, 9000), 60 * pick.randint(5, 1440), n + 1) for n in range(12))
    return Usage(NOW, pick.uniform(1e6, 1e7), tuple(runs))
