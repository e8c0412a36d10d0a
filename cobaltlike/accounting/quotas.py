"""What counts against the quotas, now and in the future.

The scheduler plans with this, and the queue-manager checks each start and extension with it.
Nodes count for as long as they are held. Node hours count in full from the moment at which a job
starts or a reservation is made, until one period after its end.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from cobaltlike.accounting.tally import Hold, Tally
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.model.quotas import (
    Charges,
    Holder,
    Quota,
    QuotaLimit,
    as_node_hours,
    holders_of,
    limit_of,
    quota_of,
)
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing.local_time import as_moment
from cobaltlike.parsing.text import counted

HOURS = "node_hours"

#: A job that should have ended, and has not, is taken to keep its nodes for this long.
_OVERDUE_S = 1


class Claim(NamedTuple):
    """A job's hold on some nodes, real or planned."""

    job: JobSummary
    nodes: int
    start: float
    end: float
    is_leased: bool = False

    @property
    def is_apart(self) -> bool:
        """Whether it counts as pre-emptable. Nothing pre-empts a lease."""
        return self.job.preemptable and not self.is_leased

    def is_inside(self, reservation: Reservation) -> bool:
        job = self.job
        if self.is_leased or self.is_apart or not reservation.is_for(job.queue, job.user):
            return False
        return not job.location or not set(job.location).isdisjoint(reservation.nodes)

    def from_time(self, start: float) -> "Claim":
        return self._replace(start=start, end=start + self.end - self.start)


class Need(NamedTuple):
    """What a job or a reservation takes of one limit."""

    limit: QuotaLimit
    hold: Hold


def claim_of(job: JobSummary, now: float, due: float = 0) -> Claim:
    """Of a job that has nodes. They are free at the end of its walltime, or at `due` if later."""
    ends = (job.started or now) + job.walltime_s
    nodes = min(len(job.location) or job.nodes, job.nodes)  # An allocator may round a lease up.
    return Claim(job, nodes, now, max(ends, due, now + _OVERDUE_S), job.provider is not None)


def reservation_key(reservation: Reservation) -> str:
    return f"{reservation.res_id} {reservation.name}"


def payers(reservation: Reservation) -> list[Holder]:
    """Those whose quotas it counts against. An admin's reservation counts against nobody's."""
    return holders_of(reservation.owner, reservation.project) if reservation.owner else []


def reserved_hours(reservation: Reservation | None, holder: Holder, until: float) -> float:
    if reservation is None or holder not in payers(reservation):
        return 0
    return len(reservation.nodes) * shared_s(reservation, -math.inf, until) / 3600


def given_up_hours(
    old: Reservation | None, new: Reservation | None, holder: Holder, now: float
) -> float:
    """The hours that a reservation has had, and that no longer follow from it after a change."""
    return max(reserved_hours(old, holder, now) - reserved_hours(new, holder, now), 0)


def shared_s(reservation: Reservation, start: float, end: float) -> float:
    """How much of this time is in the reservation's present window."""
    return max(min(end, reservation.end) - max(start, reservation.start), 0)


