"""What has become of jobs, and what lies ahead of them. Nothing here is private."""

from msgspec import Struct

from cobaltlike.model.jobs import JobState
from cobaltlike.model.lifecycle import Event
from cobaltlike.model.roles import NodeRole

MAX_TIMELINES = 1000


class RunInterval(Struct, frozen=True, gc=False, omit_defaults=True):
    """A job's time on some nodes."""

    nodes: tuple[str, ...]
    placed: float
    started: float | None = None  # When its script did, if it has.
    ended: float | None = None
    requeued: bool = False
    requeue_cause: str | None = None  # As in node-failure or preempted.
    deploy_s: dict[str, float] | None = None  # The waits for power, erase, write and boot.


class JobTimeline(Struct, frozen=True, gc=False, omit_defaults=True):
    """A job with its events and its runs, as the dashboard shows it."""

    id: int
    user: str
    queue: str
    state: JobState
    nodes: int
    walltime_s: float
    image: str
    events: tuple[Event, ...]
    name: str | None = None
    project: str | None = None
    provider: str | None = None
    roles: tuple[NodeRole, ...] = ()
    networks: tuple[str, ...] = ()
    is_preemptable: bool = False
    held_s: float = 0
    intervals: tuple[RunInterval, ...] = ()
    outcome: str | None = None
    ending: Event | None = None
    ending_index: int | None = None  # Its place among the events.
    exit_status: int | None = None
    held_for: str | None = None  # What a job that is held waits for.


class StartEstimate(Struct, gc=False, omit_defaults=True):
    """What some queued jobs wait for. One with planned `nodes` is for a single job."""

    jobs: list[int]
    reason: str  # Follows "it".
    start: float | None = None
    build_s: float = 0
    nodes: tuple[str, ...] = ()
    at_limit: bool = False  # Of running jobs, which qstat calls maxrun_hold.


def forecast_pause_s(took_s: float) -> float:
    """How long a viewer leaves the scheduler alone after a forecast that took so long."""
    return min(max(1, 30 * took_s), 120)
