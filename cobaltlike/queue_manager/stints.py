"""The times for which a job has had nodes."""

from typing import NamedTuple

from cobaltlike.queue_manager.books import Job, Run


class Stint(NamedTuple):
    nodes: tuple[str, ...]
    placed: float
    started: float | None  # When its script did, if it has.
    ended: float | None
    requeued: bool


def stints(job: Job) -> list[Stint]:
    """One for each of its runs, the earliest first."""
    return [_stint(job, run) for run in (*job.earlier, job.run) if run]


def _stint(job: Job, run: Run) -> Stint:
    ended, placed = run.requeued or (job.ending.time if job.ending else None), run.placed
    if run.provider:  # It has had no nodes while its lease was pending.
        placed = run.granted or ended or job.events[-1].time
    placed = min(placed, run.started or placed)
    return Stint(run.location, placed, run.started, ended, run.requeued is not None)
