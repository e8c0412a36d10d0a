"""What the scheduler stores, and what it mirrors."""

from collections.abc import Callable, Iterator

from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.store.mirror import QUICK_PACE_S, Mirror
from cobaltlike.component.store.store import Store
from cobaltlike.component.store.tables import Table
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Code, Fault, Unavailable
from cobaltlike.model.images import ImageRecord
from cobaltlike.model.jobs import JobSummary, Queue, Usage
from cobaltlike.model.leases import Lease
from cobaltlike.model.nodes import Node
from cobaltlike.model.projects import Project
from cobaltlike.model.quotas import Charges, Quota
from cobaltlike.model.reservations import Reservation
from cobaltlike.model.roles import images_by_role
from cobaltlike.planner.costs import Costs
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.requests import RequestBuilder
from cobaltlike.scheduler.backlog import Backlog
from cobaltlike.timing.waiting import Clock, together

MIGRATIONS = (
    """
    CREATE TABLE switches (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE counters (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE ledger (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE reservations (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE own_queues (key TEXT PRIMARY KEY, record TEXT NOT NULL)
    """,
    "CREATE TABLE notices (key INTEGER PRIMARY KEY, record TEXT NOT NULL)",
)


class SchedulerState:
    """The scheduler's own tables, and its mirrors of the system daemon and the queue-manager."""

    def __init__(
        self, clock: Clock, store: Store, settings: Settings, system: Peer, queue_manager: Peer
    ) -> None:
        self.clock = clock
        self.settings = settings
        self.system = system
        self.queue_manager = queue_manager
        self.write = store.write
        self.switches: Table[str, bool] = store.table("switches", bool)
        self.counters: Table[str, int] = store.table("counters", int)
        self.reservations: Table[str, Reservation] = store.table("reservations", Reservation)
        #: The queues that were made for reservations, and go when those have.
        self.own_queues: Table[str, bool] = store.table("own_queues", bool)
        self.version = 0
        self.backlog = Backlog()
        self._machine = Machine(())
        self._watchers: list[Callable[[], None]] = []
        system_mirror, queue_mirror = self.mirrors = [
            Mirror(clock, system, self._changed, QUICK_PACE_S),
            Mirror(clock, queue_manager, self._changed),
        ]
        self.nodes = system_mirror.table("nodes", Node, self._changed)
        self.images = system_mirror.table("images", ImageRecord, self._changed)
        self.leases = system_mirror.table("leases", Lease, self._changed)
        self.queues = queue_mirror.table("queues", Queue, self._changed)
        self.jobs = queue_mirror.table("jobs", JobSummary, self._job_changed)
        self.usage = queue_mirror.table("usage", Usage, self._changed)
        self.projects = queue_mirror.table("projects", Project, self._changed)
        self.quotas = queue_mirror.table("quotas", Quota, self._changed)
        self.charges = queue_mirror.table("charges", Charges, self._changed)
        #: The queue-manager's copy of the reservations that count against quotas.
        self.user_reservations = queue_mirror.table("user_reservations", Reservation, self._changed)
        self.reservations.watch(self._changed)
        self.switches.watch(self._changed)

    @property
    def enabled(self) -> bool:
        """Whether this scheduler starts jobs."""
        return self.switches.get("enabled", True) and not self.switches.get("delegated", False)

    @property
    def synced(self) -> bool:
        return all(mirror.synced for mirror in self.mirrors)

    def watch(self, watcher: Callable[[], None]) -> None:
        self._watchers.append(watcher)

    async def catch_up(self) -> None:
        """See all that the other daemons have done so far."""
        await together(mirror.catch_up() for mirror in self.mirrors)
        if not self.synced:
            raise Unavailable("the scheduler has lost sight of another daemon")

    def next_id(self, kind: str) -> int:
        return self.counters.put(kind, self.counters.get(kind, 0) + 1)

    def skip_to(self, kind: str, number: int, force: bool = False) -> None:
        least = 1 if force else self.counters.get(kind, 0) + 1
        if not least <= number < 2**31:
            raise Fault(f"the next {kind} must be {least} or more", Code.RESERVATION)
        self.counters.put(kind, number - 1)

    def builder(self) -> RequestBuilder:
        costs = Costs(self.settings.system, self.images.values())
        locality = self.settings.scheduler.locality
        return RequestBuilder(self.machine(), costs, locality, self.clock.seconds())

    def machine(self) -> Machine:
        self._machine = self._machine.updated(self.nodes)
        return self._machine

    def images_of(self, user: str) -> Iterator[str]:
        """Those of a user's reservations and jobs that have been looked up for that user."""
        for one in self.reservations.values():
            if one.owner == user and one.image and one.disk_needed:
                yield one.image
        for job in self.jobs.values():
            if job.user == user and job.disk_needed:
                yield from images_by_role(job.image, job.roles)

    def _job_changed(self, jobid: int, old: JobSummary | None, new: JobSummary | None) -> None:
        self.backlog.note(jobid, new)
        self._changed()

    def _changed(self, *change: object) -> None:
        self.version += 1
        for watcher in self._watchers:
            watcher()
