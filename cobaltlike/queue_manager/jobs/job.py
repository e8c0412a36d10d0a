"""A job, as the queue-manager stores it: what was submitted, and what has become of it."""

from enum import StrEnum
from itertools import takewhile
from operator import attrgetter
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from cobaltlike.model.arrays import JobName, array_name
from cobaltlike.model.failure_policy import OnPreempt
from cobaltlike.model.jobs import ENDING, HELD, JOB_LIFECYCLE, JobState, JobSummary, Queue
from cobaltlike.model.lifecycle import Event, EventKind, recorded
from cobaltlike.model.requests import JobRequest

#: The fields in which $jobid and an array's index are filled in.
FILLED_FIELDS = ("name", "outputpath", "errorpath", "logpath", "inputfile", "put", "get", "env")

_summary_of = attrgetter(
    *("is_preemptable" if name == "preemptable" else name for name in JobSummary.__struct_fields__)
)


class Outcome(StrEnum):
    """How a job has ended."""

    COMPLETED = "completed"  # The script ended by itself, with status 0.
    FAILED = "failed"
    TIMEOUT = "timeout"
    DELETED = "deleted"
    DECLINED = "declined"  # It asked to run now or not at all.
    PREEMPTED = "preempted"  # It gave way, and is not run again.


class RequeueCause(StrEnum):
    """Why a job went back to the queue. Only the first counts towards `max_requeues`."""

    NODE_FAILURE = "node-failure"
    OUTAGE = "outage"
    NODES_TAKEN = "nodes-taken"  # Its nodes went out of service, or to another job, before it.
    MISSING = "missing"  # The site lacks its image or its provider.
    OVERFLOW = "overflow"  # The lease that it tried in place of the rack came to nothing.
    RESTORE = "restore"
    PREEMPTED = "preempted"
    ADMIN = "admin"  # An admin asked for it.


class Eviction(Struct, frozen=True, gc=False, omit_defaults=True):
    """The order that a run give its nodes up, although its job is not deleted."""

    cause: RequeueCause
    reason: str
    actor: str | None = None  # The admin who gave it, if the scheduler did not.
    forced: bool = False  # It gets no grace.
    holds: bool = False  # The job then waits for an admin to release it.


class Run(Struct, frozen=True, gc=False, omit_defaults=True):
    """One attempt to start a job. The system daemon carries it out as a process group."""

    location: tuple[str, ...]
    placed: float
    resid: int | None = None
    group: int | None = None
    events_seen: int = 0  # How much of its process group's timeline the job's own has taken in.
    started: float | None = None
    provider: str | None = None  # With one, `location` is empty until its lease is granted.
    granted: float | None = None
    is_overflow: bool = False
    requeued: float | None = None
    requeue_cause: RequeueCause | None = None
    project: str | None = None  # Of a requeued run: what it was charged to, or "" for nothing.
    eviction: Eviction | None = None
    is_staging_out: bool = False
    #: How long its script waited for `power` (until the agent called), `erase`, `write` and `boot`.
    deploy_s: dict[str, float] | None = None


class Submission(JobRequest, frozen=True, gc=False, omit_defaults=True, kw_only=True):
    """All that a user asked for. It is stored apart from the job's status, which changes often."""

    queue: str = "default"
    user_list: tuple[str, ...] = ()
    nodes: int
    procs: int | None = None
    command: str
    script: str | None = None  # The digest of what `command` held at submission.
    path: str | None = None
    outputdir: str
    inputfile: str | None = None
    outputpath: str | None = None
    errorpath: str | None = None
    logpath: str | None = None
    submithost: str | None = None
    notify: tuple[str, ...] = ()  # Who gets mail when it starts and ends.
    submit_key: str | None = None
    immediate: bool = False  # To run now, or not at all.
    begin: float | None = None  # It does not start before this time.
    preemptable: bool = False  # Its own wish. `Job.is_preemptable` counts its queue's too.
    keepalive_s: float | None = None  # It is deleted if nobody renews it for so long.
    array: int | None = None  # The id of its array's first job.
    array_index: int | None = None
    array_size: int | None = None
    array_limit: int | None = None
    full_array_size: int | None = None  # Of the array whose failed jobs this one's repeats.
    after: tuple[JobName, ...] = ()  # The jobs and arrays that must complete first, except
    after_any: tuple[JobName, ...] = ()  # those of them that need only end,
    after_failure: tuple[JobName, ...] = ()  # and those that must end without completing.
    #: By field: what it was before $jobid was filled in. Of `env`, only the variables that changed.
    templates: dict[str, str | tuple[str, ...] | dict[str, str]] = field(default_factory=dict)

    @property
    def after_success(self) -> tuple[JobName, ...]:
        others = {*self.after_any, *self.after_failure}
        return tuple(parent for parent in self.after if parent not in others)

    def unfilled(self, name: str) -> Any:
        """A field as it was submitted."""
        value = getattr(self, name)
        template = self.templates.get(name, value)
        return value | template if name == "env" else template


