"""What the queue-manager stores."""

from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cobaltlike.component.store import Store
from cobaltlike.component.tables import Archive, Table
from cobaltlike.core.fields import Scalar
from cobaltlike.core.jobs import HELD, JOB_LIFECYCLE, WAITING, JobState, JobSummary, Queue, Usage
from cobaltlike.core.lifecycle import Event, recorded

FIRST_JOB_ID = 1000

MIGRATIONS = (
    """
    CREATE TABLE counters (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE ledger (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE mail (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE queues (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE usage (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE jobs (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE submit_keys (key TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE history (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE INDEX history_by_end ON history (json_extract(record, '$.ending.time'));
    CREATE INDEX history_by_user ON history (json_extract(record, '$.user'))
    """,
)


class Outcome(StrEnum):
    COMPLETED = "completed"  # The script ended by itself, with status 0.
    FAILED = "failed"
    TIMEOUT = "timeout"
    DELETED = "deleted"
    DECLINED = "declined"  # It asked to run now or not at all.


class Run(Struct, frozen=True, gc=False, omit_defaults=True):
    """One attempt to start a job."""

    location: tuple[str, ...]
    resid: int | None = None
    group: int | None = None
    events_seen: int = 0  # How much of its process group's timeline the job's own has taken in.
    started: float | None = None


class Job(Struct, frozen=True, gc=False, omit_defaults=True, kw_only=True):
    id: int
    user: str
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
    held_s: float = 0
    user_hold: bool = False
    admin_hold: bool = False
    after: tuple[int, ...] = ()  # The jobs that must complete first,
    unmet: tuple[int, ...] = ()  # and those of them that have not.
    score: float = 0
    state: JobState = JobState.QUEUED
    events: tuple[Event, ...]
    runs: int = 0
    run: Run | None = None
    requeues: int = 0  # Runs that sick nodes ended,
    reruns: int = 0  # and those of them whose script had started.
    unreaped: str | None = None  # The key of such a run, while its process group holds its nodes.
    deleted_by: str | None = None
    forced: bool = False
    outcome: Outcome | None = None
    ending: Event | None = None
    exit_status: int | None = None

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
    def run_key(self) -> str:
        """Names this run to the system daemon, even if our ids were ever to start over."""
        return f"{self.id}.{self.runs}@{self.submitted:.6f}"

    def moved(self, state: JobState, time: float, reason: str, **changes: Any) -> "Job":
        """The job with one more event. Its state may stay the same."""
        if state is not self.state:
            JOB_LIFECYCLE.check(self.state, state)
        event = Event(max(time, self.events[-1].time), state.value, reason)
        if self.state in HELD:
            changes["held_s"] = self.held_s + event.time - self.events[-1].time
        return replace(self, state=state, events=recorded(self.events, event), **changes)

    def ended(self, state: JobState, time: float, reason: str, outcome: Outcome) -> "Job":
        job = self.moved(state, time, reason, outcome=outcome)
        return replace(job, ending=job.events[-1])

    def summary(self) -> JobSummary:
        return JobSummary(*(getattr(self, name) for name in JobSummary.__struct_fields__))


class Books:
    def __init__(self, store: Store) -> None:
        self.write = store.write
        self.browse = store.browse
        self.queues: Table[str, Queue] = store.table("queues", Queue)
        self.jobs: Table[int, Job] = store.table("jobs", Job)
        self.history: Archive[int, Job] = store.archive("history", Job)
        self.submit_keys: Archive[str, int] = store.archive("submit_keys", int)
        self.usage: Table[str, Usage] = store.table("usage", Usage)
        self._counters: Table[str, int] = store.table("counters", int)
        self.jobs_in = self.jobs.index(lambda job: [job.state])
        self.with_leftovers = self.jobs.index(lambda job: [True] if job.unreaped else [])
        self.impatient = self.jobs.index(lambda job: [job.state in WAITING] * job.immediate)
        self.jobs_of = self.jobs.index(lambda job: [(job.queue, job.user)])
        self.waiting_for = self.jobs.index(lambda job: job.unmet)

    def next_job_id(self) -> int:
        return self._counters.put("job", self.likely_next_job_id())

    def likely_next_job_id(self) -> int:
        return self._counters.get("job", FIRST_JOB_ID - 1) + 1

    def save(self, job: Job) -> Job:
        return self.jobs.put(job.id, job)

    def find(self, jobid: int) -> Job | None:
        """A job, be it in the queue or in history."""
        return self.jobs.get(jobid) or self.history.get(jobid)
