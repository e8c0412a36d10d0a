"""Which managed images the waiting jobs want, so that nodes can be woken and written ahead."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from cobaltlike.model.demand import ImageUse, PlannedDeploy, QueueDemand
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.model.managed_images import is_managed
from cobaltlike.planner.backfill import Plan
from cobaltlike.planner.prefilter import Prefilter
from cobaltlike.scheduler.snapshot import Snapshot

#: So many waiting jobs are told of, besides those for which nodes are kept.
_TOLD = 50
#: They are the best ranked among so many of the oldest.
_RANKED = 1000


def queue_demand(snapshot: Snapshot, plan: Plan) -> QueueDemand:
    planned: dict[str, PlannedDeploy] = {}
    served: set[int] = set()
    free = snapshot.machine.free
    for key, span in sorted(plan.promises.items(), key=lambda pair: pair[1].start):
        job = snapshot.jobs[int(key)]
        if is_managed(job.image) and span.nodes & free:
            served.add(job.id)
            for use, nodes in zip(_uses(job), plan.assignment(key), strict=True):
                names = snapshot.machine.names(nodes & free)
                planned |= dict.fromkeys(names, PlannedDeploy(use.image, span.start))
        free &= ~span.nodes
    waiting = islice((job for job in _in_order(snapshot) if job.id not in served), _TOLD)
    return QueueDemand(planned, tuple(chain.from_iterable(map(_uses, waiting))))


def _in_order(snapshot: Snapshot) -> Iterator[JobSummary]:
    """The jobs that may start, pre-emptable ones last; then those with a parent or a time."""
    states = snapshot.backlog.managed.as_dict()
    later = {key for key, state in states.items() if state is JobState.DEP_HOLD}
    deferred = snapshot.deferred.keys() & states.keys()
    ready = sorted(states.keys() - later - deferred)
    for preemptable in (False, True):
        jobs = (job for job in _in_open_queues(snapshot, ready) if job.preemptable == preemptable)
        oldest = list(islice(jobs, _RANKED))
        for tier in snapshot.ranking.tiers(snapshot.now, oldest, snapshot.queues):
            yield from Prefilter({}).walk(tier.by_rank)
    yield from _in_open_queues(snapshot, sorted(later))
    yield from _in_open_queues(snapshot, sorted(deferred, key=lambda k: (snapshot.deferred[k], k)))


def _in_open_queues(snapshot: Snapshot, jobids: Iterable[int]) -> Iterator[JobSummary]:
    jobs = map(snapshot.jobs.__getitem__, jobids)
    return (job for job in jobs if snapshot.queue_starts_jobs(job.queue))


def _uses(job: JobSummary) -> list[ImageUse]:
    roles = [ImageUse(role.image or job.image, role.nodes) for role in job.roles]
    return roles or [ImageUse(job.image, job.nodes)]
