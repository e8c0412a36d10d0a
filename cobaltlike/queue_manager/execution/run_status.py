"""A job's run as a process group, and what becomes of the job as that goes on."""

import os
from typing import Any

from msgspec.structs import replace

from cobaltlike.model.jobs import JobState
from cobaltlike.model.lifecycle import Event
from cobaltlike.model.process_groups import EVICTIONS, Cause, GroupState, GroupSummary
from cobaltlike.model.requests import JobRequest, RunRequest
from cobaltlike.queue_manager.cobalt_views import output_file
from cobaltlike.queue_manager.execution import requeue
from cobaltlike.queue_manager.jobs.job import Job, Outcome, Run

_STATES = {GroupState.RUNNING.value: JobState.RUNNING, GroupState.KILLING.value: JobState.KILLING}


def informed(job: Job, group: GroupSummary, max_requeues: int) -> Job:
    """The job, with what its process group has gone through since we last looked."""
    assert job.run is not None
    if (unseen := group.event_count - job.run.events_seen) <= 0:
        return job
    seen = {"group": group.id, "events_seen": group.event_count, "started": group.starttime}
    is_staging_out = group.phase is GroupState.STAGING_OUT
    run = replace(job.run, location=group.location, is_staging_out=is_staging_out, **seen)
    if run.provider and run.location and run.granted is None:
        launches = (event.time for event in group.events if event.state != GroupState.BUILDING)
        run = replace(run, granted=next(launches))
    job = replace(job, run=run)
    for event in group.events[-unseen:]:
        if event.state != GroupState.TERMINATED:
            job = _after(job, event, group)
        else:
            job = _after_end(job, event, group, max_requeues)
    return job


def _after(job: Job, event: Event, group: GroupSummary) -> Job:
    if event.state == GroupState.KILLING and group.cause is Cause.SIGNAL and job.deleted_by:
        return job  # The job's own timeline has the deletion already.
    if event.state == GroupState.KILLING and group.cause in EVICTIONS:
        return job  # Likewise.
    state = job.state if job.state is JobState.KILLING else _STATES.get(event.state, job.state)
    if event.state == GroupState.KILLING and group.cause is Cause.NODE:
        state = job.state  # The run ends, but the job may go on.
    return job.moved(state, event.time, event.reason)


def _after_end(job: Job, event: Event, group: GroupSummary, max_requeues: int) -> Job:
    cause = requeue.cause_to_requeue(job, group)
    if cause is None:
        return _ended(job, event, group)
    if objection := requeue.objection(job, cause, max_requeues):
        return _ended(job, replace(event, reason=f"{event.reason}; {objection}"), group)
    job = replace(job, unreaped=job.run_key)
    return requeue.requeued(job, cause, event.time, f"requeued: {event.reason}")


def _ended(job: Job, event: Event, group: GroupSummary) -> Job:
    is_given_back = job.deleted_by == job.user or group.cause is Cause.SESSION
    is_given_back &= group.cause not in EVICTIONS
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
    if group.cause in EVICTIONS:
        is_deleted = job.deleted_by and group.cause is Cause.REQUEUED
        return Outcome.DELETED if is_deleted else Outcome.PREEMPTED
    is_cut_short = group.cause in (Cause.SIGNAL, Cause.NODE) or group.starttime is None
    if is_cut_short and job.deleted_by:
        return Outcome.DELETED
    return Outcome.COMPLETED if group.cause is None and group.exit_status == 0 else Outcome.FAILED


def _array_variables(job: Job) -> dict[str, str]:
    size = job.full_array_size or job.array_size
    facts = {"ID": job.array, "INDEX": job.array_index, "SIZE": size}
    return {f"COBALT_ARRAY_{key}": str(fact) for key, fact in facts.items() if fact is not None}


def run_request(job: Job, run: Run, script: bytes | None, preempt_grace_s: float) -> RunRequest:
    """What the system daemon is asked for. It has every field of JobRequest."""
    cwd = job.cwd or job.outputdir
    env = ({"PATH": job.path} if job.path else {}) | job.env | _array_variables(job)
    shared: dict[str, Any] = {field: getattr(job, field) for field in JobRequest.__struct_fields__}
    shared.update(cwd=cwd, env=env)
    return RunRequest(
        **shared,
        key=job.run_key,
        jobid=job.id,
        runid=job.runs,
        restarts=job.restarts,
        preempt_grace_s=preempt_grace_s if job.is_preemptable else None,
        array_submitted=None if job.array is None else job.submitted,
        resid=run.resid,
        location=run.location,
        provider=run.provider,
        nodecount=job.nodes,
        size=job.procs,
        executable=job.command,
        script=script,
        stdin=job.inputfile and os.path.join(cwd, job.inputfile),
        stdout=output_file(job, job.outputpath, "output"),
        stderr=output_file(job, job.errorpath, "error"),
        log=output_file(job, job.logpath, "cobaltlog"),
    )
