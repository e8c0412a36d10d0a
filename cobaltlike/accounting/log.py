"""Cobalt's daily accounting logs.

A record goes into an outbox in the transaction that causes it. Before a batch of them is written,
its place in the file is committed. Writing it again after a crash or a full disk thus puts the same
bytes in the same place, and completes a torn line.
"""

import os
from collections.abc import Callable, Mapping
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from cobaltlike.accounting.records import Value, as_day, as_line
from cobaltlike.component.log import log
from cobaltlike.component.store.store import Store
from cobaltlike.component.store.tables import Table
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault
from cobaltlike.host.disk import sync
from cobaltlike.parsing.text import counted
from cobaltlike.timing.backoff import Backoff
from cobaltlike.timing.waiting import Clock, Condition, sleep

T = TypeVar("T")

MAX_WAITING = 100_000

_BATCH = 2000
_GATHER_S = 1


class _Entry(Struct, frozen=True, gc=False, array_like=True):
    day: str
    line: str
    offset: int | None = None  # Of the batch that begins with this entry.


class AccountingLog:
    """One daemon's accounting log. It queues records in the database, then writes them out."""

    def __init__(self, clock: Clock, store: Store, settings: Settings, prefix: str) -> None:
        #: Who asked for the transaction that is running, if it has said so.
        self.requester: str | None = None
        self._clock = clock
        self._write = store.write
        self._worker = store.another_worker()
        self._folder = settings.accounting.folder or store.path.parent / "accounting"
        self._prefix = prefix
        self._resource = settings.accounting.resource_name
        self._outbox: Table[int, _Entry] = store.table("ledger", _Entry)
        self._last_key = max(self._outbox, default=0)
        self._dropped = 0
        self._ends: dict[str, int] = {}  # Where our last batch has left the day's file.
        self._changed = Condition()
        self._outbox.watch(lambda *change: self._changed.notify())

    def record(self, kind: str, subject: object, fields: Mapping[str, Value]) -> None:
        """Queue a record. Call this inside a transaction."""
        if len(self._outbox) >= MAX_WAITING:
            self._drop()
            return
        now = self._clock.seconds()
        line = as_line(now, kind, subject, {**fields, "resource": self._resource})
        self._last_key += 1
        day = as_day(now)
        # With its place known already, a batch that begins here saves a commit.
        offset = None if self._outbox else self._ends.get(day)
        self._outbox.put(self._last_key, _Entry(day, line, offset))

    def on_behalf_of(self, user: str | None, transaction: Callable[[], T]) -> Callable[[], T]:
        """The transaction, with its records naming this user."""

        def attributed() -> T:
            self.requester = user
            try:
                return transaction()
            finally:
                self.requester = None

        return attributed

    async def keep_writing(self) -> None:
        backoff = Backoff(first_s=10)
        while True:
            while not self._outbox:
                await self._changed.wait()
            if not backoff.is_failing and len(self._outbox) < _BATCH:
                await sleep(self._clock, _GATHER_S)
            try:
                await self._write_batch()
            except (OSError, Fault) as error:
                if not backoff.is_failing:
                    message = "cannot write the accounting log in {folder}: {error}; will retry"
                    log.error(message, folder=self._folder, error=error)
                await sleep(self._clock, backoff.failed())
            else:
                if backoff.is_failing:
                    log.info("the accounting log is being written again")
                backoff.reset()
                self._report_dropped()

    async def _write_batch(self) -> None:
        keys = sorted(self._outbox)[:_BATCH]
        first = self._outbox[keys[0]]
        keys = list(takewhile(lambda key: self._outbox[key].day == first.day, keys))
        path = self._folder / f"{self._prefix}{first.day}"
        if (offset := first.offset) is None:
            offset = await self._worker.run(partial(_end_of, path))
            await self._write(lambda: self._outbox.put(keys[0], replace(first, offset=offset)))
        data = "".join(self._outbox[key].line for key in keys).encode()
        written = await self._worker.run(partial(_write_at, path, offset, data))
        self._ends = {first.day: offset + len(data)} if written == len(keys) else {}

        def remove_written() -> None:
            self._outbox.put(keys[0], replace(first, offset=None))
            for key in keys[:written]:
                self._outbox.delete(key)
            following = self._outbox.get(keys[-1] + 1)
            if following and following.day in self._ends:
                self._outbox.put(keys[-1] + 1, replace(following, offset=self._ends[following.day]))

        await self._write(remove_written)

    def _drop(self) -> None:
        if not self._dropped:
            message = "{count} accounting records wait for {folder}; further ones are dropped"
            log.error(message, count=len(self._outbox), folder=self._folder)
        self._dropped += 1

    def _report_dropped(self) -> None:
        if self._dropped:
            log.error("the accounting log lacks {some}", some=counted(self._dropped, "record"))
            self._dropped = 0


def _open(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o644)


def _end_of(path: Path) -> int:
    """Where the next line goes. One that somebody left unfinished is ended first."""
    with open(_open(path), "r+b") as file:
        if size := file.seek(0, os.SEEK_END):
            file.seek(size - 1)
            if file.read(1) != b"\n":
                size += file.write(b"\n")
                file.flush()
                os.fsync(file.fileno())
        else:
            sync(path.parent)
            sync(path.parent.parent)
        return size


def _write_at(path: Path, offset: int, data: bytes) -> int:
    """How many of the lines are now there. Fewer than all, if somebody has changed the file."""
    with open(_open(path), "r+b") as file:
        if file.seek(0, os.SEEK_END) < offset:
            return 0
        file.seek(offset)
        found = file.read(len(data)).rstrip(b"\0")  # A loss of power can leave zeros.
        if not data.startswith(found):
            pairs = zip(found.split(b"\n")[:-1], data.split(b"\n"), strict=False)
            return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        file.seek(offset)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
        return data.count(b"\n")
