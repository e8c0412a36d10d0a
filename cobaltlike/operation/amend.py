"""Makes old books safe to carry on from.

Anything may have happened since they were copied: a waiting job may have run, ids were given
out, and a node may hold another user's disk. Only a script that is still in the forker's spool
is known to be the one that the books mean.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock
from twisted.python.failure import Failure

from cobaltlike.component.store import Store
from cobaltlike.core.groups import SYSTEM_FAILURE, Cause, GroupState
from cobaltlike.core.jobs import WAITING, JobState
from cobaltlike.core.nodes import Node, Phase
from cobaltlike.queue_manager import books as job_books
from cobaltlike.queue_manager.books import Job, Outcome
from cobaltlike.queue_manager.waiting import settled
from cobaltlike.scheduler.books import MIGRATIONS as SCHEDULER_MIGRATIONS
from cobaltlike.system import books as node_books
from cobaltlike.system import moves
from cobaltlike.system.books import Group

T = TypeVar("T")

_UNKNOWN = "the state was restored from a backup, which does not say how this run ended"
_MAY_HAVE_RUN = "the state was restored from a backup; this job may have run since it was made"


@dataclass
class Amendments:
    next_job_id: int = 0
    held: list[int] = field(default_factory=list)
    failed: list[int] = field(default_factory=list)
    continued: list[int] = field(default_factory=list)
    tasks: set[str] = field(default_factory=set)  # Those in the spool that the books still own.


class Amender:
    """`tasks` are in the spool now, and `counters` are the last ids that the present state gave."""

    def __init__(self, tasks: Collection[str], counters: dict[str, int], skip: int, now: float):
        self._tasks = tasks
        self._counters = counters
        self._skip = skip
        self._now = now
        self._groups: dict[str | None, Group] = {}  # By key, as the backup had them.
        self._done = Amendments()

    def amend(self, folder: Path) -> Amendments:
        _change(folder / "system.db", node_books.MIGRATIONS, self._amend_system)
        _change(folder / "queue-manager.db", job_books.MIGRATIONS, self._amend_jobs)
        # Nothing to amend, but a format that is too new must be refused now.
        _change(folder / "scheduler.db", SCHEDULER_MIGRATIONS, lambda store: None)
        return self._done

    def _amend_system(self, store: Store) -> None:
        books = node_books.Books(store)
        self._advance(store, "group", 0)
        for group in list(books.groups.values()):
            self._groups[group.key] = group
            if self._goes_on(group):
                self._done.tasks.add(group.task)
                continue
            books.groups.delete(group.id)
            if group.key:
                books.reaped.put(group.key, self._ended(group))
        for node in list(books.nodes.values()):
            if not (node.claim and node.claim.group in books.groups):
                books.save(self._distrusted(node))

    def _goes_on(self, group: Group) -> bool:
        launched = group.phase in (GroupState.LAUNCHING, GroupState.RUNNING, GroupState.KILLING)
        return launched and group.task in self._tasks

    def _ended(self, group: Group) -> Group:
        if group.phase is not GroupState.TERMINATED:
            group = group.failed(self._now, _UNKNOWN)
        return replace(group, env={})

    def _distrusted(self, node: Node) -> Node:
        """Off and to be rebuilt. An admin may be at work on one that is out of service."""
        node = replace(node, claim=None, image=None, last_user=None, switching=None)
        node = moves.parked(node)
        if node.phase is Phase.QUARANTINED or (node.phase is Phase.OFF and not node.in_service):
            return node
        return replace(node, phase=Phase.RELEASING, since=self._now, reason="", turn=node.turn + 1)

    def _amend_jobs(self, store: Store) -> None:
        books = job_books.Books(store)
        self._done.next_job_id = self._advance(store, "job", job_books.FIRST_JOB_ID - 1) + 1
        for job in list(books.jobs.values()):
            if job.state in WAITING:
                books.save(self._held(books, job))
            elif job.state is not JobState.EXITING:
                books.save(self._interrupted(books, job))

    def _interrupted(self, books: job_books.Books, job: Job) -> Job:
        group = self._groups.get(job.run_key)
        if group and self._goes_on(group):
            self._done.continued.append(job.id)
            return job
        due_again = group and group.phase is GroupState.TERMINATED and group.cause is Cause.NODE
        unstarted = job.state is JobState.STARTING and not (group and group.starttime)
        if unstarted or (due_again and job.state is JobState.RUNNING):
            return self._held(books, job.moved(JobState.QUEUED, self._now, _UNKNOWN, run=None))
        if group and group.phase is GroupState.TERMINATED:
            return job  # The queue-manager will read its result.
        self._done.failed.append(job.id)
        job = job.ended(JobState.EXITING, self._now, _UNKNOWN, Outcome.FAILED)
        return replace(job, exit_status=SYSTEM_FAILURE)

    def _held(self, books: job_books.Books, job: Job) -> Job:
        if not job.user_hold:
            self._done.held.append(job.id)
        job = settled(books, replace(job, user_hold=True), self._now)
        return job.moved(job.state, self._now, _MAY_HAVE_RUN)

    def _advance(self, store: Store, name: str, start: int) -> int:
        counters = store.table("counters", int)
        last = max(counters.get(name, start) + self._skip, self._counters.get(name, 0))
        return counters.put(name, last)


class _StillClock(Clock):
    def monotonic(self) -> float:
        return self.seconds()


class _Inline:
    async def run(self, work: Callable[[], T]) -> T:
        return work()


def _change(path: Path, migrations: Sequence[str], transaction: Callable[[Store], None]) -> None:
    """One transaction, with no reactor."""
    clock, failures = _StillClock(), list[Failure]()
    with closing(Store(path, migrations, clock, _Inline())) as store:
        Deferred.fromCoroutine(store.write(lambda: transaction(store))).addErrback(failures.append)
        clock.advance(0)
    for failure in failures:
        failure.raiseException()