class QuotaUse:
    """The use of each holder's limits over time. A limit is added up when it is first needed."""

    def __init__(
        self,
        now: float,
        quotas: Mapping[str, Quota],
        charges: Mapping[str, Charges],
        reservations: Iterable[Reservation],
        claims: Iterable[Claim],
    ) -> None:
        self.now = now
        self._quotas = quotas
        self._charges = charges
        self._reservations: defaultdict[Holder, list[Reservation]] = defaultdict(list)
        for reservation in reservations:
            for holder in payers(reservation):
                self._reservations[holder].append(reservation)
        self._claims: defaultdict[Holder, list[Claim]] = defaultdict(list)
        for claim in claims:
            for holder in holders_of(claim.job.user, claim.job.project):
                self._claims[holder].append(claim)
        self._tallies: dict[QuotaLimit, Tally] = {}
        self._limits: dict[tuple[str, str | None, bool], list[QuotaLimit]] = {}

    def limits(self, user: str, project: str | None, is_apart: bool = False) -> list[QuotaLimit]:
        """The limits on nodes and on node hours that apply, with those on hours first."""
        key = user, project, is_apart
        if key not in self._limits:
            found = (
                limit_of(quota_of(self._quotas, holder), holder, name)
                for name in (["max_preemptable_nodes"] if is_apart else [HOURS, "max_nodes"])
                for holder in holders_of(user, project)
            )
            self._limits[key] = list(filter(None, found))
        return self._limits[key]

    def needs(self, claim: Claim) -> list[Need]:
        limits = self.limits(claim.job.user, claim.job.project, claim.is_apart)
        return [Need(limit, hold) for limit in limits for hold in self._of_claim(limit, claim)]

    def needs_of_reservation(self, reservation: Reservation) -> list[Need]:
        limits = self.limits(reservation.owner, reservation.project) if reservation.owner else []
        return [Need(limit, self._of_reservation(limit, reservation)) for limit in limits]

    def unmet(self, needs: Iterable[Need]) -> Need | None:
        """The first for which there is no room."""
        lacking = (n for n in needs if not self.tally(n.limit).has_room(n.hold, n.limit.most))
        return next(lacking, None)

    def take(self, needs: Iterable[Need]) -> None:
        for limit, hold in needs:
            self.tally(limit).add(hold)

    def earliest(self, claim: Claim) -> tuple[float, Need | None]:
        """When all quotas first have room for it, or inf, and what it waits for last."""
        last = None
        while claim.start < math.inf and (need := self.unmet(self.needs(claim))):
            last = need
            frees = self.frees(need)
            if frees == math.inf:
                return frees, need
            # Where only its end sticks out of a reservation, the hold starts later than the job.
            claim = claim.from_time(max(frees, math.nextafter(claim.start, math.inf)))
        return claim.start, last

    def why_not_longer(self, claim: Claim, walltime_s: float) -> str | None:
        """For a running job that is not counted here. Only what the time adds can be refused."""
        extra_s = walltime_s - claim.job.walltime_s
        job = replace(claim.job, walltime_s=walltime_s)
        ends = (job.started or self.now) + walltime_s
        longer = claim._replace(job=job, end=max(claim.end + extra_s, ends))
        self.take(self.needs(claim))
        for limit, hold in self.needs(longer) if extra_s > 0 else ():
            if limit.name == HOURS:
                had = sum(one.amount for one in self._of_claim(limit, claim))
                need = Need(limit, hold._replace(amount=hold.amount - had))
            else:
                need = Need(limit, hold._replace(start=max(hold.start, claim.end)))
            if need.hold.start < need.hold.end and self.unmet([need]):
                return self.shortage(need)
        return None

    def frees(self, need: Need) -> float:
        return self.tally(need.limit).earliest(need.hold, need.limit.most)

    def shortage(self, need: Need) -> str:
        """Names the quota, with what is in use and what is needed."""
        limit, hold = need
        used = max(self.tally(limit).peak(hold.start, hold.end), 0)
        if limit.name == HOURS:
            left = as_node_hours(max(limit.most - used, 0))
            return f"{limit}, with {left} left, and it needs {as_node_hours(hold.amount)}"
        needs = f"it needs {counted(round(hold.amount), 'node')}"
        for one in self._reservations.get(limit.holder, ()) if limit.name == "max_nodes" else ():
            if shared_s(one, hold.start, hold.end):
                since = f" from {as_moment(one.start, self.now)}" if one.start > self.now else ""
                has = f"reservation {one.name} has {len(one.nodes)}{since}"
                return f"{limit}, with {round(used)} taken ({has}), and {needs}"
        return f"{limit}, with {round(used)} taken, and {needs}"

    def refusal(self, need: Need) -> str:
        """The shortage, and when it ends."""
        frees = self.frees(need)
        when = f"; it has room at {as_moment(frees, self.now)}" if frees < math.inf else ""
        return f"{self.shortage(need)}{when}"

    def tally(self, limit: QuotaLimit) -> Tally:
        if limit not in self._tallies:
            self._tallies[limit] = Tally(self._holds(limit))
        return self._tallies[limit]

    def _holds(self, limit: QuotaLimit) -> Iterator[Hold]:
        is_apart = limit.name == "max_preemptable_nodes"
        for claim in self._claims.get(limit.holder, ()):
            if claim.is_apart == is_apart:
                yield from self._of_claim(limit, claim)
        for reservation in () if is_apart else self._reservations.get(limit.holder, ()):
            yield self._of_reservation(limit, reservation)
        if limit.name == HOURS:
            for charge in self._charges.get(limit.holder.key, Charges()).ordinary:
                yield Hold(self.now, charge.time + limit.period_s, charge.hours)

    def _of_reservation(self, limit: QuotaLimit, reservation: Reservation) -> Hold:
        if limit.name == HOURS:
            hours = reserved_hours(reservation, limit.holder, math.inf)
            return Hold(self.now, reservation.end + limit.period_s, hours)
        return Hold(max(reservation.start, self.now), reservation.end, len(reservation.nodes))

    def _of_claim(self, limit: QuotaLimit, claim: Claim) -> list[Hold]:
        """The part of a job that is in one of the holder's reservations is not counted again."""
        job, nodes, start, end, _ = claim
        own = next(filter(claim.is_inside, self._reservations.get(limit.holder, ())), None)
        if limit.name == HOURS:
            began = job.started or start
            left_s = job.walltime_s - (shared_s(own, began, began + job.walltime_s) if own else 0)
            if job.state is JobState.EXITING or left_s < 1e-3:  # An exiting job has been charged.
                return []
            return [Hold(start, end + limit.period_s, nodes * left_s / 3600)]
        if own is None:
            return [Hold(start, end, nodes)]
        # The cleaning of its nodes may go on after the window, but the job has ended by then.
        ends = max((job.started or start) + job.walltime_s, self.now + _OVERDUE_S)
        parts = Hold(start, min(end, own.start), nodes), Hold(max(start, own.end), ends, nodes)
        return [part for part in parts if part.start < part.end]
