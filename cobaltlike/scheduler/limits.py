"""The queues' and arrays' limits on what may run together."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cobaltlike.model.arrays import array_name
from cobaltlike.model.jobs import JobSummary, Queue
from cobaltlike.parsing.text import counted
from cobaltlike.planner.placement import Request


class Limit(NamedTuple):
    """One limit on the running jobs or nodes of a queue, a user in a queue, or an array."""

    name: str
    most: int
    unit: str
    queue: str | None = None
    user: str | None = None  # None where it is for the queue as a whole.
    array: int | None = None

    def covers(self, job: JobSummary) -> bool:
        if self.array:
            return job.array == self.array
        return job.queue == self.queue and self.user in (None, job.user)

    def __str__(self) -> str:
        if self.array:
            return f"array {array_name(self.array)} runs {counted(self.most, 'job')} at a time"
        whose = f"{self.user} have" if self.user else "its jobs have"
        what = counted(self.most, "running job" if self.unit == "job" else "node")
        return f"queue {self.queue} lets {whose} {what} at a time ({self.name})"


_KINDS = [
    ("maxrunning", "job", True),
    ("maxusernodes", "node", True),
    ("maxtotaljobs", "job", False),
    ("totalnodes", "node", False),
]


def limits_each_user(queue: Queue) -> bool:
    return any(getattr(queue, name) for name, _, per_user in _KINDS if per_user)


class Limits:
    """Counts jobs against the limits during one plan.

    A job that a limit stops keeps its place in line, or small jobs would starve it.
    """

    def __init__(
        self,
        now: float,
        jobs: Mapping[int, JobSummary],
        queues: Mapping[str, Queue],
        sizes: Mapping[int, int],
        for_each: bool,
    ) -> None:
        """`sizes` are of the jobs that have nodes. With `for_each`, `stopped` will miss no job."""
        self._for_each = for_each
        self.stopped: dict[str, Limit] = {}
        self._now = now
        self._jobs = jobs
        self._limited = {
            name: queue
            for name, queue in queues.items()
            if any(getattr(queue, kind) for kind, _, _ in _KINDS)
        }
        self._used: Counter[Limit] = Counter()
        self._protected: dict[Limit, dict[str, tuple[float, int]]] = {}
        self._in_line: set[str] = set()
        for jobid, size in sizes.items():
            if jobid in jobs:
                for limit, need in self._needs(jobs[jobid], size):
                    self._used[limit] += need

    def admits(self, request: Request, until: float) -> bool:
        if request.id in self._in_line:
            return False
        for limit, need in self._needs(self._jobs[int(request.id)], request.size):
            promises = self._protected.get(limit, {}).items()
            ahead = sum(n for key, (start, n) in promises if start < until and key != request.id)
            if self._used[limit] + ahead + need > limit.most:
                self.stopped[request.id] = limit
                is_full = need <= limit.most < self._used[limit] + need
                if is_full and request.is_possible:
                    self._in_line.add(request.id)
                    self._used[limit] += need
                return False
        return True

    def count(self, request: Request, start: float) -> None:
        for limit, need in self._needs(self._jobs[int(request.id)], request.size):
            promises = self._protected.setdefault(limit, {})
            if start > self._now:
                promises[request.id] = start, need
            else:
                promises.pop(request.id, None)
                self._used[limit] += need

    def rules_out_larger(self, request: Request) -> bool:
        """False if a larger job could still take a place in line under a limit on nodes."""
        limits = [limit for limit, _ in self._needs(self._jobs[int(request.id)], 0)]
        if self._for_each:
            return not limits
        return request.id in self._in_line or all(limit.unit == "job" for limit in limits)

    def _needs(self, job: JobSummary, size: int) -> Iterator[tuple[Limit, int]]:
        if job.array_limit:
            yield Limit("array_limit", job.array_limit, "job", array=job.array), 1
        if (queue := self._limited.get(job.queue)) is None:
            return
        for name, unit, per_user in _KINDS:
            if most := getattr(queue, name):
                limit = Limit(name, most, unit, job.queue, job.user if per_user else None)
                yield limit, size if unit == "node" else 1
