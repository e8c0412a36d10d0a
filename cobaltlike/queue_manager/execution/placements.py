"""Starts queued jobs on the nodes, or on the lease, that a scheduler has chosen for them."""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.faults import Code, Fault
from cobaltlike.model.jobs import ACTIVE, JobState, JobSummary, Placement, Queue
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.hostlists import fold, some_of
from cobaltlike.parsing.local_time import as_moment
from cobaltlike.parsing.text import counted, printable
from cobaltlike.planner.roles import in_role_order, why_no_assignment
from cobaltlike.queue_manager.execution.system_client import SystemClient
from cobaltlike.queue_manager.jobs.job import Job, Run
from cobaltlike.queue_manager.quotas.checks import Starts
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.queue_manager.submission.site_mirror import SiteMirror
from cobaltlike.timing.waiting import Clock

#: How long the nodes that run_jobs names are kept for the job's process group.
_ALLOCATION_S = 60


@dataclass
class Placements:
    """Takes jobs from `queued` to `starting`. The job reconciler does the rest."""

    db: QueueManagerState
    system: SystemClient
    site: SiteMirror
    clock: Clock

    def place_all(self, placements: list[Placement], queues: list[Queue]) -> list[int]:
        """A transaction. Returns the jobs that start. `queues` are as the scheduler saw them."""
        placed, seen = [], {queue.name: queue for queue in queues}
        starts = self._starts()
        for one in placements:
            if self._unchanged(one.job, seen.get(one.job.queue)):
                with suppress(Fault):
                    placed.append(self._place(one.job.id, list(one.nodes), one.resid, starts).id)
        return placed

    def lease(self, seen: JobSummary, queue: Queue) -> None:
        """A transaction. Starts a job on a lease, if it is still as the scheduler saw it."""
        job, now = self._unchanged(seen, queue), self.clock.seconds()
        if not (job and job.state is JobState.QUEUED) or queue.leases_from(job.summary()) is None:
            return
        run = Run((), now, provider=queue.provider, is_overflow=not queue.only_leases)
        reason = f"sent to {queue.provider}"
        if run.is_overflow:
            waited = as_words(now - job.summary().waiting_since)
            reason = f"overflowed to {queue.provider} after waiting {waited}"
        job = replace(job, runs=job.runs + 1, overflowed=run.is_overflow)
        job = job.moved(JobState.STARTING, now, reason, run=run)
        with suppress(Fault):  # The scheduler has yet to see what has taken the room.
            self._starts().admit(job)
            self.db.save(job)

    async def place_named(self, job: Job, nodes: list[str], resid: int | None) -> Job:
        """Cobalt's run_jobs: give a queued job these nodes. Doing so again changes nothing."""
        if _is_on(job, nodes):
            return job
        _require_runnable(job, nodes)
        self._starts().admit(replace(job, run=Run(tuple(nodes), self.clock.seconds())))
        if not await self.system.allocate_named_nodes(job.id, nodes, _ALLOCATION_S):
            where = printable(some_of(nodes))
            raise Fault(f"job {job.id} cannot have {where}: taken, down or unknown", Code.RESOURCES)
        try:
            if job.summary().needs_own_nodes:
                await self.site.system.catch_up()
            return await self.db.write(
                lambda: self._place(job.id, self._as_asked(job.id, nodes), resid, self._starts())
            )
        except Fault:
            current = self.db.jobs.get(job.id)
            if not (current and current.state is JobState.STARTING):  # Its run releases the rest.
                await self.system.release_allocation(job.id)
            raise

    def _as_asked(self, jobid: int, nodes: list[str]) -> list[str]:
        """The nodes, role by role. Raises Fault if the job may not start on them now.

        As in Cobalt, `attrs` alone are not checked.
        """
        job, now = self.db.jobs.get(jobid), self.clock.seconds()
        if job is None or job.state is not JobState.QUEUED:
            return nodes
        if job.begin and job.begin > now:
            problem = f"job {jobid} may not begin before {as_moment(job.begin, now)}"
            raise Fault(problem, Code.CANNOT_RUN, "qalter --begin now changes that")
        needs = replace(job.summary(), nodes=len(nodes))
        if not needs.needs_own_nodes:
            return nodes
        machine = self.site.machine()
        if why := why_no_assignment(machine, needs, machine.mask(nodes)):
            raise Fault(f"job {jobid} cannot run on {some_of(nodes)}", Code.CANNOT_RUN, why)
        return in_role_order(machine, needs, nodes)

    def _unchanged(self, seen: JobSummary, queue: Queue | None) -> Job | None:
        """The job, unless it or its queue has been changed since the scheduler looked."""
        job = self.db.jobs.get(seen.id)
        is_same = job and job.revision == seen.revision
        return job if is_same and self.db.queues.get(seen.queue) == queue else None

    def _starts(self) -> Starts:
        return Starts(self.db, self.clock.seconds())

    def _place(self, jobid: int, nodes: list[str], resid: int | None, starts: Starts) -> Job:
        job = self.db.jobs.get(jobid)
        if job is None:
            raise Fault(f"job {jobid} was deleted", Code.CANNOT_RUN)
        if _is_on(job, nodes):
            return job
        _require_runnable(job, nodes)
        now = self.clock.seconds()
        job = replace(job, run=Run(tuple(nodes), now, resid), runs=job.runs + 1)
        starts.admit(job)
        return self.db.save(job.moved(JobState.STARTING, now, f"placed on {fold(nodes)}"))


def _is_on(job: Job, nodes: list[str]) -> bool:
    return job.state in ACTIVE and set(job.location) == set(nodes)


def _require_runnable(job: Job, nodes: list[str]) -> None:
    if job.state is not JobState.QUEUED:
        raise Fault(f"job {job.id} cannot be started: its state is {job.state}", Code.CANNOT_RUN)
    if not len(nodes) == len(set(nodes)) == job.failure_policy.size(job.nodes, len(nodes)):
        message = f"job {job.id} needs exactly {counted(job.nodes, 'node')}, each named once"
        raise Fault(message, Code.CANNOT_RUN)
