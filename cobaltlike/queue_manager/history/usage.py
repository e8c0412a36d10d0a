"""What jobs have used."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cobaltlike.faults import Fault
from cobaltlike.parsing.text import natural_key, quoted, suggestion
from cobaltlike.queue_manager.history.retention import kept_since
from cobaltlike.queue_manager.history.run_intervals import intervals_of
from cobaltlike.queue_manager.history.search import ended_between
from cobaltlike.queue_manager.job import Job
from cobaltlike.queue_manager.state import QueueManagerState

GROUPS = ("user", "project", "queue", "node")
MAX_ROWS = 50_000

Labels = tuple[str | None, ...]


async def usage(
    db: QueueManagerState, since: float, until: float, by: list[str], now: float
) -> list[dict[str, Any]]:
    """A row for each group, and last the total, which also says how far back history goes."""
    if unknown := set(by) - set(GROUPS):
        name = min(unknown)
        raise Fault(f"usage cannot be added up by {quoted(name)}{suggestion(name, GROUPS)}")
    if since >= until:
        raise Fault("the period must begin before it ends")
    tally = _Tally(since, min(until, now), by)
    # One of these may reach history while we read that.
    present = {job.id: job for job in db.jobs.values() if job.runs}
    tally.add(present.values())
    async for jobs in ended_between(db, since, math.inf):
        tally.add(job for job in jobs if job.runs and job.id not in present)
    return [*tally.rows(), tally.total.report() | {"kept_since": kept_since(db)}]


@dataclass(slots=True)
class _Sum:
    """In node seconds."""

    jobs: int = 0
    building: float = 0
    running: float = 0
    requeued: float = 0
    last_job: int | None = None

    def add(self, jobid: int, nodes: int, building: float, running: float, requeued: float) -> None:
        self.jobs += jobid != self.last_job
        self.last_job = jobid
        self.building += nodes * building
        self.running += nodes * running
        self.requeued += nodes * requeued

    def report(self) -> dict[str, Any]:
        parts = {"running": self.running, "building": self.building, "requeued": self.requeued}
        seconds = {"node": sum(parts.values()), **parts}
        return {"jobs": self.jobs} | {f"{k}_hours": round(s / 3600, 6) for k, s in seconds.items()}


class _Tally:
    def __init__(self, since: float, until: float, by: list[str]) -> None:
        self.total = _Sum()
        self._since = since
        self._until = until
        self._by = list(dict.fromkeys(by))
        self._of_job = [name for name in self._by if name != "node"]
        self._sums: defaultdict[Labels, _Sum] = defaultdict(_Sum)

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if job.submitted < self._until:
                self._add(job)
            if len(self._sums) > MAX_ROWS:
                advice = "take a shorter period, or add up by less"
                raise Fault(f"that gives more than the limit of {MAX_ROWS:,} rows; {advice}")

    def rows(self) -> list[dict[str, Any]]:
        if not self._by:
            return []
        rows = []
        for labels, amounts in self._sums.items():
            named = dict(zip([*self._of_job, "node"], labels, strict=False))
            rows.append({name: named[name] for name in self._by} | amounts.report())
        return sorted(rows, key=lambda row: [natural_key(row[name] or "") for name in self._by])

    def _add(self, job: Job) -> None:
        labels = tuple([getattr(job, name) for name in self._of_job])
        for interval in intervals_of(job):
            begin, end = (
                max(interval.placed, self._since),
                min(interval.ended or math.inf, self._until),
            )
            if end <= begin:
                continue
            ready = min(max(interval.started or end, begin), end)
            times_s = (0, 0, end - begin) if interval.requeued else (ready - begin, end - ready, 0)
            self.total.add(job.id, len(interval.nodes), *times_s)
            if "node" in self._by:
                for node in interval.nodes:
                    self._sums[(*labels, node)].add(job.id, 1, *times_s)
            else:
                self._sums[labels].add(job.id, len(interval.nodes), *times_s)
