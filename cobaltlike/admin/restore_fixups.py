"""Makes an old database safe to carry on from.

Anything may have happened since they were copied: a waiting job may have run, ids were given
out, and a node may hold another user's disk. Only a script that is still in the forker's spool
is known to be the one that the backup means. What admins have decided since is taken from the state
that is replaced. Where that cannot be read, nothing is scheduled until an admin says so.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock
from twisted.python.failure import Failure

from cobaltlike.admin import databases
from cobaltlike.admin.replaced_state import REWOUND_TO, ReplacedState, in_ms
from cobaltlike.admin.restore_nodes import NodeFixups, fix_nodes
from cobaltlike.component.store.store import Store
from cobaltlike.component.store.tables import Table
from cobaltlike.config.settings import SystemSettings
from cobaltlike.locator import state as token_state
from cobaltlike.model.jobs import WAITING, JobState, QueueState
from cobaltlike.model.process_groups import SYSTEM_FAILURE, Cause, GroupState
from cobaltlike.model.reservations import Reservation
from cobaltlike.queue_manager.execution.requeue import requeued
from cobaltlike.queue_manager.jobs.dependencies import settled
from cobaltlike.queue_manager.jobs.job import Job, Outcome, RequeueCause
from cobaltlike.queue_manager.migrations import MIGRATIONS as JOB_MIGRATIONS
from cobaltlike.queue_manager.state import FIRST_JOB_ID, QueueManagerState
from cobaltlike.scheduler.state import MIGRATIONS as SCHEDULER_MIGRATIONS
from cobaltlike.system.migrations import MIGRATIONS as SYSTEM_MIGRATIONS
from cobaltlike.system.state import ProcessGroup, SystemState

T = TypeVar("T")

_UNKNOWN = "the state was restored from a backup, which does not say how this run ended"
_MAY_HAVE_RUN = "the state was restored from a backup; this job may have run since it was made"


@dataclass
class Fixups:
    """What a restore has changed in the backup's state, for the admin to read."""

    next_job_id: int = 0
    held: list[int] = field(default_factory=list)
    failed: list[int] = field(default_factory=list)
    continued: list[int] = field(default_factory=list)
    tasks: set[str] = field(
        default_factory=set
    )  # Those in the spool that the restored state still owns.
    nodes: NodeFixups = field(default_factory=NodeFixups)
    is_scheduling: bool = True
    tokens_left_out: int = 0


