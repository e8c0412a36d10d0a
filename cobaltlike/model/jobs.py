"""Jobs and queues, as the queue-manager publishes them."""

from enum import StrEnum

from msgspec import Struct

from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.lifecycle import Lifecycle
from cobaltlike.model.privileges import Privilege
from cobaltlike.model.roles import NodeRole
from cobaltlike.parsing.fields import Scalar


class JobState(StrEnum):
    """How far a job has got, in Cobalt's words."""

    QUEUED = "queued"  # May start.
    USER_HOLD = "user_hold"
    ADMIN_HOLD = "admin_hold"
    DEP_HOLD = "dep_hold"  # A job that it depends on has not ended yet.
    DEP_FAIL = "dep_fail"  # A job that it depends on failed, or is unknown.
    STARTING = "starting"  # Has nodes, which are being built.
    RUNNING = "running"
    KILLING = "killing"  # Its process group is being ended. It may then be requeued.
    EXITING = "exiting"  # Its result is stored; its nodes are being given back.
    DONE = "done"  # In history.


WAITING = frozenset(
    {JobState.QUEUED, JobState.USER_HOLD, JobState.ADMIN_HOLD, JobState.DEP_HOLD, JobState.DEP_FAIL}
)
HELD = WAITING - {JobState.QUEUED}
ACTIVE = frozenset({JobState.STARTING, JobState.RUNNING, JobState.KILLING, JobState.EXITING})
ENDING = frozenset({JobState.KILLING, JobState.EXITING})

JOB_LIFECYCLE = Lifecycle(
    {
        **{state: {*WAITING, JobState.DONE} for state in WAITING},
        JobState.QUEUED: {*WAITING, JobState.STARTING, JobState.DONE},
        JobState.STARTING: {JobState.QUEUED, JobState.RUNNING, JobState.KILLING, JobState.EXITING},
        JobState.RUNNING: {JobState.QUEUED, JobState.KILLING, JobState.EXITING},
        JobState.KILLING: {JobState.QUEUED, JobState.EXITING},
        JobState.EXITING: {JobState.DONE},
        JobState.DONE: set(),
    }
)


class JobSummary(Struct, frozen=True, gc=False, omit_defaults=True):
    """What the change feed tells of a job: enough to plan and to show, and nothing private."""

    id: int
    user: str
    queue: str
    state: JobState
    nodes: int
    walltime_s: float
    submitted: float
    image: str = "default"
    name: str | None = None
    attrs: dict[str, Scalar] = {}
    score: float = 0
    location: tuple[str, ...] = ()
    started: float | None = None
    project: str | None = None
    held_s: float = 0  # How long it has been on hold.
    immediate: bool = False
    array: int | None = None  # The id of its array's first job.
    array_limit: int | None = None
    provider: str | None = None  # Where its present run's hosts come from, if not the rack.
    overflowed: bool = False
    revision: int = 0  # Counts the changes that users have made to it.
    boot_methods: tuple[str, ...] = ()
    disk_needed: int = 0
    has_inputs: bool = False  # Files that the head copies to its nodes,
    has_outputs: bool = False  # and from them.
    where: str = ""
    alike: tuple[str, ...] = ()
    roles: tuple[NodeRole, ...] = ()
    networks: tuple[str, ...] = ()
    privileges: tuple[Privilege, ...] = ()  # Its nodes' pools must not withhold these.
    begin: float | None = None  # It does not start before this time.
    preemptable: bool = False  # By its own wish or its queue's. It is fixed for a run.
    runs: int = 0  # How often it has been given nodes, so the number of its present run.
    has_working_folder: bool = False
    awaited_parents: int = 0  # The jobs and arrays that it depends on, and still waits for.
    killed: float | None = None  # When its present run was told to end: while KILLING or EXITING.

    @property
    def waiting_since(self) -> float:
        return max(self.submitted + self.held_s, self.begin or 0)

    @property
    def needs_own_nodes(self) -> bool:
        """Whether it asks for something that no lease can give."""
        return bool(self.where or self.alike or self.roles or self.networks)


class Placement(Struct, frozen=True, gc=False):
    """The scheduler's choice of nodes for a job. It is void if the job has changed since."""

    job: JobSummary
    nodes: tuple[str, ...]  # Role by role.
    resid: int | None = None  # The reservation that it runs in.


class PastRun(Struct, frozen=True, gc=False, array_like=True):
    """How long an ended job asked for, and how long it ran."""

    ran_s: float
    walltime_s: float
    nodes: int


class Usage(Struct, frozen=True, gc=False, omit_defaults=True):
    """What the ended jobs of a user, of a project or of everyone add up to, as of `at`."""

    at: float = 0
    node_s: float = 0
    runs: tuple[PastRun, ...] = ()
    longest_run_s: float = 0
    longest_wait_s: float = 0


class QueueState(StrEnum):
    """Whether a queue takes new jobs, and whether it starts them."""

    STOPPED = "stopped"  # Takes jobs, starts none.
    RUNNING = "running"
    DRAINING = "draining"  # Starts the jobs it has, takes no more.
    DEAD = "dead"  # Does neither.


class Queue(Struct, frozen=True, gc=False, omit_defaults=True):
    """A queue, with its limits and the provider that it may lease from."""

    name: str
    state: QueueState = QueueState.STOPPED
    priority: int = 0
    users: tuple[str, ...] | None = None
    mintime_s: float | None = None
    maxtime_s: float | None = None
    maxqueued: int | None = None
    maxrunning: int | None = None
    groups: tuple[str, ...] | None = None
    maxuserjobs: int | None = None
    maxnodehours: float | None = None
    maxusernodes: int | None = None
    maxtotaljobs: int | None = None
    totalnodes: int | None = None
    cron: str | None = None
    policy: str = "default"
    adminemail: tuple[str, ...] | None = None
    image: str | None = None  # For its jobs that name none.
    provider: str | None = None
    maxleased: int | None = None
    overflow_s: float | None = None  # With this, its jobs run on the rack if they can.
    preemptable: bool = False  # All of its jobs are.

    @property
    def only_leases(self) -> bool:
        return self.provider is not None and self.overflow_s is None

    def leases_from(self, job: JobSummary) -> float | None:
        """The time from which a job of this queue may have a lease, if it ever may."""
        if job.needs_own_nodes:
            return None
        if self.overflow_s is None:
            # Not its submission: the clock may be set back.
            return (job.begin or 0) if self.provider else None
        may_overflow = not job.overflowed and FailurePolicy.of(job.attrs).overflow
        return job.waiting_since + self.overflow_s if may_overflow else None

    @property
    def takes_jobs(self) -> bool:
        return self.state in (QueueState.STOPPED, QueueState.RUNNING)

    @property
    def starts_jobs(self) -> bool:
        return self.state in (QueueState.RUNNING, QueueState.DRAINING)
