"""Every legal sequence of a process group's events is legal for its job."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from cobaltlike.model.jobs import JobState
from cobaltlike.model.lifecycle import Event
from cobaltlike.model.process_groups import GROUP_LIFECYCLE, Cause, GroupState
from cobaltlike.queue_manager.execution.run_status import informed
from cobaltlike.queue_manager.jobs.job import Job, Run
from cobaltlike.system.state import ProcessGroup


def may_follow(old, new):
    try:
        return bool(old is new or GROUP_LIFECYCLE.check(old, new))
    except RuntimeError:
        return False


@st.composite
def lives(draw):
    """The group's changes, each with whether the job hears of it at once, or is deleted then."""
    phase, steps = GroupState.BUILDING, []
    while phase is not GroupState.TERMINATED:
        choices = [new for new in reversed(GroupState) if may_follow(phase, new)]
        phase = draw(st.sampled_from(choices))
        steps.append((phase, draw(st.booleans()), draw(st.integers(0, 5)) == 5))
    return steps


@pytest.mark.real
@settings(max_examples=600)
@given(
    lives(),
    st.sampled_from([None, *Cause]),
    st.sampled_from(["own", "leased", "overflow"]),
    st.sampled_from(["script", "interactive"]),
    st.integers(0, 3),
    st.booleans(),
)
@example(
    [(phase, True, False) for phase in map(GroupState, ["launching", "killing", "terminated"])],
    *(Cause.SYSTEM, "overflow", "script", 0, False),
)
def test_a_job_follows_its_group_to_the_end(steps, cause, kind, mode, requeues, started_unseen):
    first = (Event(0, "queued", "submitted"),)
    run = Run(("n1",), 0, provider=None if kind == "own" else "far", is_overflow=kind == "overflow")
    asks = {"user": "alice", "walltime_s": 60, "mode": mode, "events": first}
    job = Job(id=1, nodes=1, command="x", outputdir="/", requeues=requeues, **asks)
    job = job.moved(JobState.STARTING, 0, "placed", run=run)
    asks["events"] = (Event(0, "building", "preparing"),)
    group = ProcessGroup(id=1, task="1", executable="x", grace_s=1, **asks)
    for time, (phase, is_heard, is_deleted) in enumerate(steps, start=1):
        is_over = phase is GroupState.TERMINATED
        if kind == "own" or phase not in (GroupState.BUILDING, GroupState.TERMINATED):
            group = replace(group, location=("n1",))
        if phase is GroupState.RUNNING or (
            is_over and started_unseen and group.phase != "building"
        ):
            group = replace(group, starttime=group.starttime or time)
        if phase is GroupState.KILLING or is_over:
            group = replace(group, cause=cause, exit_status=143 if is_over else None)
        group = group.moved(phase, time, f"event {time}")
        if is_deleted:
            job = job.moved(JobState.KILLING, time, "deleted", deleted_by="alice")
        if is_heard or is_over:
            job = informed(job, group, max_requeues=3)
    assert job.state in (
        [JobState.EXITING] if job.deleted_by else [JobState.EXITING, JobState.QUEUED]
    )