@dataclass
class RestoreFixer:
    """Brings a backup's databases in line with what may have happened since."""

    replaced: ReplacedState
    tasks: Collection[str]  # Those in the spool now.
    settings: SystemSettings
    taken: float  # When the backup was made.
    now: float
    skip_ids: int
    trust_tokens: bool

    def __post_init__(self) -> None:
        self._groups: dict[str | None, ProcessGroup] = {}  # By key, as the backup had them.
        self._done = Fixups()

    def fix(self, folder: Path) -> Fixups:
        change(folder / "system.db", SYSTEM_MIGRATIONS, self._fix_system)
        change(folder / "queue-manager.db", JOB_MIGRATIONS, self._fix_jobs)
        change(folder / "scheduler.db", SCHEDULER_MIGRATIONS, self._fix_schedule)
        if (folder / databases.TOKENS).exists():
            change(folder / databases.TOKENS, token_state.MIGRATIONS, self._fix_tokens)
        return self._done

    def _fix_system(self, store: Store) -> None:
        db = SystemState(store)
        self._advance(store, "group", 0)
        for group in list(db.groups.values()):
            self._groups[group.key] = group
            if self._goes_on(group):
                self._done.tasks.add(group.task)
                continue
            db.groups.delete(group.id)
            if group.key:
                db.reaped.put(group.key, self._ended(group))
        self._done.nodes = fix_nodes(db, self.replaced, self.settings, self.now)
        rewound_to = self.replaced.counters.get(REWOUND_TO, 0)
        if self.replaced.nodes is None:
            rewound_to = in_ms(self.taken)
        store.table("counters", int).put(REWOUND_TO, rewound_to)

    def _fix_schedule(self, store: Store) -> None:
        switches = store.table("switches", bool)
        if latest := self.replaced.schedule:
            _fill(store.table("reservations", Reservation), latest.reservations)
            _fill(store.table("counters", int), latest.counters)
            switches.put("enabled", latest.switches.get("enabled", True))
            own_queues = store.table("own_queues", bool)  # The scheduler retires those left over.
            for name in latest.own_queues:
                own_queues.put(name, True)
        else:
            store.table("counters", int).put(REWOUND_TO, in_ms(self.taken))
        if self.replaced.gaps:
            switches.put("enabled", False)
        self._done.is_scheduling = switches["enabled"]

    def _fix_tokens(self, store: Store) -> None:
        """A valid token that only the backup has may have been revoked since."""
        tokens = dict(self.replaced.tokens)
        for digest, token in store.table("tokens", token_state.Token).items():
            if token.revoked:
                tokens[digest] = token
            elif self.trust_tokens or token.expires <= self.now:
                tokens.setdefault(digest, token)
            elif digest not in tokens:
                self._done.tokens_left_out += 1
        _fill(store.table("tokens", token_state.Token), tokens)

    def _goes_on(self, group: ProcessGroup) -> bool:
        launched = group.phase not in (GroupState.BUILDING, GroupState.TERMINATED)
        return launched and group.task in self.tasks

    def _ended(self, group: ProcessGroup) -> ProcessGroup:
        if group.phase is not GroupState.TERMINATED:
            group = group.failed(self.now, _UNKNOWN)
        return replace(group, env={}, script=None)

    def _fix_jobs(self, store: Store) -> None:
        db = QueueManagerState(store)
        self._done.next_job_id = self._advance(store, "job", FIRST_JOB_ID - 1) + 1
        for name, latest in self.replaced.queues.items():
            if name in db.queues and latest.state is not QueueState.RUNNING:
                db.queues.put(name, replace(db.queues[name], state=latest.state))
        sharing = self.replaced.sharing
        db.counters.put(REWOUND_TO, sharing.rewound_to if sharing else in_ms(self.taken))
        for name, records in sharing.tables.items() if sharing else ():
            _fill(getattr(db, name), records)
        for job in list(db.jobs.values()):
            if job.state in WAITING:
                db.save(self._held(db, job))
            elif job.state is not JobState.EXITING:
                db.save(self._interrupted(db, job))

    def _interrupted(self, db: QueueManagerState, job: Job) -> Job:
        group = self._groups.get(job.run_key)
        if group and self._goes_on(group):
            self._done.continued.append(job.id)
            return job
        due_again = group and group.phase is GroupState.TERMINATED and group.cause is Cause.NODE
        unstarted = job.state is JobState.STARTING and not (group and group.starttime)
        if unstarted or (due_again and job.state is JobState.RUNNING):
            return self._held(db, requeued(job, RequeueCause.RESTORE, self.now, _UNKNOWN))
        if group and group.phase is GroupState.TERMINATED:
            return job  # The queue-manager will read its result.
        self._done.failed.append(job.id)
        job = job.ended(JobState.EXITING, self.now, _UNKNOWN, Outcome.FAILED)
        return replace(job, exit_status=SYSTEM_FAILURE)

    def _held(self, db: QueueManagerState, job: Job) -> Job:
        if not job.user_hold:
            self._done.held.append(job.id)
        job = settled(db, replace(job, user_hold=True), self.now, was=job)
        reasons = job.hold_reasons | {"user_hold": _MAY_HAVE_RUN}
        return job.moved(job.state, self.now, _MAY_HAVE_RUN, hold_reasons=reasons)

    def _advance(self, store: Store, name: str, start: int) -> int:
        counters = store.table("counters", int)
        last = max(counters.get(name, start) + self.skip_ids, self.replaced.counters.get(name, 0))
        return counters.put(name, last)


def _fill(table: Table[str, T], records: Mapping[str, T]) -> None:
    """Make a table hold exactly these records."""
    for key in table.keys() - records.keys():
        table.delete(key)
    for key, record in records.items():
        table.put(key, record)


class _StillClock(Clock):
    def monotonic(self) -> float:
        return self.seconds()


class _Inline:
    async def run(self, work: Callable[[], T]) -> T:
        return work()


def change(path: Path, migrations: Sequence[str], transaction: Callable[[Store], None]) -> None:
    """One transaction, with no reactor."""
    clock, failures = _StillClock(), list[Failure]()
    with closing(Store(path, migrations, clock, _Inline())) as store:
        Deferred.fromCoroutine(store.write(lambda: transaction(store))).addErrback(failures.append)
        clock.advance(0)
    for failure in failures:
        failure.raiseException()
