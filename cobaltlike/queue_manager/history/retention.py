"""Forgetting old jobs."""

import math
from functools import partial

from cobaltlike.component.log import log
from cobaltlike.config.settings import Settings
from cobaltlike.parsing.text import counted
from cobaltlike.queue_manager.history.search import ended_between
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.state import QueueManagerState

_KEPT_SINCE = "kept_since"


async def prune(db: QueueManagerState, settings: Settings, now: float) -> None:
    """A page of jobs to a commit, so that others get their turn."""
    if not (keep_s := settings.queue_manager.keep_history_s):
        return
    forgotten = 0
    async for jobs in ended_between(db, 0, now - keep_s):
        forgotten += await db.write(partial(_forget, db, jobs))
    await db.records.drop_unused()
    if forgotten:
        log.info("dropped {jobs} from history", jobs=counted(forgotten, "job"))


def kept_since(db: QueueManagerState) -> int | None:
    """History is complete from this time on. None if nothing was ever dropped."""
    return db.counters.get(_KEPT_SINCE)


def _forget(db: QueueManagerState, jobs: list[Job]) -> int:
    # Altering a job's dependencies looks all of them up again, even those that were met.
    parents = {parent for job in db.jobs.values() for parent in job.after}
    jobs = [job for job in jobs if parents.isdisjoint((job.id, job.array_name))]
    for job in jobs:
        db.history.delete(job.id)
        db.records.forget(job)
        if job.submit_key:
            db.submit_keys.forget(job.user, job.submit_key, job.id)
    gone = {job.id for job in jobs}  # History still finds them, until the commit.
    for name, member in {job.array_name: job for job in jobs}.items():
        if name and not _has_relatives(db, member, gone):
            db.arrays.delete(name)
    if ends := [math.ceil(job.ending.time) for job in jobs if job.ending]:
        db.counters.put(_KEPT_SINCE, max(kept_since(db) or 0, *ends))
    return len(jobs)


def _has_relatives(db: QueueManagerState, job: Job, gone: set[int]) -> bool:
    """From the last of its array, which is the likeliest to be left."""
    first = job.array or job.id
    jobids = reversed(range(first, first + (job.array_size or 0)))
    return any(db.find(jobid) for jobid in jobids if jobid not in gone)
