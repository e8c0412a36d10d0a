"""Charging holders for the runs and the reservations that have ended."""

from collections.abc import Iterable
from functools import partial
from itertools import groupby

from msgspec.structs import replace

from cobaltlike.accounting.quotas import (
    claim_of,
    given_up_hours,
    payers,
    reservation_key,
    shared_s,
)
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.model.quotas import MAX_PERIOD_S, Charge, Charges, Holder, holders_of, quota_of
from cobaltlike.model.reservations import Reservation
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock

#: Past so many charges, those of each step of the period, and of each older week, are merged.
_UNMERGED = 128
_STEPS = 60
_WEEK_S = 7 * 86400
_UNCHARGED = JobState.RUNNING, JobState.KILLING


def keep_charges(db: QueueManagerState, clock: Clock) -> None:
    """Charge each run in the transaction that ends it, whether or not anybody has a quota."""
    db.jobs.trigger(partial(_job_changed, db, clock))


def replace_reservations(
    db: QueueManagerState, reservations: Iterable[Reservation], now: float
) -> None:
    """A transaction. Stores the users' reservations, and charges those that have gone or shrunk."""
    wanted = {reservation_key(one): one for one in reservations}
    for key, old in list(db.user_reservations.items()):
        if (new := wanted.get(key)) != old:
            _settle(db, old, new, now)
        if new is None:
            db.user_reservations.delete(key)
    for key, new in wanted.items():
        db.user_reservations.put(key, new)


def _settle(db: QueueManagerState, old: Reservation, new: Reservation | None, now: float) -> None:
    """The jobs that still run inside it will be charged for what it no longer covers."""
    running = [job.summary() for state in _UNCHARGED for job in db.jobs_in[state] if job.started]
    for holder in payers(old):
        hours = given_up_hours(old, new, holder, now)
        for job in running:
            if holder in holders_of(job.user, job.project):
                lost_s = _covered_s(job, old, holder, now) - _covered_s(job, new, holder, now)
                hours -= claim_of(job, now).nodes * max(lost_s, 0) / 3600
        _charge(db, holder, "ordinary", Charge(min(old.end, now), hours), now)


def _job_changed(db: QueueManagerState, clock: Clock, old: Job | None, new: Job | None) -> None:
    if not (old and old.run and new) or old.ending or (new.run and not new.ending):
        return
    run = new.run or new.earlier[-1]
    ended = run.requeued or (new.ending and new.ending.time)
    if run.started is None or not ended:
        return
    job = replace(old.summary(), started=run.started, location=run.location)
    now = clock.seconds()
    claim = claim_of(job, now)
    ran_s = min(ended - run.started, job.walltime_s)  # Its grace after the walltime is free.
    for holder in holders_of(job.user, job.project):
        covered_s = (_covered_s(job, one, holder, ended) for one in db.user_reservations.values())
        hours = claim.nodes * (ran_s - sum(covered_s)) / 3600
        kind = "preemptable" if claim.is_apart else "ordinary"
        _charge(db, holder, kind, Charge(ended, hours), now)


def _covered_s(job: JobSummary, one: Reservation | None, holder: Holder, until: float) -> float:
    """For how long a job has run inside a reservation that the holder pays for."""
    if not (one and job.started and one.queue == job.queue and holder in payers(one)):
        return 0
    if not claim_of(job, until).is_inside(one):
        return 0
    return shared_s(one, job.started, min(until, job.started + job.walltime_s))


def _charge(db: QueueManagerState, holder: Holder, kind: str, charge: Charge, now: float) -> None:
    is_label = holder.kind == "project" and holder.name not in db.projects
    if is_label or charge.hours < 1e-9:
        return
    record = db.charges.get(holder.key, Charges())
    charges = *getattr(record, kind), charge
    if len(charges) > _UNMERGED:
        charges = merged(charges, quota_of(db.quotas, holder).period_s, now)
    db.charges.put(holder.key, replace(record, **{kind: charges}))


def merged(charges: Iterable[Charge], period_s: float, now: float) -> tuple[Charge, ...]:
    """Fewer charges. A merged one has the latest time of its parts, so nothing frees too soon."""

    def step(charge: Charge) -> tuple[bool, float]:
        is_recent = charge.time > now - period_s
        return is_recent, charge.time // (period_s / _STEPS if is_recent else _WEEK_S)

    kept = (charge for charge in charges if charge.time > now - MAX_PERIOD_S)
    steps = (list(some) for _, some in groupby(sorted(kept, key=lambda one: one.time), step))
    return tuple(Charge(some[-1].time, sum(one.hours for one in some)) for some in steps)