class Job(Submission, frozen=True, gc=False, omit_defaults=True, kw_only=True):
    """A submission with its status."""

    id: int
    state: JobState = JobState.QUEUED
    events: tuple[Event, ...]
    revision: int = 0  # Counts the changes that users have made to it.

    user_hold: bool = False
    admin_hold: bool = False
    hold_reasons: dict[str, str] = field(default_factory=dict)  # By hold: who has set it.
    held_s: float = 0
    unmet: tuple[JobName, ...] = ()  # Those of `after` that it still waits for.
    missing: str | None = None  # What the site lacks for it, such as its image.
    score: float = 0
    dep_frac: float | None = None  # The part of its score that jobs which depend on it inherit.

    queue_is_preemptable: bool = False  # It follows the queue only while the job has no nodes.

    runs: int = 0
    run: Run | None = None
    earlier: tuple[Run, ...] = ()
    requeues: int = 0  # The runs that failed nodes have ended.
    reruns: int = 0  # Those of them whose script had started.
    restarts: int = 0  # All earlier runs whose script had started.
    preemptions: int = 0
    unreaped: str | None = None  # The key of a requeued run that still has its nodes.
    overflowed: bool = False  # It has tried, and tries only once.

    deleted_by: str | None = None
    forced: bool = False
    outcome: Outcome | None = None
    ending: Event | None = None
    exit_status: int | None = None
    environment: str | None = None  # In history: the key under which `env` is kept, or "".

    # These are set only on the copies that replies show, and are never stored.
    at_limit: bool = False
    unmailed: bool = False  # It asks for mail, and no server is set.
    estimated_start: float | None = None

    @property
    def is_interactive(self) -> bool:
        return self.mode == "interactive"

    @property
    def is_preemptable(self) -> bool:
        return self.preemptable or self.queue_is_preemptable

    @property
    def has_inputs_kept(self) -> bool:
        """False for a job that ended before history kept scripts and environments."""
        return self.state is not JobState.DONE or self.environment is not None

    @property
    def array_name(self) -> str | None:
        return None if self.array is None else array_name(self.array)

    @property
    def deletion(self) -> str | None:
        """Why a job that has nodes was deleted, if it was."""
        reasons = (event.reason for event in self.events if event.kind is EventKind.DELETED)
        return self.deleted_by and next(reasons, f"deleted by {self.deleted_by}")

    @property
    def submitted(self) -> float:
        return self.events[0].time

    @property
    def started(self) -> float | None:
        return self.run.started if self.run else None

    @property
    def awaited_parents(self) -> int:
        return len(self.unmet)

    @property
    def held_for(self) -> str | None:
        return self.hold_reasons.get(self.state)

    @property
    def killed(self) -> float | None:
        """When its present run began to end."""
        if self.state not in ENDING:
            return None
        *_, first = takewhile(lambda event: event.state in ENDING, reversed(self.events))
        return first.time

    @property
    def is_in_grace(self) -> bool:
        """Whether it has been evicted, and may still save its work."""
        if not (self.run and self.run.eviction and self.state is JobState.KILLING):
            return False
        return self.started is not None and not (self.deleted_by or self.run.is_staging_out)

    @property
    def was_deleted_by_another(self) -> bool:
        return any(e.kind is EventKind.DELETED and e.actor != self.user for e in self.events)

    @property
    def location(self) -> tuple[str, ...]:
        return self.run.location if self.run else ()

    @property
    def provider(self) -> str | None:
        return self.run.provider if self.run else None

    @property
    def run_key(self) -> str:
        """Names this run to the system daemon, even if our ids were ever to start over."""
        return f"{self.id}.{self.runs}@{self.submitted:.6f}"

    def in_queue(self, queue: Queue | None) -> "Job":
        """The job with what it takes from its queue. One that has nodes stays as it is."""
        if self.run or queue is None or queue.preemptable == self.queue_is_preemptable:
            return self
        return replace(self, queue_is_preemptable=queue.preemptable)

    def why_not_again(self, cause: RequeueCause) -> str | None:
        """Why the job would end with its run, if it were evicted now for this cause."""
        if self.immediate:
            return "it asked to run now or not at all"
        if self.started is None:
            return None
        if self.is_interactive:
            return "an interactive job is not run again"
        if cause is RequeueCause.PREEMPTED and self.failure_policy.on_preempt is OnPreempt.END:
            return "it asked not to be run again"
        return None

    def moved(
        self,
        state: JobState,
        time: float,
        reason: str,
        kind: EventKind = EventKind.PROGRESS,
        actor: str | None = None,
        **changes: Any,
    ) -> "Job":
        """The job with one more event. Its state may stay the same."""
        if state is not self.state:
            JOB_LIFECYCLE.check(self.state, state)
        event = Event(max(time, self.events[-1].time), state.value, reason, kind, actor)
        if self.state in HELD:
            changes["held_s"] = self.held_s + event.time - self.events[-1].time
        return replace(self, state=state, events=recorded(self.events, event), **changes)

    def ended(
        self,
        state: JobState,
        time: float,
        reason: str,
        outcome: Outcome,
        deleted_by: str | None = None,
    ) -> "Job":
        kind = EventKind.DELETED if deleted_by else EventKind.PROGRESS
        job = self.moved(state, time, reason, kind, deleted_by, outcome=outcome)
        # Events are kept in order, but usage needs the true time, even if the clock was set back.
        return replace(job, ending=replace(job.events[-1], time=time))

    def summary(self) -> JobSummary:
        return JobSummary(*_summary_of(self))
