"""The times for which a job has had nodes."""

from cobaltlike.model.job_timeline import RunInterval
from cobaltlike.queue_manager.jobs.job import Job, Run


def intervals_of(job: Job) -> list[RunInterval]:
    """One for each of its runs, the earliest first."""
    return [interval_of(job, run) for run in (*job.earlier, job.run) if run]


def interval_of(job: Job, run: Run) -> RunInterval:
    ended, placed = run.requeued or (job.ending.time if job.ending else None), run.placed
    if run.provider:  # It has had no nodes while its lease was pending.
        placed = run.granted or ended or job.events[-1].time
    placed = min(placed, run.started or placed)
    is_requeued = run.requeued is not None
    return RunInterval(
        run.location, placed, run.started, ended, is_requeued, run.requeue_cause, run.deploy_s
    )
