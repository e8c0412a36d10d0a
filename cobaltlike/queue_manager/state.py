"""What the queue-manager stores."""

import hashlib
from collections.abc import Hashable
from enum import StrEnum
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cobaltlike.component.store.store import Store
from cobaltlike.component.store.tables import Archive, Table
from cobaltlike.faults import Code, Fault
from cobaltlike.model.arrays import JobName, array_name
from cobaltlike.model.jobs import (
    ACTIVE,
    HELD,
    JOB_LIFECYCLE,
    WAITING,
    JobState,
    JobSummary,
    Queue,
    Usage,
)
from cobaltlike.model.lifecycle import Event, EventKind, recorded
from cobaltlike.parsing.fields import Scalar

FIRST_JOB_ID = 1000
MAX_EARLIER_RUNS = 100
MAX_CHOSEN_JOB_ID = 900_000_000  # Leaves room below the nine digits that the commands take.


_summary_of = attrgetter(*JobSummary.__struct_fields__)


class Outcome(StrEnum):
    COMPLETED = "completed"  # The script ended by itself, with status 0.
    FAILED = "failed"
    TIMEOUT = "timeout"
    DELETED = "deleted"
    DECLINED = "declined"  # It asked to run now or not at all.


class Run(Struct, frozen=True, gc=False, omit_defaults=True):
    """One attempt to start a job."""

    location: tuple[str, ...]
    placed: float
    resid: int | None = None
    group: int | None = None
    events_seen: int = 0  # How much of its process group's timeline the job's own has taken in.
    started: float | None = None
    provider: str | None = None  # With one, `location` is empty until its lease is granted,
    granted: float | None = None  # which is at this time.
    is_overflow: bool = False
    requeued: float | None = None  # When it was cut short.


class Job(Struct, frozen=True, gc=False, omit_defaults=True, kw_only=True):
    id: int
    user: str
    uid: int | None = None  # The user's, when the job was submitted.
    user_list: tuple[str, ...] = ()
    queue: str = "default"
    name: str | None = None
    project: str | None = None
    nodes: int
    procs: int | None = None
    walltime_s: float
    image: str = "default"
    options: str = ""
    attrs: dict[str, Scalar] = {}
    mode: str = "script"
    command: str
    script: str | None = None  # The digest of what `command` held at submission.
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    path: str | None = None
    umask: int = 0o022
    cwd: str | None = None
    outputdir: str
    inputfile: str | None = None
    outputpath: str | None = None
    errorpath: str | None = None
    logpath: str | None = None
    submithost: str | None = None
    notify: tuple[str, ...] = ()  # Who gets mail when it starts and ends.
    submit_key: str | None = None
    immediate: bool = False  # To run now, or not at all.
    keepalive_s: float | None = None  # It is deleted if nobody renews it for so long.
    array: int | None = None  # The id of its array's first job.
    array_index: int | None = None
    array_size: int | None = None
    array_limit: int | None = None
    held_s: float = 0
    user_hold: bool = False
    admin_hold: bool = False
    after: tuple[JobName, ...] = ()  # The jobs and arrays that must complete first,
    unmet: tuple[JobName, ...] = ()  # and those of them that have not.
    missing: str | None = None  # What the site lacks for it, such as its image.
    score: float = 0
    dep_frac: float | None = None  # The part of its score that jobs which depend on it inherit.
    state: JobState = JobState.QUEUED
    events: tuple[Event, ...]
    revision: int = 0
    runs: int = 0
    run: Run | None = None
    earlier: tuple[Run, ...] = ()
    requeues: int = 0  # Runs that sick nodes ended,
    reruns: int = 0  # and those of them whose script had started.
    unreaped: str | None = None  # The key of such a run, while its process group holds its nodes.
    overflowed: bool = False  # It has tried, and tries only once.
    deleted_by: str | None = None
    forced: bool = False
    outcome: Outcome | None = None
    ending: Event | None = None
    exit_status: int | None = None
    # These are set only on the copies that replies show, and are never stored.
    at_limit: bool = False
    unmailed: bool = False  # It asks for mail, and no server is set.
    estimated_start: float | None = None

    @property
    def is_interactive(self) -> bool:
        return self.mode == "interactive"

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
    def location(self) -> tuple[str, ...]:
        return self.run.location if self.run else ()

    @property
    def provider(self) -> str | None:
        return self.run.provider if self.run else None

    @property
    def run_key(self) -> str:
        """Names this run to the system daemon, even if our ids were ever to start over."""
        return f"{self.id}.{self.runs}@{self.submitted:.6f}"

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
        if self.run and changes.get("run", self.run) is None:
            earlier = (*self.earlier, replace(self.run, requeued=event.time))
            changes["earlier"] = earlier[-MAX_EARLIER_RUNS:]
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


