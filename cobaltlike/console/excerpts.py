"""The last lines of consoles whose nodes failed. They outlast the parts that they are from."""

import re
import secrets
import sys
from dataclasses import dataclass
from operator import attrgetter

from cobaltlike.console.panics import PANIC
from cobaltlike.console.records import Records
from cobaltlike.console.state import KEPT_DAYS, ConsoleState, Excerpt, Part
from cobaltlike.console.terminal_text import plain
from cobaltlike.parsing.text import printable, shortened
from cobaltlike.timing.waiting import Clock

MAX_LINES = 100
MAX_WIDTH = 200
KEPT_FOR_JOB = 20
KEPT_FOR_USER = 500

_SEARCHED_BYTES = 128 << 10
_BEFORE_PANIC = 50  # An oops, which is often the cause, has about 40 lines.
_LAST = 20


def last_lines(data: bytes) -> list[str]:
    """The end of a text. If its last panic lies further back, the lines around that come first."""
    lines = [line.rstrip() for line in plain(data).split("\n") if line.strip()]
    panics = [number for number, line in enumerate(lines) if re.search(PANIC, line)]
    first = min([len(lines) - MAX_LINES, *(number - _BEFORE_PANIC for number in panics[-1:])])
    lines = lines[max(first, 0) :]
    if len(lines) > MAX_LINES:
        gap = f"[{len(lines) - MAX_LINES + 1} lines are left out]"
        lines = [*lines[: MAX_LINES - _LAST - 1], gap, *lines[-_LAST:]]
    return [shortened(printable(line[: 2 * MAX_WIDTH].expandtabs()), MAX_WIDTH) for line in lines]


@dataclass
class Excerpts:
    """Each user has a number of their own, so nobody's failures push out another's."""

    db: ConsoleState
    records: Records
    clock: Clock

    async def keep(self, part: Part, reason: str, new_bytes: int = sys.maxsize) -> list[str]:
        """Save the last lines of the part's newest bytes."""
        most = min(new_bytes, _SEARCHED_BYTES)
        lines = last_lines(await self.records.tail(part.node, [part.id], most))
        reason = shortened(printable(reason), MAX_WIDTH)
        now = self.clock.seconds()
        excerpt = Excerpt(secrets.token_hex(12), part.node, part.jobid, part.owner, now, reason)
        if lines:
            await self.db.write(lambda: self._store(excerpt, lines))
        return lines

    def of_job(self, jobid: str) -> list[Excerpt]:
        return sorted(self.db.excerpts_of_job[jobid], key=attrgetter("time"))

    async def expire(self) -> None:
        def transaction() -> None:
            oldest = self.clock.seconds() - KEPT_DAYS * 86400
            self._delete([one for one in self.db.excerpts.values() if one.time < oldest])

        await self.db.write(transaction)

    def _store(self, excerpt: Excerpt, lines: list[str]) -> None:
        """A job keeps its first failures, which tend to explain the rest, and its latest."""
        self._delete(self.of_job(excerpt.jobid)[KEPT_FOR_JOB - 1 :])
        own = sorted(self.db.excerpts_of_user[excerpt.owner.name], key=attrgetter("time"))
        self._delete(own[: max(len(own) - KEPT_FOR_USER + 1, 0)])
        self.db.excerpts.put(excerpt.id, excerpt)
        self.db.excerpt_lines.put(excerpt.id, lines)

    def _delete(self, excerpts: list[Excerpt]) -> None:
        for excerpt in excerpts:
            self.db.excerpts.delete(excerpt.id)
            self.db.excerpt_lines.delete(excerpt.id)
