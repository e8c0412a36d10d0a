"""The quotas as the scheduler sees them, and the check of a user's reservation against them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from cobaltlike.accounting.quotas import (
    HOURS,
    Claim,
    QuotaUse,
    claim_of,
    given_up_hours,
    payers,
    reservation_key,
)
from cobaltlike.accounting.tally import fits
from cobaltlike.faults import Code, Fault
from cobaltlike.model.jobs import JobSummary
from cobaltlike.model.quotas import Charges, Quota
from cobaltlike.model.reservations import Reservation
from cobaltlike.planner.requests import RequestBuilder
from cobaltlike.scheduler.state import SchedulerState


class Quotas(NamedTuple):
    """The quotas and what counts against them, at one instant."""

    now: float
    quotas: Mapping[str, Quota]
    charges: Mapping[str, Charges]
    reservations: Mapping[str, Reservation]  # Those that users have made, by their keys.
    claims: list[Claim]

    def use(self) -> QuotaUse:
        return QuotaUse(
            self.now, self.quotas, self.charges, self.reservations.values(), self.claims
        )

    def why_not_reserved(self, reservation: Reservation) -> str | None:
        """For a new or changed reservation, of whose `nodes` only the number matters."""
        key = reservation_key(reservation)
        old = self.reservations.get(key)
        if old and _is_within(reservation, old):
            return None
        others = {k: one for k, one in self.reservations.items() if k != key}
        # With it, the jobs that run inside it are not counted twice.
        use = self._replace(reservations=others | {key: reservation}).use()
        for need in use.needs_of_reservation(reservation):
            limit, hold = need
            level = use.tally(limit).peak(hold.start, hold.end)
            if limit.name == HOURS:
                level += given_up_hours(old, reservation, limit.holder, self.now)
            if not fits(level, limit.most):
                return self._replace(reservations=others).use().refusal(need)
        return None

    def why_not_longer(self, job: JobSummary, walltime_s: float) -> str | None:
        own = next(claim for claim in self.claims if claim.job.id == job.id)
        others = self._replace(claims=[claim for claim in self.claims if claim is not own])
        return others.use().why_not_longer(own, walltime_s)


def quotas_now(db: SchedulerState, builder: RequestBuilder) -> Quotas | None:
    """None at a site that has no quotas."""
    if not db.quotas:
        return None
    now = db.clock.seconds()
    # One that has ended counts until the queue-manager has charged it.
    reservations = {
        key: replace(one, duration_s=min(one.duration_s, now - one.start))
        for key, one in db.user_reservations.items()
        if one.start < now
    }
    reservations |= _made_by_users(db)
    claims = _claims(map(db.jobs.__getitem__, db.backlog.active), builder, now)
    return Quotas(now, dict(db.quotas), dict(db.charges), reservations, claims)


def require_quota(db: SchedulerState, reservation: Reservation) -> None:
    """Raise unless its owner's and its project's quotas have room for a new or changed reservation.

    It must have its nodes, and must not be stored yet.
    """
    quotas = reservation.owner and quotas_now(db, db.builder())
    if quotas and (why := quotas.why_not_reserved(reservation)):
        raise Fault(f"reservation '{reservation.name}' does not fit: {why}", Code.RESERVATION)


async def report_reservations(db: SchedulerState) -> bool:
    """Keep the queue-manager's copy of the users' reservations current. Says whether it was not."""
    wanted = _made_by_users(db)
    if wanted == db.user_reservations:
        return False
    await db.queue_manager.call("set_user_reservations", list(wanted.values()))
    return True


def _made_by_users(db: SchedulerState) -> dict[str, Reservation]:
    return {reservation_key(one): one for one in db.reservations.values() if one.owner}


def _claims(active: Iterable[JobSummary], builder: RequestBuilder, now: float) -> list[Claim]:
    due: dict[str, float] = {}
    for node, _ in builder.machine.uses():
        if node.allocation:
            jobid = node.allocation.jobid
            due[jobid] = max(due.get(jobid, 0), builder.due_back(node))
    return [claim_of(job, now, due.get(str(job.id), 0)) for job in active]


def _is_within(new: Reservation, old: Reservation) -> bool:
    """Such a change is allowed even to somebody who is over a quota that has been lowered."""
    is_no_longer = old.start <= new.start and new.end <= old.end
    return is_no_longer and len(new.nodes) <= len(old.nodes) and payers(new) == payers(old)
