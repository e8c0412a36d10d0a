"""Takes each job from its placement to history, by way of the system daemon."""

from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.store.mirror import Mirror
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Code, Fault
from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.jobs import ACTIVE, JobState, JobSummary, Placement, Queue
from cobaltlike.model.lifecycle import EventKind
from cobaltlike.model.process_groups import SYSTEM_FAILURE, GroupState, GroupSummary
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.hostlists import fold, some_of
from cobaltlike.parsing.text import counted, printable
from cobaltlike.planner.usage_history import UsageHistory
from cobaltlike.queue_manager.dependencies import archive
from cobaltlike.queue_manager.run_status import group_spec, informed
from cobaltlike.queue_manager.state import Job, Outcome, QueueManagerState, Run
from cobaltlike.timing.waiting import Clock

#: How long nodes are held between run_jobs and add_process_groups.
_HOLD_S = 60


class JobReconciler:
    def __init__(
        self, db: QueueManagerState, system: Peer, settings: Settings, clock: Clock
    ) -> None:
        self._max_requeues = settings.queue_manager.max_requeues
        self._half_life_s = settings.scheduler.half_life_s
        self._db = db
        self._system = system
        self._clock = clock
        self._just_added: set[int] = set()  # Groups of which the feed is about to tell.
        self.driver: Reconciler[int] = Reconciler("job", clock, self._step)
        self.mirror = Mirror(clock, system, on_sync=self.poke_all)
        self._groups = self.mirror.table("groups", GroupSummary, self._group_changed)
        db.jobs.watch(self._job_changed)

    async def start(self, job: Job, nodes: list[str], resid: int | None) -> Job:
        """Give a queued job these nodes. Doing so again changes nothing."""
        if job.state in ACTIVE and set(job.location) == set(nodes):
            return job
        _require_runnable(job, nodes)
        until = self._clock.seconds() + _HOLD_S
        if not await self._system.call("reserve_resources_until", nodes, until, job.id):
            where = printable(some_of(nodes))
            raise Fault(f"job {job.id} cannot have {where}: taken, down or unknown", Code.RESOURCES)
        try:
            return await self._db.write(lambda: self._place(job.id, nodes, resid))
        except Fault:
            current = self._db.jobs.get(job.id)
            await self._unhold(job.id, set(nodes) - set(current.location if current else ()))
            raise

    def place_all(self, placements: list[Placement], queues: list[Queue]) -> list[int]:
        """A transaction. `queues` are as the scheduler saw them."""
        placed, seen = [], {queue.name: queue for queue in queues}
        for one in placements:
            if self._unchanged(one.job, seen.get(one.job.queue)):
                with suppress(Fault):
                    placed.append(self._place(one.job.id, list(one.nodes), one.resid).id)
        return placed

    def lease(self, seen: JobSummary, queue: Queue) -> None:
        """A transaction. Starts a job on a lease, if it is still as the scheduler saw it."""
        job, now = self._unchanged(seen, queue), self._clock.seconds()
        if job is None or job.state is not JobState.QUEUED:
            return
        if queue.leases_from(summary := job.summary()) is None:
            return
        run = Run((), now, provider=queue.provider, is_overflow=not queue.only_leases)
        waited = as_words(now - summary.waiting_since)
        reason = f"overflowed to {queue.provider} after waiting {waited}"
        reason = reason if run.is_overflow else f"sent to {queue.provider}"
        job = replace(job, runs=job.runs + 1, overflowed=run.is_overflow)
        self._db.save(job.moved(JobState.STARTING, now, reason, run=run))

    def poke_all(self) -> None:
        self._just_added.clear()
        for state in ACTIVE:
            for job in self._db.jobs_in[state]:
                self.driver.poke(job.id)
        for job in self._db.with_leftovers[True]:
            self.driver.poke(job.id)

    def _unchanged(self, seen: JobSummary, queue: Queue | None) -> Job | None:
        """The job, unless it or its queue has been changed since the scheduler looked."""
        job = self._db.jobs.get(seen.id)
        is_same = job and job.revision == seen.revision
        return job if is_same and self._db.queues.get(seen.queue) == queue else None

    def _place(self, jobid: int, nodes: list[str], resid: int | None) -> Job:
        if (job := self._db.jobs.get(jobid)) is None:
            raise Fault(f"job {jobid} was deleted", Code.CANNOT_RUN)
        if job.state in ACTIVE and set(job.location) == set(nodes):
            return job
        _require_runnable(job, nodes)
        now = self._clock.seconds()
        run, reason = Run(tuple(nodes), now, resid), f"placed on {fold(nodes)}"
        return self._db.save(job.moved(JobState.STARTING, now, reason, run=run, runs=job.runs + 1))

    def _job_changed(self, jobid: int, old: Job | None, new: Job | None) -> None:
        if new and (new.state in ACTIVE or new.unreaped):
            self.driver.poke(jobid)
        if new and new.ending and not (old and old.ending):
            log.info(
                "job {id} {outcome}: {why}", id=jobid, outcome=new.outcome, why=new.ending.reason
            )

    def _group_changed(
        self, number: int, old: GroupSummary | None, new: GroupSummary | None
    ) -> None:
        self._just_added.discard(number)
        if (group := new or old) and group.jobid is not None and old != new:
            self.driver.poke(group.jobid)

    async def _step(self, jobid: int) -> None:
        job = self._db.jobs.get(jobid)
        if job and job.unreaped:
            await self._reap_leftover(job)
        if job is None or job.run is None:
            return
        if job.state is JobState.EXITING:
            await self._give_back(job, job.run)
        elif job.state is JobState.STARTING and job.run.group is None:
            await self._add_group(job, job.run)
        elif job.run.group in self._just_added and not job.deleted_by:
            pass
        elif group := await self._group_of(job, job.run):
            await self._follow(job, group)
        elif job.run.group is None:
            await self._end(job, str(job.deletion), Outcome.DELETED, None)
        else:
            lost = "the system daemon has lost its record of the run"
            await self._end(job, lost, Outcome.FAILED, SYSTEM_FAILURE)

    async def _reap_leftover(self, job: Job) -> None:
        """Only now that the job is back in the queue, or later jobs would get its nodes."""
        await self._system.call("wait_process_groups", [{"key": job.unreaped}])

        def forget() -> None:
            if current := self._db.jobs.get(job.id):
                self._db.save(replace(current, unreaped=None))

        await self._db.write(forget)

    async def _add_group(self, job: Job, run: Run) -> None:
        script = self._db.scripts.get(job.script) if job.script else None
        try:
            reply = await self._system.call("start_process_group", group_spec(job, run, script))
        except Fault as fault:
            if fault.code == Code.RESOURCES:
                await self._unhold(job.id, run.location)
                await self._requeue(job, f"lost its nodes: {fault}")
            elif fault.code == Code.VALIDATION:
                await self._end(job, str(fault), Outcome.FAILED, SYSTEM_FAILURE)
            else:
                raise
            return
        if isinstance(reply, int):
            if self.mirror.synced and reply not in self._groups:
                self._just_added.add(reply)
            added = replace(run, group=reply)
            await self._change(job, lambda current: replace(current, run=added))
        elif run.is_overflow:
            await self._requeue(job, f"requeued: {reply}")
        else:
            await self._requeue(job, "gave its nodes back", missing=reply)
            await self._unhold(job.id, run.location)

    async def _group_of(self, job: Job, run: Run) -> GroupSummary | None:
        if (group := self._groups.get(run.group)) and group.key == job.run_key:
            return group
        reply = await self._system.call("find_process_group", job.run_key)
        return None if reply is None else msgspec.convert(reply, GroupSummary)

    async def _follow(self, job: Job, group: GroupSummary) -> None:
        if informed(job, group, self._max_requeues) != job:
            await self._change(job, lambda current: informed(current, group, self._max_requeues))
        elif job.forced or (job.deleted_by and group.phase is not GroupState.KILLING):
            name = "SIGKILL" if job.forced else "SIGTERM"
            await self._system.call("signal_process_groups", [{"id": group.id}], name, job.deletion)

    async def _give_back(self, job: Job, run: Run) -> None:
        if run.group is None:
            await self._unhold(job.id, run.location)
        else:
            await self._system.call("wait_process_groups", [{"id": run.group, "key": job.run_key}])

        def finish() -> None:
            now = self._clock.seconds()
            done = self._db.jobs[job.id].moved(JobState.DONE, now, "the nodes were given back")
            archive(self._db, done, now)
            self._learn_from(done, now)

        await self._db.write(finish)

    def _learn_from(self, job: Job, now: float) -> None:
        if job.started is None or job.ending is None:
            return
        summary = replace(job.summary(), nodes=len(job.location))
        times_s = job.started - summary.waiting_since, max(job.ending.time - job.started, 0)
        experience = UsageHistory(self._db.usage, self._half_life_s)
        for key, usage in experience.learn(summary, *times_s, now).items():
            self._db.usage.put(key, usage)

    async def _requeue(self, job: Job, reason: str, missing: str | None = None) -> None:
        """With `missing`, the job is held until the site has that again."""

        def requeued(current: Job) -> Job:
            if current.state is not JobState.STARTING:
                return current  # It was deleted meanwhile.
            now = self._clock.seconds()
            current = current.moved(JobState.QUEUED, now, reason, run=None, missing=missing)
            if missing:
                return current.moved(
                    JobState.ADMIN_HOLD, now, f"held: {missing}", EventKind.BLOCKED
                )
            return current

        await self._change(job, requeued)

    async def _end(self, job: Job, reason: str, outcome: Outcome, status: int | None) -> None:
        def ended(current: Job) -> Job:
            exiting = current.ended(JobState.EXITING, self._clock.seconds(), reason, outcome)
            return replace(exiting, exit_status=status)

        await self._change(job, ended)

    async def _change(self, job: Job, change: Callable[[Job], Job]) -> None:
        """Only this job's step ends it, so it is still there. It may have been deleted, though."""
        await self._db.write(lambda: self._db.save(change(self._db.jobs[job.id])))

    async def _unhold(self, jobid: int, nodes: set[str] | tuple[str, ...]) -> None:
        await self._system.call("reserve_resources_until", list(nodes), None, jobid)


def _require_runnable(job: Job, nodes: list[str]) -> None:
    if job.state is not JobState.QUEUED:
        raise Fault(f"job {job.id} cannot be started: its state is {job.state}", Code.CANNOT_RUN)
    if not len(nodes) == len(set(nodes)) == FailurePolicy.of(job.attrs).size(job.nodes, len(nodes)):
        message = f"job {job.id} needs exactly {counted(job.nodes, 'node')}, each named once"
        raise Fault(message, Code.CANNOT_RUN)
