"""What a queue refuses to take. The scheduler holds jobs to the limits on what runs together."""

from collections.abc import Iterator

from cobaltlike.component.auth.directory import Directory
from cobaltlike.faults import Code, Fault, FaultCause
from cobaltlike.model.jobs import Queue
from cobaltlike.parsing.durations import as_clock
from cobaltlike.parsing.text import counted, shortened
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.state import QueueManagerState

#: So that a flood of submissions cannot fill the daemons' memory at a site that sets no limit.
MAX_JOBS_OF_USER = 200_000


def broken_rules(db: QueueManagerState, queue: Queue, job: Job, arriving: int) -> Iterator[Fault]:
    """`arriving` is how many such jobs the queue would gain: 0 for one that it has."""
    name = f"queue {queue.name!r}"
    if queue.maxtime_s and job.walltime_s > queue.maxtime_s:
        yield Fault(
            f"the walltime is over the maxtime of {name}, {as_clock(queue.maxtime_s)}", Code.QUEUE
        )
    if queue.mintime_s and job.walltime_s < queue.mintime_s:
        yield Fault(
            f"the walltime is under the mintime of {name}, {as_clock(queue.mintime_s)}", Code.QUEUE
        )
    node_limits = ["maxusernodes", "totalnodes"]
    if queue.only_leases:
        node_limits.append("maxleased")
    for limit in node_limits:
        if (most := getattr(queue, limit)) and job.nodes > most:
            yield Fault(f"the job could never start: the {limit} of {name} is {most}", Code.QUEUE)
    if queue.maxnodehours:
        others = (other for other in db.jobs_of[queue.name, job.user] if other.id != job.id)
        own_s = max(arriving, 1) * job.nodes * job.walltime_s
        hours = (own_s + sum(other.nodes * other.walltime_s for other in others)) / 3600
        if hours > queue.maxnodehours:
            most = f"{queue.maxnodehours:g} node hours (maxnodehours)"
            yield Fault(
                f"{name} allows each user {most}, and this would make {hours:.4g}",
                Code.QUEUE,
                cause=FaultCause.QUEUE_FULL,
            )
    if arriving:
        yield from _no_room(db, queue, job, arriving)


def _no_room(db: QueueManagerState, queue: Queue, job: Job, arriving: int) -> Iterator[Fault]:
    if not queue.takes_jobs:
        yield Fault(f"queue {queue.name!r} is {queue.state}, and takes no jobs", Code.QUEUE)
    count = db.jobs_of.count((queue.name, job.user)) + arriving
    if count > MAX_JOBS_OF_USER:
        problem = f"would be over the limit of {MAX_JOBS_OF_USER:,} jobs in one queue"
        yield Fault(f"{job.user} {problem}", Code.QUEUE, cause=FaultCause.QUEUE_FULL)
    for limit in ("maxqueued", "maxuserjobs"):
        if (most := getattr(queue, limit)) and count > most:
            yield Fault(
                f"queue {queue.name!r} allows each user {counted(most, 'job')} ({limit})",
                Code.QUEUE,
                cause=FaultCause.QUEUE_FULL,
            )


async def require_member(directory: Directory, queue: Queue, user: str) -> None:
    """This asks the directory of users, so it comes before the transaction."""
    is_listed = not (queue.users or queue.groups) or user in (queue.users or ())
    if not (is_listed or await directory.is_in_any(user, queue.groups or ())):
        kinds = " or ".join(kind for kind in ("users", "groups") if getattr(queue, kind))
        problem = f"{shortened(user, 80)} is not among the {kinds} of queue {queue.name!r}"
        raise Fault(problem, Code.QUEUE)
