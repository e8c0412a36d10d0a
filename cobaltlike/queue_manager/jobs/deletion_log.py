"""Tells the .cobaltlog of a job that was deleted while it waited."""

from collections import deque
from contextlib import suppress

from cobaltlike.component.rpc.client import Peer
from cobaltlike.faults import Fault
from cobaltlike.queue_manager.cobalt_views import output_file
from cobaltlike.queue_manager.jobs.job import Job, Outcome
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock, Condition, sleep

#: Each line costs the forker a process, and thousands of jobs may be deleted at once.
_PACE_S = 0.05


class DeletionLog:
    """Covers the jobs that have no process group, but for an array's that their owner deletes.

    As with the log's other lines, one is lost if a daemon is away.
    """

    def __init__(self, db: QueueManagerState, system: Peer, clock: Clock) -> None:
        self._db = db
        self._system = system
        self._clock = clock
        self._ended: deque[int] = deque()
        self._changed = Condition()
        db.jobs.watch(self._job_changed)

    async def keep_writing(self) -> None:
        while True:
            while not self._ended:
                await self._changed.wait()
            job = self._db.history.get(self._ended.popleft())
            is_logged = job is not None and _is_logged(job)
            if job and is_logged:
                await self._write(job)
            await sleep(self._clock, _PACE_S if is_logged else 0)

    def _job_changed(self, jobid: int, old: Job | None, new: Job | None) -> None:
        if new or old is None or old.is_interactive:
            return
        if old.run is None or old.run.group is None:
            self._ended.append(jobid)
            self._changed.notify()

    async def _write(self, job: Job) -> None:
        log = output_file(job, job.logpath, "cobaltlog")
        reason = job.ending.reason if job.ending else ""
        with suppress(Fault):
            await self._system.call("log_deletion", job.user, job.uid, log, job.umask, reason)


def _is_logged(job: Job) -> bool:
    if job.outcome is not Outcome.DELETED or (job.run and job.run.group):
        return False
    return job.array is None or job.was_deleted_by_another
