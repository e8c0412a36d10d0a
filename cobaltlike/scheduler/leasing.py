"""Which jobs get a lease from outside now, and what the others wait for."""

from collections import Counter
from typing import NamedTuple

from cobaltlike.model.jobs import ACTIVE, JobSummary, Queue
from cobaltlike.parsing.text import counted
from cobaltlike.planner.placement import Request
from cobaltlike.scheduler.limits import Limit
from cobaltlike.scheduler.snapshot import Snapshot


class LeasePlan(NamedTuple):
    """The jobs that get a lease now, and why each other candidate waits."""

    chosen: list[JobSummary]
    waiting: dict[int, str]  # Each reason completes a sentence that begins with "it".
    stopped: dict[str, Limit]


def plan_leases(snapshot: Snapshot) -> LeasePlan:
    """Choose by score, then by age. No job overtakes one that waits, so large ones get a turn."""
    held = _held(snapshot)
    limits = snapshot.limits()
    plan = LeasePlan([], {}, limits.stopped)
    first_in_line: dict[str, int] = {}
    for job in _candidates(snapshot):
        queue = snapshot.queues[job.queue]
        request = Request(str(job.id), job.nodes, job.walltime_s, (1 << job.nodes) - 1)
        if job.nodes > (queue.maxleased or 0):
            plan.waiting[job.id] = f"cannot be leased: {_cap(queue)}"
        elif not limits.admits(request, snapshot.now + job.walltime_s, is_leased=True):
            plan.waiting[job.id] = f"waits because {limits.stopped[request.id]}"
        elif queue.name in first_in_line:
            behind = f"job {first_in_line[queue.name]} is next"
            plan.waiting[job.id] = f"waits because {_cap(queue)}, and {behind}"
        elif held[queue.name] + job.nodes > (queue.maxleased or 0):
            first_in_line[queue.name] = job.id
            plan.waiting[job.id] = f"waits because {_cap(queue)}, and has {held[queue.name]}"
        else:
            plan.chosen.append(job)
            held[queue.name] += job.nodes
            limits.count(request, snapshot.now, is_leased=True)
    return plan


def _candidates(snapshot: Snapshot) -> list[JobSummary]:
    now = snapshot.now
    queues = snapshot.queues
    open_queues = {name for name, q in queues.items() if q.provider and snapshot.opens(q) == now}
    if not open_queues:
        return []
    jobs = [
        job
        for job in snapshot.startable
        if job.queue in open_queues and str(job.id) not in snapshot.allocated
        if (due := queues[job.queue].leases_from(job)) is not None and due <= now
    ]
    return sorted(jobs, key=lambda job: -snapshot.ranking.score(now, job, queues[job.queue]))


def _held(snapshot: Snapshot) -> Counter[str]:
    """A job counts before its lease is on record, and a lease until the allocator has it back."""
    active = {job.id: job for job in snapshot.jobs.values() if job.provider and job.state in ACTIVE}
    held = Counter[str]()
    for job in active.values():
        held[job.queue] += max(job.nodes, len(job.location))  # spalloc may round up.
    for lease in snapshot.leases:
        if not lease.is_over and lease.jobid not in active:
            held[str(lease.queue)] += max(lease.size, len(lease.hosts))
    return held


def _cap(queue: Queue) -> str:
    most = counted(queue.maxleased or 0, "node")
    return f"queue {queue.name} may lease {most} from {queue.provider} (maxleased)"
