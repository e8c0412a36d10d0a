"""Holds submissions, starts and extensions to the quotas, whichever scheduler asks for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from msgspec.structs import replace

from cobaltlike.accounting.quotas import HOURS, QuotaUse, claim_of
from cobaltlike.accounting.tally import fits
from cobaltlike.faults import Code, Fault, FaultCause
from cobaltlike.model.jobs import ACTIVE, Queue
from cobaltlike.model.quotas import Holder, as_node_hours, holders_of, limit_of, quota_of
from cobaltlike.parsing.text import counted
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.state import QueueManagerState


def broken_quotas(db: QueueManagerState, queue: Queue, job: Job, arriving: int) -> Iterator[Fault]:
    """Why a new or changed job is refused. `arriving` is the size of a new array."""
    if not db.quotas:
        return
    job = job.in_queue(queue)
    is_apart = job.is_preemptable and not (queue.only_leases or job.provider)
    needs = {"max_nodes": job.nodes, HOURS: job.nodes * job.walltime_s / 3600}
    if is_apart:
        needs = {"max_preemptable_nodes": job.nodes}
    for holder in holders_of(job.user, job.project):
        quota = quota_of(db.quotas, holder)
        for name, need in needs.items():
            if (limit := limit_of(quota, holder, name)) and not fits(need, limit.most):
                amount = as_node_hours(need) if name == HOURS else counted(job.nodes, "node")
                yield Fault(f"the job needs {amount}, and {limit}", Code.QUEUE)
        limit = limit_of(quota, holder, "max_jobs")
        if limit is None or _is_counted(db, job, holder):
            continue
        count = max(arriving, 1)
        present = db.jobs_held_by.count((*holder, job.is_preemptable))
        if present + count > limit.most:
            yield Fault(
                f"{limit}, and this would make {present + count}",
                Code.QUEUE,
                cause=FaultCause.QUEUE_FULL if count <= limit.most else "",
            )


def _is_counted(db: QueueManagerState, job: Job, holder: Holder) -> bool:
    """Whether it is among the holder's jobs already, so that a change adds none."""
    old = db.jobs.get(job.id)
    if old is None or old.is_preemptable != job.is_preemptable:
        return False
    return holder in holders_of(old.user, old.project)


def quota_use(db: QueueManagerState, now: float, without: int | None = None) -> QuotaUse:
    """An extension counts from the moment at which it is asked for."""
    jobs = (job.summary() for state in ACTIVE for job in db.jobs_in[state] if job.id != without)
    longest = (
        replace(j, walltime_s=max([j.walltime_s, *db.extending.get(j.id, ())])) for j in jobs
    )
    claims = [claim_of(job, now) for job in longest]
    return QuotaUse(now, db.quotas, db.charges, db.user_reservations.values(), claims)


class Starts:
    """Counts the jobs that one transaction starts."""

    def __init__(self, db: QueueManagerState, now: float) -> None:
        self._db = db
        self._now = now

    @cached_property
    def _use(self) -> QuotaUse:
        return quota_use(self._db, self._now)

    def admit(self, job: Job) -> None:
        """Raise unless the quotas have room for a job's new run, which is not stored yet."""
        if not self._db.quotas:
            return
        needs = self._use.needs(claim_of(job.summary(), self._now))
        if need := self._use.unmet(needs):
            raise Fault(f"job {job.id} cannot start: {self._use.refusal(need)}", Code.CANNOT_RUN)
        self._use.take(needs)


@contextmanager
def extending(db: QueueManagerState, job: Job, walltime_s: float, now: float) -> Iterator[None]:
    """Raise unless the quotas have room for a longer walltime, and keep that room meanwhile."""
    if db.quotas and job.state in ACTIVE:
        claim = claim_of(job.summary(), now)
        if why := quota_use(db, now, without=job.id).why_not_longer(claim, walltime_s):
            raise Fault(f"job {job.id} cannot be extended so far: {why}", Code.CANNOT_RUN)
    db.extending.setdefault(job.id, []).append(walltime_s)
    try:
        yield
    finally:
        db.extending[job.id].remove(walltime_s)
        if not db.extending[job.id]:
            del db.extending[job.id]
