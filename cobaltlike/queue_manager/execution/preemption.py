"""The queue-manager's methods that take a job's nodes from it: pre-emption, and an admin's requeue.

They only store the order in the job's run. The job reconciler carries it out.
"""

from msgspec.structs import replace

from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.log import log
from cobaltlike.component.rpc.decorators import exposed, query
from cobaltlike.faults import Code, Fault
from cobaltlike.model.jobs import ENDING, WAITING, JobState, Queue
from cobaltlike.model.lifecycle import EventKind
from cobaltlike.model.preemption import Preemption
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import printable
from cobaltlike.queue_manager.cobalt_views import JOBS
from cobaltlike.queue_manager.jobs.job import Eviction, Job, RequeueCause
from cobaltlike.queue_manager.jobs.updates import JobUpdates, with_reason
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock


class PreemptionApi:
    """Ends runs for the scheduler and for admins, and keeps waiting jobs in step with queues."""

    def __init__(self, db: QueueManagerState, jobs: JobUpdates, clock: Clock) -> None:
        self._db = db
        self._jobs = jobs
        self._clock = clock
        db.queues.trigger(self._queue_changed)

    @exposed(Role.COMPONENT, public=False)
    async def preempt_runs(self, orders: list[Preemption]) -> list[int]:
        """End these runs, if they are pre-emptable. Returns the jobs whose runs are ending."""
        return await self._db.write(lambda: [one.job.id for one in orders if self._obey(one)])

    @exposed(Role.ADMIN)
    @query(JOBS)
    async def preempt_jobs(
        self,
        specs: list[Spec],
        user: str | None = None,
        force: bool | None = False,
        reason: str | None = None,
        *,
        caller: Caller,
    ) -> list[Job]:
        """Pre-empt the matching jobs that have nodes, or none if one is not pre-emptable.

        With `force`, they get SIGKILL at once. Anybody can read the `reason`.
        """
        news = with_reason(f"pre-empted by {user}", reason)
        eviction = Eviction(RequeueCause.PREEMPTED, news, user, bool(force))
        return await self._db.write(lambda: self._evict_matching(specs, eviction, caller))

    @exposed(Role.ADMIN)
    @query(JOBS)
    async def requeue_jobs(
        self,
        specs: list[Spec],
        user: str | None = None,
        force: bool | None = False,
        reason: str | None = None,
        hold: bool | None = False,
        *,
        caller: Caller,
    ) -> list[Job]:
        """Stop the matching jobs that have nodes as del_jobs does, but put them back in the queue.

        With `hold`, they are then in `admin_hold`. Anybody can read the `reason`.
        """
        news = with_reason(f"stopped by {user}", reason)
        eviction = Eviction(RequeueCause.ADMIN, news, user, bool(force), bool(hold))
        return await self._db.write(lambda: self._evict_matching(specs, eviction, caller))

    def _obey(self, order: Preemption) -> bool:
        job = self._db.jobs.get(order.job.id)
        if job is None or job.run is None or job.runs != order.job.runs:
            return False
        if not job.is_preemptable:
            log.warn("job {id} is not pre-emptable, and keeps its nodes", id=job.id)
            return False
        if job.state not in ENDING:
            news = f"pre-empted for {printable(order.reason)[:200]}"
            self._evict(job, Eviction(RequeueCause.PREEMPTED, news))
        return True

    def _evict_matching(self, specs: list[Spec], eviction: Eviction, caller: Caller) -> list[Job]:
        jobs = [job for job in self._jobs.own(specs, caller) if job.run]
        for job in jobs:
            _require_evictable(job, eviction.cause)
        return [self._evict(job, eviction) for job in jobs]

    def _evict(self, job: Job, eviction: Eviction) -> Job:
        """A second order for a run can only hasten it, or add a hold with its reason."""
        assert job.run is not None
        if earlier := job.run.eviction:
            both = replace(earlier, forced=earlier.forced or eviction.forced)
            if eviction.holds:
                both = replace(both, holds=True, reason=eviction.reason, actor=eviction.actor)
            return self._db.save(replace(job, run=replace(job.run, eviction=both)))
        job = replace(job, run=replace(job.run, eviction=eviction))
        event = self._clock.seconds(), eviction.reason, EventKind.EVICTED, eviction.actor
        return self._db.save(job.moved(JobState.KILLING, *event))

    def _queue_changed(self, old: Queue | None, new: Queue | None) -> None:
        if old and new and old.preemptable != new.preemptable:
            for job in [job for state in WAITING for job in self._db.jobs_in[state]]:
                if job.queue == new.name:
                    self._db.save(job.in_queue(new))


def _require_evictable(job: Job, cause: RequeueCause) -> None:
    assert job.run is not None
    if cause is RequeueCause.PREEMPTED and not job.is_preemptable:
        hint = "cqadm --requeue and --kill stop any job"
        raise Fault(f"job {job.id} is not pre-emptable", Code.CANNOT_PREEMPT, hint)
    earlier = job.run.eviction
    if job.deleted_by or (not earlier and (job.state in ENDING or job.run.is_staging_out)):
        raise Fault(f"job {job.id} is ending already", Code.CANNOT_PREEMPT)
    why = job.why_not_again(earlier.cause if earlier else cause)
    if why and cause is RequeueCause.ADMIN:
        raise Fault(f"job {job.id} cannot be requeued", Code.CANNOT_PREEMPT, why)
