"""The times for which a job has had nodes, read from its timeline."""

from typing import NamedTuple

from cobaltlike.core.hostlists import expand
from cobaltlike.core.jobs import ACTIVE, JobState
from cobaltlike.queue_manager.books import Job

_PLACED = "placed on "
_WITH_NODES = frozenset(state.value for state in ACTIVE - {JobState.EXITING})
_RUNNING = JobState.RUNNING.value


class Stint(NamedTuple):
    nodes: tuple[str, ...]
    placed: float
    started: float | None  # When its script did, if it has.
    ended: float | None
    requeued: bool


def stints(job: Job) -> list[Stint]:
    """One for each of its runs, the earliest first."""
    found: list[Stint] = []
    first = started = None
    for event in job.events:
        if event.state in _WITH_NODES:
            first = first or event
            if started is None and event.state == _RUNNING:
                started = event.time
        elif first and event.state == JobState.EXITING:
            break
        elif first:
            # A full timeline has dropped its oldest events, and with them perhaps the placement.
            if first.reason.startswith(_PLACED):
                nodes = tuple(expand(first.reason.removeprefix(_PLACED)))
                found.append(Stint(nodes, first.time, started, event.time, True))
            first = started = None
    if run := job.run:
        placed = first.time if first else job.events[-1].time
        ended = job.ending.time if job.ending else None
        if run.provider:  # It has had no nodes while its lease was pending.
            placed = run.granted or ended or job.events[-1].time
        found.append(
            Stint(run.location, min(placed, run.started or placed), run.started, ended, False)
        )
    return found
