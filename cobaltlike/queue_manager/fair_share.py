"""Adds the runs that have ended to the usage that fair share goes by."""

from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.model.jobs import JobSummary
from cobaltlike.planner.usage_history import UsageHistory
from cobaltlike.queue_manager.jobs.job import Job, Run
from cobaltlike.queue_manager.state import QueueManagerState


@dataclass
class FairShare:
    """Each method is part of the transaction that ends a run."""

    db: QueueManagerState
    half_life_s: float

    def learn(self, job: Job, now: float) -> None:
        """For a job that is done."""
        if job.run is None or job.started is None or job.ending is None:
            return
        summary = self._as_counted(job, job.run)
        waited_s, ran_s = job.started - summary.waiting_since, max(job.ending.time - job.started, 0)
        history = UsageHistory(self.db.usage, self.half_life_s)
        for key, usage in history.learn(summary, waited_s, ran_s, now).items():
            self.db.usage.put(key, usage)

    def charge(self, job: Job, run: Run, now: float) -> None:
        """For a requeued run. An evicted one counts, and one that failed nodes ended does not."""
        if run.eviction and run.started and run.requeued:
            history = UsageHistory(self.db.usage, self.half_life_s)
            ran_s = max(run.requeued - run.started, 0)
            for key, usage in history.charge(self._as_counted(job, run), ran_s, now).items():
                self.db.usage.put(key, usage)

    def _as_counted(self, job: Job, run: Run) -> JobSummary:
        """On a lease, or in a user's reservation, a pre-emptable job gives way to no outsider."""
        is_reserved = any(one.res_id == run.resid for one in self.db.user_reservations.values())
        is_apart = job.is_preemptable and not (run.provider or is_reserved)
        return replace(job.summary(), nodes=len(run.location), preemptable=is_apart)
