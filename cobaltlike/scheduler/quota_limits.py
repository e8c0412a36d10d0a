"""The quotas during one plan."""

import math
from collections import Counter
from collections.abc import Iterable

from cobaltlike.accounting.quotas import HOURS, Claim, QuotaUse
from cobaltlike.accounting.tally import Hold, fits
from cobaltlike.model.jobs import JobSummary
from cobaltlike.model.quotas import QuotaLimit
from cobaltlike.model.reservations import Reservation
from cobaltlike.planner.placement import Request


class QuotaLimits:
    """Counts the jobs that start, and those that are promised a start, against the quotas.

    A job that waits for its holder's other jobs to end keeps its place in line, or small jobs would
    starve it. One that waits for node hours does not, since that may take weeks.
    """

    def __init__(self, use: QuotaUse, reservations: Iterable[Reservation]) -> None:
        self._use = use
        self._now = use.now
        self._opens = {
            one.queue: one.start
            for one in reservations
            if one.queue == one.own_queue and one.start > use.now
        }
        self._promises: dict[QuotaLimit, dict[int, tuple[str, list[Hold]]]] = {}
        self._lines: Counter[QuotaLimit] = Counter()  # The nodes that are kept for those in line.
        self._in_line: dict[int, QuotaLimit] = {}
        self._lines_ahead: dict[int, Counter[QuotaLimit]] = {}  # As they were at a job's promise.

    def obstacle(
        self, job: JobSummary, request: Request, until: float, is_leased: bool = False
    ) -> QuotaLimit | None:
        """The limit that has no room for the job, beside those promised a start before `until`."""
        if job.id in self._in_line:
            return self._in_line[job.id]
        start = self._opens.get(job.queue, self._now)
        is_later = until == math.inf or start > self._now
        length_s = request.duration_s if is_later else until - self._now
        claim = Claim(job, request.size, start, start + length_s, is_leased)
        lines = self._lines_ahead.get(job.id, self._lines)
        for limit, hold in self._use.needs(claim):
            tally = self._use.tally(limit)
            level = tally.peak(hold.start, hold.end) + self._promised(limit, claim, until)
            if start == self._now:
                level = max(level, tally.at(start) + lines[limit])
            if fits(level + hold.amount, limit.most):
                continue
            is_full = hold.amount <= limit.most < tally.at(start) + hold.amount
            if (
                is_full
                and limit.name != HOURS
                and hold.start == self._now
                and self._is_due(request)
            ):
                self._in_line[job.id] = limit
                self._lines[limit] += request.size
            return limit
        return None

    def count(
        self, job: JobSummary, request: Request, start: float, is_leased: bool = False
    ) -> None:
        """Count a job that starts now or is promised `start`. This replaces an earlier promise."""
        claim = Claim(job, request.size, start, start + request.duration_s, is_leased)
        needs = self._use.needs(claim)
        for limit in self._use.limits(job.user, job.project, claim.is_apart):
            promises = self._promises.setdefault(limit, {})
            promises.pop(job.id, None)
            if start > self._now:
                promises[job.id] = job.queue, [hold for own, hold in needs if own == limit]
        if start <= self._now:
            self._use.take(needs)
        elif job.id not in self._lines_ahead:
            self._lines_ahead[job.id] = self._lines.copy()

    def stops_any(self, request: Request, limit: QuotaLimit) -> tuple[bool, bool]:
        """Whether a limit that has stopped a job stops those of any size, and of any walltime."""
        if int(request.id) in self._in_line:
            return True, True
        return False, limit.name != HOURS and request.size > limit.most

    def _is_due(self, request: Request) -> bool:
        """Whether it could start now, if the quota and the nodes were free."""
        is_open = not request.opens or request.opens(self._now) == self._now
        return is_open and request.is_possible

    def _promised(self, limit: QuotaLimit, claim: Claim, until: float) -> float:
        """Jobs of reservations that are still to come are in the way only at their own time."""
        total = 0.0
        for jobid, (queue, holds) in self._promises.get(limit, {}).items():
            is_timed = queue in self._opens or claim.job.queue in self._opens
            for start, end, amount in holds if jobid != claim.job.id else ():
                meets = start < claim.end and claim.start < end if is_timed else start < until
                total += amount if meets or limit.name == HOURS else 0
        return total
