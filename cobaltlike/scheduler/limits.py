"""The limits on what may run together: those of queues and arrays, and the quotas."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cobaltlike.accounting.quotas import QuotaUse
from cobaltlike.model.arrays import array_name
from cobaltlike.model.jobs import JobSummary, Queue
from cobaltlike.model.quotas import QuotaLimit
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing.text import counted
from cobaltlike.planner.placement import Request
from cobaltlike.scheduler.quota_limits import QuotaLimits


class QueueLimit(NamedTuple):
    """One limit on the running jobs or nodes of a queue, a user in a queue, or an array."""

    name: str
    most: int
    unit: str
    queue: str | None = None
    user: str | None = None  # None where it is for the queue as a whole.
    array: int | None = None
    preemptable: bool = False  # Such jobs count apart.

    def covers(self, job: JobSummary) -> bool:
        if self.array:
            return job.array == self.array
        is_same_sort = job.queue == self.queue and _is_apart(job) == self.preemptable
        return is_same_sort and self.user in (None, job.user)

    def counts(self, reservation: Reservation) -> bool:
        """A user's reservation counts as a job of theirs in the queue whose nodes it has."""
        is_here = self.queue is not None and reservation.parent_queue == self.queue
        return is_here and not self.preemptable and self.user in (None, reservation.owner)

    def __str__(self) -> str:
        if self.array:
            return f"array {array_name(self.array)} runs {counted(self.most, 'job')} at a time"
        whose = f"{self.user} have" if self.user else "its jobs have"
        what = counted(self.most, "running job" if self.unit == "job" else "node")
        return f"queue {self.queue} lets {whose} {what} at a time ({self.name})"


Limit = QueueLimit | QuotaLimit

#: A forecast lines up so many of the jobs that one limit of a quota stops.
LINED_UP = 50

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
        reservations: Sequence[Reservation] = (),
        quota_use: QuotaUse | None = None,
    ) -> None:
        """`sizes` are of the jobs that have nodes.

        With `for_each`, `stopped` will miss no job that a queue's or an array's limit stops.
        """
        self._quotas = quota_use and QuotaLimits(quota_use, reservations)
        self._for_each = for_each
        self.stopped: dict[str, Limit] = {}
        self._now = now
        self._jobs = jobs
        self._limited = {
            name: queue
            for name, queue in queues.items()
            if any(getattr(queue, kind) for kind, _, _ in _KINDS)
        }
        self._used: Counter[QueueLimit] = Counter()
        self._protected: dict[QueueLimit, dict[str, tuple[float, int]]] = {}
        self._in_line: set[str] = set()
        self._lines: Counter[QueueLimit] = Counter()  # What is kept for those in line.
        self._lines_ahead: dict[str, Counter[QueueLimit]] = {}  # As they were at a job's promise.
        self._stops: Counter[QuotaLimit] = Counter()
        for jobid, size in sizes.items():
            if jobid in jobs:
                for limit, need in self._needs(jobs[jobid], size):
                    self._used[limit] += need
        self._reserved: dict[QueueLimit, list[tuple[float, int]]] = {}
        for one in reservations:
            if one.owner and one.parent_queue and one.end > now:
                for limit, need in self._of_queue(one.parent_queue, one.owner, len(one.nodes)):
                    self._reserved.setdefault(limit, []).append((one.start, need))

    def admits(self, request: Request, until: float, is_leased: bool = False) -> bool:
        if request.id in self._in_line:
            return False
        job = self._jobs[int(request.id)]
        if self._quotas and (quota := self._quotas.obstacle(job, request, until, is_leased)):
            self._stops[quota] += request.id not in self.stopped
            self.stopped[request.id] = quota
            return False
        ends = self._now + request.duration_s if until == math.inf else until
        for limit, need in self._needs(job, request.size, is_leased):
            promises = self._protected.get(limit, {}).items()
            ahead = sum(n for key, (start, n) in promises if start < until and key != request.id)
            ahead += sum(n for start, n in self._reserved.get(limit, ()) if start < ends)
            used = self._used[limit] + self._lines_ahead.get(request.id, self._lines)[limit]
            if used + ahead + need > limit.most:
                self.stopped[request.id] = limit
                is_full = need <= limit.most < used + need
                if is_full and request.is_possible:
                    self._in_line.add(request.id)
                    self._lines[limit] += need
                return False
        return True

    def count(self, request: Request, start: float, is_leased: bool = False) -> None:
        job = self._jobs[int(request.id)]
        if self._quotas:
            self._quotas.count(job, request, start, is_leased)
        for limit, need in self._needs(job, request.size, is_leased):
            promises = self._protected.setdefault(limit, {})
            if start > self._now:
                promises[request.id] = start, need
                self._lines_ahead.setdefault(request.id, self._lines.copy())
            else:
                promises.pop(request.id, None)
                self._used[limit] += need

    def broken_by_longer(self, job: JobSummary, end: float, new_end: float) -> QueueLimit | None:
        """A limit that a running job would break beside a user's reservation, if it ran longer."""
        for limit, _ in self._needs(job, 0):
            reserved = [one for one in self._reserved.get(limit, ()) if one[0] < new_end]
            total = self._used[limit] + sum(need for _, need in reserved)
            if total > limit.most and any(start >= end for start, _ in reserved):
                return limit
        return None

    def rules_out_larger(self, request: Request) -> bool:
        """False if a larger job could still take a place in line under a limit on nodes."""
        limits = [limit for limit, _ in self._needs(self._jobs[int(request.id)], 0)]
        if isinstance(quota := self.stopped.get(request.id), QuotaLimit):
            return not (self._for_each and (limits or self._stops[quota] < LINED_UP))
        if self._for_each:
            return not limits
        return request.id in self._in_line or all(limit.unit == "job" for limit in limits)

    def rules_out_own(self, request: Request) -> tuple[bool, bool] | None:
        """If a quota has stopped the job: whether it stops any size, and any walltime, too."""
        limit = self.stopped.get(request.id)
        if self._quotas and isinstance(limit, QuotaLimit):
            return self._quotas.stops_any(request, limit)
        return None

    def _needs(
        self, job: JobSummary, size: int, is_leased: bool = False
    ) -> Iterator[tuple[QueueLimit, int]]:
        if job.array_limit:
            yield QueueLimit("array_limit", job.array_limit, "job", array=job.array), 1
        if job.queue in self._limited:
            yield from self._of_queue(job.queue, job.user, size, _is_apart(job) and not is_leased)

    def _of_queue(
        self, queue: str, user: str, size: int, preemptable: bool = False
    ) -> Iterator[tuple[QueueLimit, int]]:
        for name, unit, per_user in _KINDS:
            if most := getattr(self._limited.get(queue), name, None):
                whose = user if per_user else None
                limit = QueueLimit(name, most, unit, queue, whose, preemptable=preemptable)
                yield limit, size if unit == "node" else 1


def _is_apart(job: JobSummary) -> bool:
    """Nothing pre-empts a lease, so a job that has one counts as an ordinary job."""
    return job.preemptable and not job.provider
