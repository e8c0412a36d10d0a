"""A job's run as a process group, and what becomes of the job as that goes on."""

import os
from base64 import b64encode

from msgspec.structs import replace

from cobaltlike.model.jobs import JobState
from cobaltlike.model.lifecycle import Event
from cobaltlike.model.process_groups import Cause, GroupState, GroupSummary
from cobaltlike.parsing.durations import as_minutes
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import counted
from cobaltlike.queue_manager.cobalt_views import output_file
from cobaltlike.queue_manager.state import Job, Outcome, Run

_STATES = {GroupState.RUNNING.value: JobState.RUNNING, GroupState.KILLING.value: JobState.KILLING}


def informed(job: Job, group: GroupSummary, max_requeues: int) -> Job:
    """The job, with what its process group has gone through since we last looked."""
    assert job.run is not None
    if (unseen := group.event_count - job.run.events_seen) <= 0:
        return job
    seen = {"group": group.id, "events_seen": group.event_count, "started": group.starttime}
    run = replace(job.run, location=group.location, **seen)
    if run.provider and run.location and run.granted is None:
        launches = (event.time for event in group.events if event.state != GroupState.BUILDING)
        run = replace(run, granted=next(launches))
    job = replace(job, run=run)
    for event in group.events[-unseen:]:
        if event.state != GroupState.TERMINATED:
            job = _after(job, event, group)
        elif _never_had_its_turn(job, run, group):
            reason = f"requeued: {event.reason}"
            job = job.moved(JobState.QUEUED, event.time, reason, run=None, unreaped=job.run_key)
        elif group.cause is Cause.NODE and not job.deleted_by:
            job = _after_loss(job, event, group, max_requeues)
        else:
            job = _ended(job, event, group)
    return job


def _never_had_its_turn(job: Job, run: Run, group: GroupSummary) -> bool:
    """Whether the job waits again, and this run does not count against it."""
    if job.deleted_by or group.starttime is not None:
        return False
    return run.is_overflow or group.cause is Cause.OUTAGE


def _after(job: Job, event: Event, group: GroupSummary) -> Job:
    if event.reason == job.events[-1].reason:
        return job
    state = job.state if job.state is JobState.KILLING else _STATES.get(event.state, job.state)
    if event.state == GroupState.KILLING and group.cause is Cause.NODE:
        state = job.state  # The run ends, but the job may go on.
    return job.moved(state, event.time, event.reason)


def _after_loss(job: Job, event: Event, group: GroupSummary, max_requeues: int) -> Job:
    """Back in the queue, where its id and score give it the rank that it had."""
    had_started = group.starttime is not None
    if had_started and job.is_interactive:
        verdict = "an interactive job is not run again"
    elif had_started and job.reruns:
        verdict = "it has lost a node in two runs, so it may be the cause"
    elif job.requeues >= max_requeues:
        verdict = f"it was requeued {counted(job.requeues, 'time')}, which is the limit"
    else:
        job = replace(job, requeues=job.requeues + 1, reruns=job.reruns + had_started)
        reason = f"requeued: {event.reason}"
        return job.moved(JobState.QUEUED, event.time, reason, run=None, unreaped=job.run_key)
    return _ended(job, replace(event, reason=f"{event.reason}; {verdict}"), group)


def _ended(job: Job, event: Event, group: GroupSummary) -> Job:
    is_given_back = job.deleted_by == job.user or group.cause is Cause.SESSION
    if job.is_interactive and job.started is not None and is_given_back:
        job = job.ended(
            JobState.EXITING, event.time, f"given back by {job.user}", Outcome.COMPLETED
        )
        return replace(job, exit_status=0)
    job = job.ended(JobState.EXITING, event.time, event.reason, _outcome(job, group))
    return replace(job, exit_status=group.exit_status)


def _outcome(job: Job, group: GroupSummary) -> Outcome:
    if group.cause is Cause.WALLTIME:
        return Outcome.TIMEOUT
    if group.cause is Cause.SESSION:
        return Outcome.DELETED  # Before it began.
    is_cut_short = group.cause in (Cause.SIGNAL, Cause.NODE) or group.starttime is None
    if is_cut_short and job.deleted_by:
        return Outcome.DELETED
    return Outcome.COMPLETED if group.cause is None and group.exit_status == 0 else Outcome.FAILED


def _array_variables(job: Job) -> dict[str, str]:
    facts = {"ID": job.array, "INDEX": job.array_index, "SIZE": job.array_size}
    return {f"COBALT_ARRAY_{key}": str(fact) for key, fact in facts.items() if fact is not None}


def group_spec(job: Job, run: Run, script: bytes | None) -> Spec:
    cwd = job.cwd or job.outputdir
    return {
        "key": job.run_key,
        "jobid": job.id,
        "runid": job.runs,
        "resid": run.resid,
        "user": job.user,
        "uid": job.uid,
        "queue": job.queue,
        "project": job.project,
        "location": run.location,
        "provider": run.provider,
        "nodect": job.nodes,
        "jobname": job.name,
        "size": job.procs,
        "mode": job.mode,
        "kernel": job.image,
        "kerneloptions": job.options,
        "attrs": job.attrs,
        "walltime": as_minutes(job.walltime_s),
        "executable": job.command,
        "script": script and b64encode(script).decode(),
        "args": job.args,
        "env": ({"PATH": job.path} if job.path else {}) | job.env | _array_variables(job),
        "cwd": cwd,
        "umask": job.umask,
        "stdin": job.inputfile and os.path.join(cwd, job.inputfile),
        "stdout": output_file(job, job.outputpath, "output"),
        "stderr": output_file(job, job.errorpath, "error"),
        "cobalt_log_file": output_file(job, job.logpath, "cobaltlog"),
    }
