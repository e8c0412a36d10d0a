"""What a job asks for, as the queue-manager and the system daemon tell each other."""

from msgspec import Struct

from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.privileges import Privilege, privileges_for
from cobaltlike.model.process_groups import GroupSummary
from cobaltlike.model.roles import NodeRole
from cobaltlike.parsing.fields import Scalar


class JobRequest(Struct, frozen=True, gc=False, omit_defaults=True, kw_only=True):
    """The fields that a job hands on to its runs. One that is added here is stored and sent too."""

    user: str
    uid: int | None = None  # The user's, when the job was submitted.
    queue: str | None = None
    name: str | None = None
    project: str | None = None
    walltime_s: float
    image: str = "default"
    digest: str | None = None  # That of a managed image.
    options: str = ""  # For the image's kernel.
    user_data: str = ""  # For cloud-init in a managed image.
    boot_methods: tuple[str, ...] = ()  # A node must have one of these, if there are any.
    disk_needed: int = 0  # The bytes of disk that its managed image needs.
    attrs: dict[str, Scalar] = {}
    where: str = ""  # An expression that each of its nodes must meet.
    alike: tuple[str, ...] = ()  # The attributes in which all of its nodes must agree.
    roles: tuple[NodeRole, ...] = ()  # With any, their counts add up to the job's.
    networks: tuple[str, ...] = ()  # The private networks that all of its nodes join.
    mode: str = "script"
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    umask: int = 0o022
    #: Each is SOURCE or SOURCE > TARGET, and a relative path on the head starts from `cwd`.
    put: tuple[str, ...] = ()
    get: tuple[str, ...] = ()
    has_working_folder: bool = False  # Its client makes one on each node, and may leave it behind.

    @property
    def failure_policy(self) -> FailurePolicy:
        return FailurePolicy.of(self.attrs)

    @property
    def privileges(self) -> tuple[Privilege, ...]:
        return privileges_for(self.options, bool(self.user_data))

    @property
    def has_inputs(self) -> bool:
        return bool(self.put)

    @property
    def has_outputs(self) -> bool:
        return bool(self.get)


class RunRequest(JobRequest, frozen=True, gc=False, omit_defaults=True, kw_only=True):
    """What the system daemon needs in order to run a script once, as a process group."""

    key: str | None = None  # Makes the request repeatable, even after its group is reaped.
    jobid: int | None = None
    runid: int | None = None
    restarts: int = 0  # The job's earlier runs whose script had started.
    preempt_grace_s: float | None = None  # Only if it may be pre-empted.
    array_submitted: float | None = None  # For a job of an array.
    resid: int | None = None
    location: tuple[str, ...] = ()
    provider: str | None = None  # With one, `location` is empty until a lease is granted.
    nodecount: int | None = None  # How many hosts to lease.
    size: int | None = None  # The number of processes.
    executable: str
    script: bytes | None = None  # What `executable` held when the job was submitted.
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    log: str | None = None


class RunReply(Struct, frozen=True, gc=False, omit_defaults=True):
    """The answer to a RunRequest. Exactly one of its fields is set."""

    group: GroupSummary | None = None
    missing: str | None = None  # What the site lacks for this run, such as its image.
    taken: str | None = None  # Why it cannot have the nodes that it names.


class ResourceRequest(Struct, frozen=True, gc=False, omit_defaults=True):
    """The part of a job that decides whether it could ever run at this site."""

    nodes: int
    walltime_s: float
    user: str = ""
    image: str | None = None
    is_pinned: bool = False  # The image was looked up for this job before, and stays the same.
    options: str = ""
    attrs: dict[str, Scalar] = {}
    where: str = ""
    where_is_accepted: bool = False  # It and the roles' have passed before, and are no slips.
    alike: tuple[str, ...] = ()
    roles: tuple[NodeRole, ...] = ()
    roles_are_pinned: bool = False  # As `is_pinned`, for the images of its roles.
    networks: tuple[str, ...] = ()
    begin: float | None = None
    queue: str = "default"
    provider: str | None = None  # That of its queue.
    stages_files: bool = False
    has_user_data: bool = False
    queue_overflows: bool = False  # Whether that queue tries the rack before its provider.

    @property
    def privileges(self) -> tuple[Privilege, ...]:
        return privileges_for(self.options, self.has_user_data)

    @property
    def rack_fields(self) -> list[str]:
        """The names of the fields that it has set, and that only our own nodes can meet."""
        return [name for name in ("where", "alike", "roles", "networks") if getattr(self, name)]

    @property
    def is_leased(self) -> bool:
        return self.provider is not None and not self.queue_overflows

    @property
    def needs_provider(self) -> bool:
        """Whether it is leased, or may overflow. Raises Fault for a bad failure policy."""
        if self.provider is None or self.is_leased:
            return self.is_leased
        return FailurePolicy.of(self.attrs).overflow and not self.rack_fields


class PinnedImage(Struct, frozen=True, gc=False, omit_defaults=True):
    """The fields of a job that follow from the image that it names."""

    image: str
    digest: str | None = None
    boot_methods: tuple[str, ...] = ()
    disk_needed: int = 0

    @classmethod
    def of(cls, owner: JobRequest | NodeRole) -> "PinnedImage":
        """That of a job, or of a role that names one."""
        return cls(str(owner.image), owner.digest, owner.boot_methods, owner.disk_needed)


class EntryImageFacts(Struct, frozen=True, gc=False, omit_defaults=True):
    """What the system daemon publishes of an entry image."""

    suits_all_loaders: bool = False


class CheckedRequest(Struct, frozen=True, gc=False, omit_defaults=True):
    """The answer to a ResourceRequest that could run."""

    nodes: int  # How many it counts as.
    image: PinnedImage | None = None  # None for a job on leased hosts.
    roles: tuple[NodeRole, ...] = ()  # With their images pinned.
