"""A process group, one run of a script on some nodes, as the system daemon publishes it."""

from enum import StrEnum

from msgspec import Struct

from cobaltlike.model.lifecycle import Event, Lifecycle

#: The exit status of a run that the system failed, or whose own status could not be learnt.
SYSTEM_FAILURE = 255


class GroupState(StrEnum):
    """How far a process group has got."""

    BUILDING = "building"  # Waits for its nodes, each of which has a deadline.
    LAUNCHING = "launching"  # The forker may or may not have started the script yet.
    STAGING_IN = "staging-in"  # Its inputs are copied, and then it is launching again.
    RUNNING = "running"  # Until the script ends, or its walltime does.
    KILLING = "killing"  # TERM is sent, and KILL follows after the grace.
    STAGING_OUT = "staging-out"  # Its outputs are fetched, and its working folders removed.
    TERMINATED = "terminated"  # Keeps its nodes until wait_process_groups.


_AFTER_SCRIPT = {GroupState.STAGING_OUT, GroupState.TERMINATED}
GROUP_LIFECYCLE = Lifecycle(
    {
        GroupState.BUILDING: {GroupState.LAUNCHING, GroupState.TERMINATED},
        GroupState.LAUNCHING: {
            GroupState.STAGING_IN,
            GroupState.RUNNING,
            GroupState.KILLING,
            *_AFTER_SCRIPT,
        },
        GroupState.STAGING_IN: {GroupState.LAUNCHING, *_AFTER_SCRIPT},
        GroupState.RUNNING: {GroupState.KILLING, *_AFTER_SCRIPT},
        GroupState.KILLING: _AFTER_SCRIPT,
        GroupState.STAGING_OUT: {GroupState.TERMINATED},
        GroupState.TERMINATED: set(),
    }
)


class Cause(StrEnum):
    """Why a run was cut short."""

    SIGNAL = "signal"
    WALLTIME = "walltime"
    SYSTEM = "system"
    NODE = "node"  # The host of its script or another node was lost, or could not be reached.
    SESSION = "session"  # The interactive session that it held the nodes for is over.
    OUTAGE = "outage"  # The site kept its script from starting, and another run may do better.
    PREEMPTED = "preempted"  # It had to give its nodes up, and its job ends with it.
    REQUEUED = "requeued"  # Likewise, but its job is to run again.


EVICTIONS = frozenset({Cause.PREEMPTED, Cause.REQUEUED})


class GroupSummary(Struct, frozen=True, gc=False):
    """What anyone may know of a process group."""

    id: int
    jobid: int | None
    key: str | None
    phase: GroupState
    location: tuple[str, ...]
    starttime: float | None
    exit_status: int | None
    cause: Cause | None
    events: tuple[Event, ...]
    event_count: int  # Also those that a full timeline has dropped.
