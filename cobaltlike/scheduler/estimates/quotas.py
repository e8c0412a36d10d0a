"""Which quota keeps a job waiting, and when that has room for it."""

import math
from collections import Counter
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from cobaltlike.accounting.quotas import Claim, payers
from cobaltlike.accounting.tally import fits
from cobaltlike.model.jobs import JobSummary
from cobaltlike.model.quotas import QuotaLimit
from cobaltlike.scheduler.limits import LINED_UP
from cobaltlike.scheduler.quotas import Quotas
from cobaltlike.scheduler.snapshot import Schedule, Snapshot

#: So many of the jobs that quotas have stopped get an estimate, in all.
_DEPTH = 500


class QuotaWait(NamedTuple):
    """Why a job waits for a quota. The reason completes a sentence that begins with "it"."""

    reason: str
    start: float | None = None


class QuotaForecast:
    """Puts the jobs that quotas stop after those of the plan, each as early as its quotas allow.

    The times hold if jobs run for their whole walltimes, and nodes are free by then.
    """

    def __init__(self, snapshot: Snapshot, quotas: Quotas, schedule: Schedule) -> None:
        self._snapshot = snapshot
        self._now = snapshot.now
        self._schedule = schedule
        self._present = quotas.use()
        self._planned = quotas.use()
        self._reservations = sorted(quotas.reservations.values(), key=lambda one: one.start)
        self._stops = Counter(schedule.stopped.values())
        plan = schedule.plan
        for key, span in (plan.starts | plan.promises).items():
            claim = Claim(snapshot.jobs[int(key)], span.nodes.bit_count(), span.start, span.end)
            self._planned.take(self._planned.needs(claim))

    @cached_property
    def waits(self) -> dict[str, QuotaWait]:
        """Of the first jobs that quotas have stopped, by id."""
        plan = self._schedule.plan
        stopped = (
            (key, limit)
            for key, limit in self._schedule.stopped.items()
            if isinstance(limit, QuotaLimit) and key not in plan.starts and key not in plan.promises
        )
        waits = {}
        for key, limit in islice(stopped, _DEPTH):
            claim = self._at_clash(self._claim(self._snapshot.jobs[int(key)]), limit)
            start, _ = self._planned.earliest(claim)
            if start < math.inf:
                self._planned.take(self._planned.needs(claim.from_time(start)))
            is_known = claim.start < start < math.inf
            waits[key] = self._wait(claim, limit, start if is_known else None)
        return waits

    def wait(self, job: JobSummary, is_leased: bool = False) -> QuotaWait | None:
        """For a job that has no place in the plan. None if no quota is in its way."""
        if (wait := self.waits.get(str(job.id))) and not is_leased:
            return wait
        claim = self._claim(job, is_leased)
        start, need = self._planned.earliest(claim)
        is_known = start < math.inf and len(self.waits) < _DEPTH
        is_known = is_known and not (need and self._stops[need.limit] >= LINED_UP)
        return need and self._wait(claim, need.limit, start if is_known else None)

    def _at_clash(self, claim: Claim, limit: QuotaLimit) -> Claim:
        """A job that fits now was stopped since, once it had nodes, it would meet a reservation."""
        use = self._planned
        if use.unmet(use.needs(claim)):
            return claim
        own = (one for one in self._reservations if limit.holder in payers(one))
        later = (claim.from_time(one.start) for one in own if one.start > claim.start)
        return next((one for one in later if self._present.unmet(use.needs(one))), claim)

    def _wait(self, claim: Claim, limit: QuotaLimit, start: float | None) -> QuotaWait:
        needs = self._present.needs(claim)
        for need in needs:
            if not fits(need.hold.amount, need.limit.most):
                return QuotaWait(f"cannot start: {self._present.shortage(need)}")
        if unmet := self._present.unmet(needs):
            return QuotaWait(f"waits because {self._present.shortage(unmet)}", start)
        return QuotaWait(f"waits because {limit}, and jobs that rank before it need that", start)

    def _claim(self, job: JobSummary, is_leased: bool = False) -> Claim:
        snapshot = self._snapshot
        start = max(self._now, job.begin or 0)
        if is_leased:
            return Claim(job, job.nodes, start, start + job.walltime_s, is_leased)
        own = next((one for one in snapshot.reservations if one.own_queue == job.queue), None)
        start = max(start, own.start) if own else start
        request = snapshot.asker(own)(job)
        return Claim(job, request.size, start, start + request.duration_s)
