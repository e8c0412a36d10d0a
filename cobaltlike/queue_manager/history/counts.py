"""Counts how jobs end, for the metrics."""

from cobaltlike.model.health import WorkCounts
from cobaltlike.queue_manager.jobs.job import Job, Outcome
from cobaltlike.queue_manager.state import QueueManagerState

#: Told apart from `failed`, since such a job's script is not to blame.
_FAILED_TO_START = "failed-to-start"


def count_endings(db: QueueManagerState, counts: WorkCounts) -> None:
    counts.ended_jobs = dict.fromkeys([*Outcome, _FAILED_TO_START], 0)

    def ended(job: Job) -> None:
        if job.outcome is Outcome.FAILED and job.started is None:
            counts.ended_jobs[_FAILED_TO_START] += 1
        elif job.outcome:
            counts.ended_jobs[job.outcome] += 1

    db.history.trigger(ended)
