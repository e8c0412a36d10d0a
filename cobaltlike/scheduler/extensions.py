"""Whether a running job may have its nodes for longer."""

import math
from functools import partial

from twisted.internet.defer import DeferredLock

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.model.leases import EXTENSION_TIMEOUT_S
from cobaltlike.parsing.durations import as_minutes, as_words
from cobaltlike.parsing.local_time import as_moment
from cobaltlike.planner.timeline import Span
from cobaltlike.scheduler.plan_thread import Thinker
from cobaltlike.scheduler.snapshot import Situation
from cobaltlike.scheduler.state import Books


async def extend(
    books: Books,
    deciding: DeferredLock,
    thinker: Thinker,
    jobid: int,
    walltime_s: float,
    caller: Caller,
) -> None:
    """A leased job takes nothing from the plan, so planning goes on while its allocator thinks."""

    async def lengthen() -> None:
        order = jobid, as_minutes(walltime_s), caller.name
        await books.queue_manager.call("extend_run", *order, timeout_s=EXTENSION_TIMEOUT_S + 5)
        await books.catch_up()

    async with deciding:
        await books.catch_up()
        if (job := books.jobs.get(jobid)) is None:
            raise Fault(f"there is no job {jobid} in the queue", Code.JOB)
        caller.require_job(jobid, job.user)
        situation = Situation(books)
        await thinker.run(situation, partial(require_room, situation, job, walltime_s))
        if not job.provider:
            await lengthen()
            return
    await lengthen()


def require_room(situation: Situation, job: JobSummary, walltime_s: float) -> None:
    """Raise unless the longer walltime delays no protected job and enters no reservation."""
    if job.state is not JobState.RUNNING or job.started is None:
        raise Fault(f"job {job.id} is {job.state}; only a running job can be extended", Code.JOB)
    if walltime_s < job.walltime_s:
        raise Fault(f"job {job.id} has {as_words(job.walltime_s)} already", Code.JOB)
    if job.provider:
        return  # Its allocator decides.
    machine = situation.machine
    own = [node for node in machine.nodes if node.name in job.location]
    due = max(map(situation.fitter.due_back, own), default=situation.now)
    extra = Span(due, due + walltime_s - job.walltime_s, machine.mask(job.location))
    if extra.end > extra.start and (
        obstacle := _reservation(situation, job, extra, job.started + walltime_s)
        or _protected_job(situation, extra)
    ):
        raise Fault(f"job {job.id} cannot be extended so far: {obstacle}", Code.CANNOT_RUN)


def _reservation(situation: Situation, job: JobSummary, extra: Span, ends: float) -> str | None:
    for reservation in situation.reservations:
        for span in situation.reserved(reservation):
            if not span.nodes & extra.nodes:
                break
            is_own = reservation.is_for(job.queue, job.user) and span.start <= situation.now
            is_guest = extra.nodes & ~situation.machine.in_queue(job.queue)
            if is_own and is_guest and ends > span.end:
                return (
                    f"reservation {reservation.name} ends at {as_moment(span.end, situation.now)}"
                )
            if not is_own and span.start < extra.end and extra.start < span.end:
                when = as_moment(max(span.start, situation.now), situation.now)
                return f"reservation {reservation.name} needs its nodes from {when}"
    return None


def _protected_job(situation: Situation, extra: Span) -> str | None:
    rules = situation.ranking.rules._replace(thorough=True)
    before, after = (situation.plan(rules, taken).plan for taken in ([], [extra]))
    later = after.starts | after.promises
    for jobid, promise in sorted(before.promises.items(), key=lambda pair: pair[1].start):
        if later.get(jobid, Span(math.inf, math.inf, 0)).start > promise.start:
            when = as_moment(promise.start, situation.now)
            return f"it would delay job {jobid}, which is promised a start at {when}"
    return None
