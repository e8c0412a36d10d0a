"""Which accounting records a change to a job gives."""

from collections.abc import Iterator
from operator import attrgetter

from cobaltlike.accounting.log import AccountingLog
from cobaltlike.accounting.records import Value, as_elapsed
from cobaltlike.model.job_timeline import RunInterval
from cobaltlike.model.jobs import HELD, WAITING, JobState
from cobaltlike.queue_manager.cobalt_views import JOBS
from cobaltlike.queue_manager.history.run_intervals import intervals_of
from cobaltlike.queue_manager.jobs.job import Job, Outcome, Submission
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock

Fields = dict[str, Value]
Records = Iterator[tuple[str, Fields]]

_HOLDS = ("user_hold", "admin_hold", "dep_hold")
_request = attrgetter(*Submission.__struct_fields__)


def keep_accounts(db: QueueManagerState, accounting_log: AccountingLog, clock: Clock) -> None:
    def changed(old: Job | None, new: Job | None) -> None:
        if new:
            for kind, fields in _changes(old, new, clock.seconds()):
                accounting_log.record(kind, new.id, fields)

    def archived(job: Job) -> None:
        for kind, fields in _closing(job):
            accounting_log.record(kind, job.id, fields)

    db.jobs.trigger(changed)
    db.history.trigger(archived)


def _changes(old: Job | None, new: Job, now: float) -> Records:
    if old is None:
        yield "Q", _queued(new)
    elif _request(old) != _request(new):
        if new.state in WAITING:
            yield "Q", _queued(new)
        yield "QA", _queued(new)
    elif old.score != new.score:
        scores = {"Resource_List.score_from": old.score, "Resource_List.score_to": new.score}
        yield "QA", _queued(new) | scores
    if new.state in HELD or (old and old.state in HELD):
        yield from _holds(old, new, now)
    if old and (old.run or new.run):
        yield from _progress(old, new)


def _holds(old: Job | None, new: Job, now: float) -> Records:
    before = (old.user_hold, old.admin_hold, bool(old.unmet)) if old else (False,) * len(_HOLDS)
    after = new.user_hold, new.admin_hold, bool(new.unmet)
    actor = new.user if old is None else new.events[-1].actor
    for hold, was, is_now in zip(_HOLDS, before, after, strict=True):
        if was != is_now:
            kind, edge = ("HA", "start") if is_now else ("HR", "end")
            yield (
                kind,
                {"hold_type": hold, edge: now, "user": None if hold == "dep_hold" else actor},
            )
    if any(before) and not any(after):
        yield "HR", {"hold_type": "all_holds_clear", "end": now, "user": None}


def _progress(old: Job, new: Job) -> Records:
    """One change may take in all of a short run."""
    run = intervals_of(new)[-1]
    if new.location and not old.location:
        yield "S", _started(new, run)
    if run.started is not None and old.started is None:
        yield "TS", _task(new, run)
    if new.deleted_by and (new.deleted_by, new.forced) != (old.deleted_by, old.forced):
        yield "D", _asked(new) | {"requester": new.deleted_by, "force": new.forced}
    if new.outcome is Outcome.TIMEOUT and old.outcome is None:
        yield "A", _asked(new)
    if run.started is not None and run.ended is not None and old.ending is None:
        times = {"end": run.ended, "task_runtime": max(run.ended - run.started, 0.0)}
        yield "TE", _task(new, run) | times
    if new.run is None and old.location:
        yield "R", {}


def _closing(job: Job) -> Records:
    if job.run is None:
        yield "D", _asked(job) | {"requester": job.events[-1].actor or "Scheduler", "force": False}
    if not (runs := [run for run in intervals_of(job) if run.nodes or not run.requeued]):
        return
    lengths_s = [(run.ended or run.placed) - run.placed for run in runs]
    eligible_s = runs[-1].placed - job.submitted - job.held_s - sum(lengths_s[:-1])
    yield (
        "E",
        _started(job, runs[-1])
        | {
            "end": runs[-1].ended,
            "Exit_status": "unknown" if job.exit_status is None else job.exit_status,
            "approx_total_etime": int(max(eligible_s, 0)),
            "priority_core_hours": 0,
            "resources_used.location": ",".join(":".join(run.nodes) for run in runs),
            "resources_used.nodect": ",".join(str(len(run.nodes)) for run in runs),
            "resources_used.walltime": ",".join(map(as_elapsed, lengths_s)),
        },
    )


def _asked(job: Job) -> Fields:
    fields: Fields = {
        "Resource_List.ncpus": job.procs or job.nodes,
        "Resource_List.nodect": job.nodes,
        "Resource_List.walltime": as_elapsed(job.walltime_s),
        "user": job.user,
    }
    return fields | {"account": job.project} if job.project else fields


def _queued(job: Job) -> Fields:
    return _asked(job) | {"queue": job.queue}


def _started(job: Job, run: RunInterval) -> Fields:
    return _queued(job) | {
        "args": "",  # Anybody may read the log, and arguments are private.
        "ctime": job.submitted,
        "qtime": job.submitted,
        "etime": _eligible_since(job, run),
        "start": run.placed,
        "cwd": job.cwd or job.outputdir,
        "exe": job.command,
        "exec_host": ":".join(run.nodes),
        "jobname": JOBS.fields["jobname"](job),
        "mode": job.mode,
        "group": "unknown",
        "session": "unknown",
    }


def _task(job: Job, run: RunInterval) -> Fields:
    return {"task_id": job.runs, "location": run.nodes, "start": run.started}


def _eligible_since(job: Job, run: RunInterval) -> float:
    since, held = job.submitted, False
    for event in job.events:
        if held and event.time <= run.placed:
            since = event.time
        held = JobState(event.state) in HELD
    return since
