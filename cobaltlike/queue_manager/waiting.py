"""Holds and dependencies: why a job that has not started may not."""

from collections.abc import Set

from msgspec.structs import replace

from cobaltlike.core.arrays import JobName
from cobaltlike.core.faults import Code, Fault
from cobaltlike.core.jobs import WAITING, JobState
from cobaltlike.queue_manager.books import Books, Job, Outcome

_LISTED = 10
_PENDING = ""


def settled(books: Books, job: Job, now: float, actor: str = "") -> Job:
    """A waiting job, in the state that its holds and its parents give it."""
    obstacles = {parent: _obstacle(books, parent) for parent in job.unmet}
    unmet = {parent: why for parent, why in obstacles.items() if why is not None}
    job = replace(job, unmet=tuple(unmet))
    state, reason = _state(job, unmet, f" by {actor}" if actor else "")
    return job if state is job.state else job.moved(state, now, reason)


def archive(books: Books, job: Job, now: float) -> Job:
    """Move a job that is done to history, and let those that waited for it know."""
    books.jobs.delete(job.id)
    books.history.put(job.id, replace(job, env={}, script=None))
    children = books.waiting_for[job.id]
    if job.array_name and _decides_array(books, job, job.array_name):
        children += books.waiting_for[job.array_name]
    for child in children:
        if child.state in WAITING:
            books.save(settled(books, _heir(child, job), now))
    return job


def refuse_cycle(books: Books, job: Job, other_ids: Set[int] = frozenset()) -> None:
    """`other_ids` are those of jobs that are about to be made with the same parents."""
    own = {job.id, job.array_name, *other_ids}
    ancestors, seen = list(job.after), set()
    if own.isdisjoint(ancestors) and not any(map(books.waiting_for.count, own)):
        return
    for parent in ancestors:
        if parent in own:
            raise Fault(f"job {job.id} would depend on itself", Code.JOB)
        if parent in seen:
            continue
        seen.add(parent)
        if isinstance(parent, str):
            ancestors.extend(member.id for member in books.members[parent])
        elif parent in books.jobs:
            ancestors.extend(books.jobs[parent].unmet)


def _obstacle(books: Books, name: JobName) -> str | None:
    """None if a parent has completed, _PENDING if it still may, and else why it never will."""
    if isinstance(name, str):
        if (failure := books.arrays.get(name)) is None:
            return f"depends on array {name}, which does not exist"
        if failure:
            return f"depends on array {name}, and so on {failure}"
        return _PENDING if books.members.count(name) else None
    if (parent := books.find(name)) is None:
        return f"depends on job {name}, which does not exist"
    if parent.outcome is Outcome.COMPLETED:
        return None
    return f"depends on job {name}: {parent.ending.reason}" if parent.ending else _PENDING


def _decides_array(books: Books, job: Job, name: str) -> bool:
    """Whether this job is the first of its array to fail, which is noted, or the last to end."""
    if job.ending and job.outcome is not Outcome.COMPLETED and not books.arrays.get(name):
        books.arrays.put(name, f"job {job.id}: {job.ending.reason}")
        return True
    return not books.members.count(name)


def _heir(child: Job, parent: Job) -> Job:
    if parent.dep_frac and parent.outcome is Outcome.COMPLETED and child.project == parent.project:
        return replace(child, score=max(child.score, parent.dep_frac * parent.score))
    return child


def _state(job: Job, unmet: dict[JobName, str], by_whom: str) -> tuple[JobState, str]:
    if job.user_hold:
        return JobState.USER_HOLD, f"held{by_whom}"
    if failure := next(filter(None, unmet.values()), None):
        return JobState.DEP_FAIL, failure
    if unmet:
        listed = ", ".join(map(str, list(unmet)[:_LISTED]))
        noun, more = "jobs" if len(unmet) > 1 else "job", ", ..." if len(unmet) > _LISTED else ""
        return JobState.DEP_HOLD, f"waits for {noun} {listed}{more}"
    if job.admin_hold:
        return JobState.ADMIN_HOLD, f"held{by_whom}"
    return JobState.QUEUED, f"released{by_whom}" if by_whom else "its dependencies are met"
