"""Takes each job from its placement to history, by way of the system daemon."""

from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.component.store.mirror import QUICK_PACE_S, Mirror
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Unavailable
from cobaltlike.model.jobs import ACTIVE, JobState
from cobaltlike.model.lifecycle import EventKind
from cobaltlike.model.nodes import Node
from cobaltlike.model.process_groups import (
    EVICTIONS,
    SYSTEM_FAILURE,
    Cause,
    GroupState,
    GroupSummary,
)
from cobaltlike.queue_manager.execution.deploy_times import with_deploy_times
from cobaltlike.queue_manager.execution.requeue import requeued
from cobaltlike.queue_manager.execution.run_status import informed, run_request
from cobaltlike.queue_manager.execution.system_client import SystemClient
from cobaltlike.queue_manager.fair_share import FairShare
from cobaltlike.queue_manager.jobs.dependencies import archive
from cobaltlike.queue_manager.jobs.job import Eviction, Job, Outcome, RequeueCause, Run
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock

#: On nodes that are up, a script starts within this time. The events before that share its commit.
_QUICK_START_S = 0.25


class JobReconciler:
    """Compares each job that has nodes with its process group, and takes the next step."""

    def __init__(
        self, db: QueueManagerState, system: SystemClient, settings: Settings, clock: Clock
    ) -> None:
        self._max_requeues = settings.queue_manager.max_requeues
        self._preempt_grace_s = settings.queue_manager.preempt_grace_s
        self._fair_share = FairShare(db, settings.scheduler.half_life_s)
        self._db = db
        self._system = system
        self._clock = clock
        self._groups: dict[str | None, GroupSummary] = {}  # The mirror's, by key.
        self.nodes: Mapping[str, Node] = {}  # The mirror's, once somebody follows them.
        self.reconciler: Reconciler[int] = Reconciler("job", clock, self._step)
        self.mirror = Mirror(clock, system.peer, on_sync=self.poke_all, pace_s=QUICK_PACE_S)
        self.mirror.table("groups", GroupSummary, self._group_changed)
        db.jobs.watch(self._job_changed)

    def poke_all(self) -> None:
        for state in ACTIVE:
            for job in self._db.jobs_in[state]:
                self.reconciler.poke(job.id)
        for job in self._db.with_unreaped_run[True]:
            self.reconciler.poke(job.id)

    def _job_changed(self, jobid: int, old: Job | None, new: Job | None) -> None:
        if new and (new.state in ACTIVE or new.unreaped):
            self.reconciler.poke(jobid)
        if new and new.ending and not (old and old.ending):
            why = new.ending.reason
            log.info("job {id} {outcome}: {why}", id=jobid, outcome=new.outcome, why=why)

    def _group_changed(
        self, number: int, old: GroupSummary | None, new: GroupSummary | None
    ) -> None:
        if old:
            self._groups.pop(old.key, None)
        if new:
            self._groups[new.key] = new
        group = new or old
        if group and group.jobid is not None and old != new:
            self.reconciler.poke(group.jobid)

    async def _step(self, jobid: int) -> float | None:
        job = self._db.jobs.get(jobid)
        if job and job.unreaped:
            await self._reap_requeued_run(job, job.unreaped)
        if job is None or job.run is None:
            return None
        if not self.mirror.synced:  # A job's record takes its nodes from the mirror.
            return None  # Every active job is poked once it is whole.
        if job.state is JobState.EXITING:
            await self._give_back(job, job.run)
            return None
        group = self._groups.get(job.run_key)
        if group is None and job.state is JobState.STARTING and job.run.group is None:
            return await self._start(job, job.run)
        group = group or await self._system.find_run(job.run_key)
        if group:
            return await self._follow(job, group)
        if job.run.group is None and job.run.eviction and not job.deleted_by:
            await self._withdraw(job, job.run.eviction)
        elif job.run.group is None:
            await self._end(job, str(job.deletion), Outcome.DELETED, None)
        else:
            lost = "the system daemon has lost its record of the run"
            await self._end(job, lost, Outcome.FAILED, SYSTEM_FAILURE)
        return None

    async def _start(self, job: Job, run: Run) -> float | None:
        script = self._db.scripts.get(job.script) if job.script else None
        request = run_request(job, run, script, self._preempt_grace_s)
        if run.provider and job.project in self._db.projects:
            request = replace(request, project=None)  # The provider does not know our projects.
        reply = await self._system.start_run(request)
        if reply.group:
            return await self._follow(job, reply.group)
        if reply.taken:
            await self._requeue(job, RequeueCause.NODES_TAKEN, f"lost its nodes: {reply.taken}")
        elif run.is_overflow:
            await self._requeue(job, RequeueCause.OVERFLOW, f"requeued: {reply.missing}")
        else:
            await self._requeue(job, RequeueCause.MISSING, "gave its nodes back", reply.missing)
        return None

    async def _follow(self, job: Job, group: GroupSummary) -> float | None:
        inform = partial(self._informed, group)
        updated = inform(job)
        if updated.state is JobState.EXITING:
            await self._finish(job, inform)
        elif updated != job:
            if wait_until := self._awaited_start(updated):
                return wait_until
            await self._change(job, inform)
        elif job.forced or (job.deleted_by and _awaits_sigterm(job, group)):
            await self._system.stop_run(job.run_key, job.forced, str(job.deletion))
        elif job.run and job.run.eviction:
            await self._evict(job, job.run.eviction, group)
        return None

    def _informed(self, group: GroupSummary, job: Job) -> Job:
        updated = informed(job, group, self._max_requeues)
        has_just_started = job.started is None and updated.started is not None
        return with_deploy_times(updated, self.nodes) if has_just_started else updated

    async def _evict(self, job: Job, eviction: Eviction, group: GroupSummary) -> None:
        if group.cause and not eviction.forced:
            return
        cause = Cause.PREEMPTED if job.why_not_again(eviction.cause) else Cause.REQUEUED
        grace_s = self._preempt_grace_s if eviction.cause is RequeueCause.PREEMPTED else None
        await self._system.evict_run(job.run_key, eviction.forced, eviction.reason, cause, grace_s)

    async def _withdraw(self, job: Job, eviction: Eviction) -> None:
        """For a job that was evicted before the system daemon had heard of its run."""
        if why := job.why_not_again(eviction.cause):
            await self._end(job, f"{eviction.reason}; {why}", Outcome.PREEMPTED, None)
        else:
            await self._requeue(job, eviction.cause, f"requeued: {eviction.reason}")

    def _awaited_start(self, job: Job) -> float | None:
        """Until when to put off storing a run's first events, if they can wait."""
        if job.run is None or job.state is not JobState.STARTING or job.run.provider:
            return None
        until = job.run.placed + _QUICK_START_S
        return until if job.run.placed <= self._clock.seconds() < until else None

    async def _finish(self, job: Job, inform: Callable[[Job], Job]) -> None:
        """The system daemon keeps a reaped run's result, so one commit afterwards will do."""
        try:
            await self._system.reap_run(job.run_key)
        except Unavailable:
            await self._change(job, inform)
            raise
        await self._db.write(lambda: self._archive(self._db.save(inform(self._db.jobs[job.id]))))

    async def _give_back(self, job: Job, run: Run) -> None:
        if run.group is None:
            await self._system.release_allocation(job.id)
        else:
            await self._system.reap_run(job.run_key)
        await self._db.write(lambda: self._archive(self._db.jobs[job.id]))

    def _archive(self, job: Job) -> None:
        now = self._clock.seconds()
        job = job.moved(JobState.DONE, now, "the nodes were given back")
        archive(self._db, job, now)
        self._fair_share.learn(job, now)

    async def _reap_requeued_run(self, job: Job, key: str) -> None:
        """This waits until the job is back in the queue, or later jobs would get its nodes."""
        await self._system.reap_run(key, is_requeued=True)

        def forget() -> None:
            if current := self._db.jobs.get(job.id):
                self._db.save(replace(current, unreaped=None))

        await self._db.write(forget)

    async def _requeue(
        self, job: Job, cause: RequeueCause, reason: str, missing: str | None = None
    ) -> None:
        """For a job whose run was refused. With `missing`, it is held until the site has that."""

        def waiting(current: Job) -> Job:
            if current.deleted_by or current.run != job.run:
                return current  # It was deleted or evicted meanwhile.
            now = self._clock.seconds()
            current = requeued(current, cause, now, reason)
            if missing is None:
                return current
            current = replace(current, missing=missing)
            return current.moved(JobState.ADMIN_HOLD, now, f"held: {missing}", EventKind.BLOCKED)

        await self._system.release_allocation(job.id)
        await self._change(job, waiting)

    async def _end(self, job: Job, reason: str, outcome: Outcome, status: int | None) -> None:
        def ended(current: Job) -> Job:
            exiting = current.ended(JobState.EXITING, self._clock.seconds(), reason, outcome)
            return replace(exiting, exit_status=status)

        await self._change(job, ended)

    async def _change(self, job: Job, change: Callable[[Job], Job]) -> None:
        """Only a job's own step moves it to history, so it is still there."""

        def transaction() -> None:
            old = self._db.jobs[job.id]
            new = self._db.save(change(old))
            if old.run and not new.run:
                self._fair_share.charge(old, new.earlier[-1], self._clock.seconds())

        await self._db.write(transaction)


def _awaits_sigterm(job: Job, group: GroupSummary) -> bool:
    """An interactive job has had none in its grace, which its owner may cut short."""
    is_in_grace = job.is_interactive and group.cause in EVICTIONS
    return group.phase is not GroupState.KILLING or is_in_grace
