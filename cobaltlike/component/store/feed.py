"""The change feed: what a reader must hear to keep a copy of some tables."""

import re
import secrets
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from itertools import count, repeat
from typing import Any, TypeVar

from msgspec import Struct

from cobaltlike.component.store.tables import Table
from cobaltlike.timing.waiting import Clock, Condition, sleep, within

R = TypeVar("R")

PAGE_SIZE = 2000
MAX_WAIT_S = 60
KEPT_DELETIONS = 10_000


class Page(Struct):
    """One reply of the change feed.

    `changes` holds table, key and record, which is None for a deletion.

    With `reset`, the reader starts from nothing. Its copy is whole when there is no `more`.
    """

    cursor: str
    reset: bool
    more: bool
    changes: list[tuple[str, Any, Any]]


class ChangeFeed:
    """The changes to a daemon's tables, for other daemons to mirror.

    Numbers every change, and remembers which record it touched. Records are sent as they are.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._epoch = secrets.token_hex(8)
        self._tables: dict[str, tuple[Table[Any, Any], Callable[[Any], Any]]] = {}
        self._log: list[tuple[int, str, Any]] = []
        self._head = 0
        self._forgotten = 0  # Deletions up to this number are no longer in the log.
        self._changed = Condition()

    def publish(self, table: Table[Any, R], show: Callable[[R], Any] = lambda whole: whole) -> None:
        """Add a table. `show` gives the part of a record that every user may see."""
        self._tables[table.name] = table, show
        self._log += zip(count(self._head + 1), repeat(table.name), table)
        self._head += len(table)
        table.watch(lambda key, old, new: self._note(table.name, key))

    async def read(self, cursor: str | None, wait_s: float) -> Page:
        if wait_s > 0 and self._place(cursor) == (self._head, self._head):
            with suppress(TimeoutError):
                await within(self._clock, min(wait_s, MAX_WAIT_S), self._changed.wait())
                await sleep(self._clock, 0)  # Let the rest of the commit reach the log.
        place = self._place(cursor)
        position, informed = place or (0, self._head)
        first = bisect_right(self._log, position, key=lambda entry: entry[0])
        entries = self._log[first : first + PAGE_SIZE]
        more = first + PAGE_SIZE < len(self._log)
        position = entries[-1][0] if more else self._head
        changes = [self._change(*pair) for pair in dict.fromkeys(entry[1:] for entry in entries)]
        cursor = f"{self._epoch}:{position}:{max(position, informed)}"
        return Page(cursor, place is None, more, changes)

    def _place(self, cursor: str | None) -> tuple[int, int] | None:
        """How far a reader has read, and up to where it can have missed no deletion."""
        found = re.fullmatch(rf"{self._epoch}:([0-9]{{1,18}}):([0-9]{{1,18}})", cursor or "")
        if found is None or int(found[2]) < self._forgotten:
            return None
        return int(found[1]), int(found[2])

    def _change(self, name: str, key: Any) -> tuple[str, Any, Any]:
        table, show = self._tables[name]
        return name, key, show(table[key]) if key in table else None

    def _note(self, name: str, key: Any) -> None:
        self._head += 1
        self._log.append((self._head, name, key))
        if self._head % KEPT_DELETIONS == 0:
            self._compact()
        self._changed.notify()

    def _compact(self) -> None:
        live = sum(len(table) for table, _ in self._tables.values())
        if len(self._log) < 2 * (live + KEPT_DELETIONS):
            return
        self._forgotten = self._head - KEPT_DELETIONS
        latest = {entry[1:]: entry[0] for entry in self._log}
        self._log = [
            (number, name, key)
            for number, name, key in self._log
            if latest[name, key] == number
            and (number > self._forgotten or key in self._tables[name][0])
        ]
