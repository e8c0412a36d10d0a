"""Whether a running job may have its nodes for longer."""

import math
from functools import partial

from twisted.internet.defer import DeferredLock

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.model.leases import EXTENSION_TIMEOUT_S
from cobaltlike.model.projects import may_use_reservation
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.local_time import as_moment
from cobaltlike.planner.timeline import Span
from cobaltlike.scheduler.plan_thread import PlanThread
from cobaltlike.scheduler.snapshot import Snapshot
from cobaltlike.scheduler.state import SchedulerState


async def extend(
    db: SchedulerState,
    deciding: DeferredLock,
    plan_thread: PlanThread,
    jobid: int,
    walltime_s: float,
    caller: Caller,
) -> None:
    """A leased job takes nothing from the plan, so planning goes on while its allocator thinks."""

    async def lengthen() -> None:
        arguments = jobid, walltime_s, caller.name
        await db.queue_manager.call("extend_run", *arguments, timeout_s=EXTENSION_TIMEOUT_S + 5)
        await db.catch_up()

    async with deciding:
        await db.catch_up()
        if (job := db.jobs.get(jobid)) is None:
            raise Fault(f"there is no job {jobid} in the queue", Code.JOB)
        caller.require_job(jobid, job.user)
        snapshot = Snapshot(db)
        await plan_thread.run(snapshot, partial(require_room, snapshot, job, walltime_s))
        if not job.provider:
            await lengthen()
            return
    await lengthen()


def require_room(snapshot: Snapshot, job: JobSummary, walltime_s: float) -> None:
    """Raise unless the longer walltime delays no protected job and enters no reservation."""
    if job.state is not JobState.RUNNING or job.started is None:
        raise Fault(f"job {job.id} is {job.state}; only a running job can be extended", Code.JOB)
    if walltime_s < job.walltime_s:
        raise Fault(f"job {job.id} has {as_words(job.walltime_s)} already", Code.JOB)
    if why := snapshot.quotas and snapshot.quotas.why_not_longer(job, walltime_s):
        raise Fault(f"job {job.id} cannot be extended so far: {why}", Code.CANNOT_RUN)
    if job.provider:
        return  # Its allocator decides.
    machine = snapshot.machine
    own = [node for node in machine.nodes if node.name in job.location]
    due = max(map(snapshot.builder.due_back, own), default=snapshot.now)
    extra = Span(due, due + walltime_s - job.walltime_s, machine.mask(job.location))
    if extra.end <= extra.start:
        return
    ends = job.started + walltime_s
    obstacle = _reservation(snapshot, job, extra, ends) or _protected_job(snapshot, extra)
    if limit := snapshot.limits().broken_by_longer(job, job.started + job.walltime_s, extra.end):
        obstacle = f"{limit}, with reservations counted"
    if obstacle:
        raise Fault(f"job {job.id} cannot be extended so far: {obstacle}", Code.CANNOT_RUN)


def _reservation(snapshot: Snapshot, job: JobSummary, extra: Span, ends: float) -> str | None:
    for reservation in snapshot.reservations:
        for span in snapshot.reserved(reservation):
            if not span.nodes & extra.nodes:
                break
            is_own = _may_use(snapshot, reservation, job) and span.start <= snapshot.now
            is_guest = extra.nodes & ~snapshot.machine.in_queue(job.queue)
            if is_own and is_guest and (extra.end if reservation.owner else ends) > span.end:
                return f"reservation {reservation.name} ends at {as_moment(span.end, snapshot.now)}"
            may_stay = is_own or job.preemptable  # That one is ended in time.
            if not may_stay and span.start < extra.end and extra.start < span.end:
                when = as_moment(max(span.start, snapshot.now), snapshot.now)
                return f"reservation {reservation.name} needs its nodes from {when}"
    return None


def _may_use(snapshot: Snapshot, reservation: Reservation, job: JobSummary) -> bool:
    is_charged = may_use_reservation(snapshot.projects, reservation.project, job.project)
    return is_charged and reservation.is_for(job.queue, job.user)


def _protected_job(snapshot: Snapshot, extra: Span) -> str | None:
    rules = snapshot.ranking.rules._replace(thorough=True)
    before, after = (snapshot.plan(rules, taken).plan for taken in ([], [extra]))
    later = after.starts | after.promises
    for jobid, promise in sorted(before.promises.items(), key=lambda pair: pair[1].start):
        if later.get(jobid, Span(math.inf, math.inf, 0)).start > promise.start:
            when = as_moment(promise.start, snapshot.now)
            return f"it would delay job {jobid}, which is promised a start at {when}"
    return None
