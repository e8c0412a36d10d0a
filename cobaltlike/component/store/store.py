"""Transactions over tables in memory, made durable in shared commits.

    jobs = store.table("jobs", Job)
    job = await store.write(lambda: jobs.put(1000, Job(...)))

A transaction is a plain function. Those that are waiting run one after another, each seeing the
changes of the last. Their changes are then taken back out of memory while a thread commits them,
and put in again only when that has worked. So nobody ever reads what is not yet on disk.
What a table's triggers add to a transaction stands or falls with it.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from twisted.internet.defer import Deferred, DeferredLock
from twisted.python.failure import Failure

from cobaltlike.component.log import log, log_bug
from cobaltlike.component.store.database import Database, Row
from cobaltlike.component.store.integrity import Damaged, is_damage, opening
from cobaltlike.component.store.tables import Archive, Move, SplitTable, Storable, Table
from cobaltlike.component.threads import ThreadWorker, Worker
from cobaltlike.faults import Unavailable
from cobaltlike.timing.waiting import Clock

T = TypeVar("T")

#: A commit is encoded and written in parts of about this size, so that it needs little memory.
_PART_BYTES = 2**20


class _Change(NamedTuple):
    table: Storable
    key: Any
    old: Any
    new: Any
    moves: list[Move]

    def apply(self) -> None:
        self.table.swap(self.key, self.new)
        for index, before, after in self.moves:
            index.move(self.key, before, after)

    def revert(self) -> None:
        self.table.swap(self.key, self.old)
        for index, before, after in self.moves:
            index.move(self.key, after, before)


class Store:
    """A daemon's tables and archives, and the transactions that change them."""

    def __init__(self, path: Path, migrations: Sequence[str], clock: Clock, worker: Worker) -> None:
        self.path = path
        #: Called when damage comes to light while the file is in use.
        self.on_damage: Callable[[Damaged], object] = lambda damage: None
        self._clock = clock
        self._worker = worker
        self._browser = self.another_worker()
        self._browsing = DeferredLock()
        self._waiting: list[tuple[Callable[[], Any], Deferred[Any]]] = []
        self._journal: list[_Change] | None = None
        self._flushing = False
        with opening(self.path):
            self._database = Database(path, migrations)

    def table(self, name: str, kind: type[T]) -> Table[Any, T]:
        with opening(self.path):
            self._database.allow_changes(name)
            return Table(name, kind, self._database, self._record)

    def split_table(
        self, name: str, kind: type[T], fixed_name: str, fixed: Collection[str]
    ) -> Table[Any, T]:
        """A table whose `fixed` fields are stored apart, so that most changes leave them be."""
        with opening(self.path):
            self._database.allow_changes(name)
            self._database.allow_changes(fixed_name)
            return SplitTable((name, fixed_name), kind, fixed, self._database, self._record)

    def archive(self, name: str, kind: type[T]) -> Archive[Any, T]:
        with opening(self.path):
            self._database.allow_changes(name)
        return Archive(name, kind, self._database, self._record, self.reading)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around whatever reads or decodes an archive's records."""
        try:
            yield
        except Exception as error:
            raise self._judge(error) from None

    async def write(self, transaction: Callable[[], T]) -> T:
        """Run a transaction and commit it. If it raises, or the disk fails, nothing changes."""
        done: Deferred[T] = Deferred()
        self._waiting.append((transaction, done))
        if not self._flushing:
            self._flushing = True
            self._clock.callLater(0, lambda: Deferred.fromCoroutine(self._flush()))
        return await done

    async def browse(self, sql: str, *parameters: Any) -> list[Any]:
        """Query the archives, off the reactor and beside the commits."""
        # In turns, so that the reactor never gets many readers' rows to work through at once.
        async with self._browsing:
            with self.reading():
                return await self._browser.run(partial(self._database.browse, sql, parameters))

    def another_worker(self) -> Worker:
        """For slow work that no commit may wait for. A store without a thread gives none."""
        return ThreadWorker(self._clock) if isinstance(self._worker, ThreadWorker) else self._worker

    def close(self) -> None:
        self._database.close()

    def _record(self, table: Storable, key: Any, record: Any, moves: list[Move]) -> None:
        if self._journal is None:
            raise RuntimeError(f"{table.name} was changed outside a transaction")
        self._journal.append(_Change(table, key, table.swap(key, record), record, moves))
        for index, before, after in moves:
            index.move(key, before, after)

    async def _flush(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            changes: list[_Change] = []
            self._journal = changes
            outcomes = [_attempt(transaction, changes) for transaction, _ in batch]
            self._journal = None
            _undo(changes)
            try:
                await self._commit(changes)
            except Exception as error:
                self._judge(error)
                log.error("cannot write to {path}: {error}", path=self.path, error=error)
                refusal = f"cannot write to {self.path} ({error}), so nothing was changed"
                outcomes = [Failure(Unavailable(refusal)) for _ in batch]
            else:
                _publish(changes)
            for (_, done), outcome in zip(batch, outcomes, strict=True):
                (done.errback if isinstance(outcome, Failure) else done.callback)(outcome)
        self._flushing = False

    async def _commit(self, changes: Sequence[_Change]) -> None:
        latest = {
            (name, change.key): record
            for change in changes
            for name, record in change.table.rows(change.old, change.new)
        }
        if not latest:
            return
        parts = _parts(latest)
        first, is_all = next(parts)
        if is_all:
            await self._worker.run(partial(self._database.commit, first))
        else:  # The thread encodes the rest, which is safe since records never change.
            texts = chain([first], (text for text, _ in parts))
            await self._worker.run(partial(self._database.commit_parts, texts))

    def _judge(self, error: Exception) -> Exception:
        if not is_damage(error):
            return error
        self.on_damage(damage := Damaged(self.path, error))
        return damage


def _parts(records: dict[tuple[str, Any], Any]) -> Iterator[tuple[str, bool]]:
    """JSON lists of the Rows for records by table and key, each with whether it is the last."""
    rows: list[Row] = []
    size = 0
    for (table, key), record in records.items():
        if size >= _PART_BYTES:
            yield msgspec.json.encode(rows).decode(), False
            rows, size = [], 0
        text = None if record is None else msgspec.json.encode(record).decode()
        rows.append((table, key, text))
        size += len(text or table)
    yield msgspec.json.encode(rows).decode(), True


def _attempt(transaction: Callable[[], T], changes: list[_Change]) -> T | Failure:
    before = len(changes)
    try:
        return transaction()
    except Exception:
        _undo(changes[before:])
        del changes[before:]
        return Failure()


def _undo(changes: Sequence[_Change]) -> None:
    for change in reversed(changes):
        change.revert()


def _publish(changes: Sequence[_Change]) -> None:
    for change in changes:
        change.apply()
    for change in changes:
        try:
            change.table.committed(change.key, change.old, change.new)
        except Exception:
            log_bug(f"a watcher of {change.table.name}")
