"""Puts a job that has had nodes back in the queue, and decides whether it may go back."""

from msgspec.structs import replace

from cobaltlike.model.jobs import JobState
from cobaltlike.model.lifecycle import EventKind
from cobaltlike.model.process_groups import EVICTIONS, Cause, GroupSummary
from cobaltlike.parsing.text import counted
from cobaltlike.queue_manager.jobs.job import Job, RequeueCause, Run

MAX_EARLIER_RUNS = 100


def requeued(job: Job, cause: RequeueCause, time: float, reason: str) -> Job:
    """The job back in the queue, where its id and its score give it the rank that it had."""
    assert job.run is not None
    run = job.run
    job = job.moved(JobState.QUEUED, time, reason, EventKind.REQUEUED, run=None)
    run = replace(run, requeued=job.events[-1].time, requeue_cause=cause, project=job.project or "")
    job = replace(job, earlier=_within_limit((*job.earlier, run)))
    job = replace(job, restarts=job.restarts + (run.started is not None))
    if run.eviction and run.eviction.holds:
        job = _held(job, time, f"held after it was {run.eviction.reason}", run.eviction.actor)
    elif _never_starts(job):
        job = _held(job, time, f"held since {MAX_EARLIER_RUNS} runs in a row could not start")
    if run.eviction and cause is run.eviction.cause:
        job = replace(job, overflowed=job.overflowed and not run.is_overflow)  # It may try again.
    if cause is RequeueCause.PREEMPTED:
        return replace(job, preemptions=job.preemptions + 1)
    if cause is not RequeueCause.NODE_FAILURE:
        return job
    return replace(job, requeues=job.requeues + 1, reruns=job.reruns + (run.started is not None))


def _held(job: Job, time: float, news: str, actor: str | None = None) -> Job:
    job = replace(job, admin_hold=True, hold_reasons={"admin_hold": news})
    return job.moved(JobState.ADMIN_HOLD, time, news, EventKind.HELD, actor)


def _never_starts(job: Job) -> bool:
    """An outage keeps nodes from jobs, so one that meets it in every run may be its cause."""
    outages = [run for run in job.earlier if run.requeue_cause is RequeueCause.OUTAGE]
    return sum(not run.provider for run in outages) == MAX_EARLIER_RUNS


def _within_limit(runs: tuple[Run, ...]) -> tuple[Run, ...]:
    """The oldest two become one, which is as long as it takes to keep their usage."""
    if len(runs) <= MAX_EARLIER_RUNS:
        return runs
    first, second, *others = runs
    if not (first.location and second.location):
        return (first if first.location else second, *others)
    node_s = len(first.location) * ((first.requeued or 0) - (first.granted or first.placed))
    placed = (second.granted or second.placed) - node_s / len(second.location)
    return (replace(second, placed=placed, granted=second.granted and placed), *others)


def cause_to_requeue(job: Job, group: GroupSummary) -> RequeueCause | None:
    """Why a job should run again now that its process group has ended, if it should."""
    if job.run is None or job.deleted_by:
        return None
    if job.run.eviction and group.cause in EVICTIONS:
        return job.run.eviction.cause
    if group.starttime is None and job.run.is_overflow:
        return RequeueCause.OVERFLOW
    if group.starttime is None and group.cause is Cause.OUTAGE:
        return RequeueCause.OUTAGE
    return RequeueCause.NODE_FAILURE if group.cause is Cause.NODE else None


def objection(job: Job, cause: RequeueCause, max_requeues: int) -> str | None:
    """Why a job must end although it has this cause to be requeued, if it must."""
    if cause in (RequeueCause.PREEMPTED, RequeueCause.ADMIN):
        return job.why_not_again(cause)
    if cause is not RequeueCause.NODE_FAILURE:
        return None
    if job.started is not None and job.is_interactive:
        return "an interactive job is not run again"
    if job.started is not None and job.reruns:
        return "it was cut short in two runs, so it may be the cause"
    if job.requeues >= max_requeues:
        return f"it was requeued {counted(job.requeues, 'time')}, which is the limit"
    return None
