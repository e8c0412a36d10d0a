"""Jobs with their timelines, as the dashboard shows them to anyone."""

from msgspec.structs import replace

from cobaltlike.faults import Fault
from cobaltlike.model.job_timeline import MAX_TIMELINES, JobTimeline
from cobaltlike.model.jobs import HELD
from cobaltlike.model.roles import NodeRole
from cobaltlike.parsing.queries import ANY
from cobaltlike.queue_manager.history import search
from cobaltlike.queue_manager.history.run_intervals import intervals_of
from cobaltlike.queue_manager.jobs.dependencies import reason_of
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.state import QueueManagerState

_COPIED = [
    name
    for name in JobTimeline.__struct_fields__
    if name not in ("intervals", "held_for", "ending_index")
]


async def timelines(db: QueueManagerState, jobids: list[int] | None) -> list[JobTimeline]:
    if jobids is None:
        latest = [{"jobid": ANY, "latest_by": "endtime"}]
        return list(map(_timeline, await search.search(db, latest, MAX_TIMELINES, None)))
    if len(jobids) > MAX_TIMELINES:
        raise Fault(f"ask for at most {MAX_TIMELINES:,} jobs at a time")
    found = (db.find(jobid) for jobid in jobids if 0 < jobid < 2**63)
    return [_timeline(job) for job in found if job]


def _timeline(job: Job) -> JobTimeline:
    intervals = tuple(
        interval for interval in intervals_of(job) if interval.nodes or not interval.requeued
    )
    held_for = reason_of(job) if job.state in HELD else None
    copied = {name: getattr(job, name) for name in _COPIED}
    # The digest and the size of a role's image may be private.
    copied["roles"] = tuple(
        NodeRole(r.name, r.nodes, r.where, r.networks, r.image) for r in job.roles
    )
    return JobTimeline(
        **copied, intervals=intervals, held_for=held_for, ending_index=_ending_index(job)
    )


def _ending_index(job: Job) -> int | None:
    """A full timeline may have lost that event."""
    if job.ending is None:
        return None
    events = (replace(event, time=job.ending.time) for event in job.events)
    return max((index for index, event in enumerate(events) if event == job.ending), default=None)