class QueueManagerState:
    def __init__(self, store: Store) -> None:
        self.write = store.write
        self.browse = store.browse
        self.queues: Table[str, Queue] = store.table("queues", Queue)
        self.jobs: Table[int, Job] = store.table("jobs", Job)
        self.history: Archive[int, Job] = store.archive("history", Job)
        self.submit_keys: Archive[str, int] = store.archive("submit_keys", int)
        #: By name: how the first of its jobs to fail did so, or nothing.
        self.arrays: Archive[str, str] = store.archive("arrays", str)
        #: By digest, so that the jobs of an array share one.
        self.scripts: Archive[str, bytes] = store.archive("scripts", bytes)
        self.usage: Table[str, Usage] = store.table("usage", Usage)
        self.counters: Table[str, int] = store.table("counters", int)
        self.jobs_in = self.jobs.index(lambda job: [job.state])
        self.with_leftovers = self.jobs.index(lambda job: [True], needs="unreaped")
        self.impatient = self.jobs.index(lambda job: [job.state in WAITING], needs="immediate")
        self.jobs_of = self.jobs.index(lambda job: [(job.queue, job.user)])
        self.waiting_for = self.jobs.index(lambda job: job.unmet, reads="unmet", needs="unmet")
        self.blocked = self.jobs.index(lambda job: [True], needs="missing")
        self.with_script = self.jobs.index(lambda job: [job.script], needs="script")
        self.members = self.jobs.index(lambda job: [job.array_name], needs="array")
        self.kept_alive = self.jobs.index(lambda job: [True], needs="keepalive_s")
        self.active_in = self.jobs.index(_counted_under, needs="runs")

    def take_job_ids(self, count: int) -> int:
        """The first of so many in a row."""
        first = self.likely_next_job_id()
        self.counters.put("job", first + count - 1)
        return first

    def skip_to_job_id(self, jobid: int) -> None:
        if not (least := self.likely_next_job_id()) <= jobid <= MAX_CHOSEN_JOB_ID:
            choice = f"from {least} to {MAX_CHOSEN_JOB_ID}"
            raise Fault(f"ids are never reused, so the next one must be {choice}", Code.JOB)
        self.counters.put("job", jobid - 1)

    def likely_next_job_id(self) -> int:
        return self.counters.get("job", FIRST_JOB_ID - 1) + 1

    def save(self, job: Job) -> Job:
        return self.jobs.put(job.id, job)

    def keep_script(self, contents: bytes) -> str:
        """Its digest. It is stored for as long as a job in the queue names that."""
        digest = hashlib.sha256(contents).hexdigest()
        if not self.with_script.count(digest):
            self.scripts.put(digest, contents)
        return digest

    def remove(self, job: Job) -> None:
        """Move a job that is done to history."""
        self.jobs.delete(job.id)
        self.history.put(job.id, replace(job, env={}, script=None))
        if job.script and not self.with_script.count(job.script):
            self.scripts.delete(job.script)

    def find(self, jobid: int) -> Job | None:
        """A job, be it in the queue or in history."""
        return self.jobs.get(jobid) or self.history.get(jobid)


def _counted_under(job: Job) -> list[Hashable]:
    return [job.queue, (job.queue, job.user), job.array] if job.state in ACTIVE else []
