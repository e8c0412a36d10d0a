"""Holds and dependencies: why a job that has not started may not."""

from collections.abc import Set
from itertools import takewhile
from operator import attrgetter

from msgspec.structs import replace

from cobaltlike.faults import Code, Fault
from cobaltlike.model.arrays import JobName
from cobaltlike.model.jobs import HELD, WAITING, JobState
from cobaltlike.model.lifecycle import EventKind
from cobaltlike.queue_manager.jobs.job import Job, Outcome
from cobaltlike.queue_manager.state import QueueManagerState

HOLDS = ("user_hold", "admin_hold")

_DEPENDING = (JobState.DEP_HOLD, JobState.DEP_FAIL)
_LISTED = 10
_PENDING = ""
#: What a job may wait for its parent to do.
_SUCCEED, _END, _FAIL = "succeed", "end", "fail"
_parents = attrgetter("after", "after_any", "after_failure")


def settled(
    db: QueueManagerState, job: Job, now: float, actor: str | None = None, was: Job | None = None
) -> Job:
    """A waiting job, in the state that its holds and its parents give it.

    `was` is the job before `actor` changed it. Each hold that they set or lifted gets an event.
    """
    wanted = _wanted(job) if job.unmet else {}
    obstacles = {name: _obstacle(db, name, wanted.get(name, _SUCCEED)) for name in job.unmet}
    unmet = {parent: why for parent, why in obstacles.items() if why is not None}
    job = replace(job, unmet=tuple(unmet))
    failure = next(filter(None, unmet.values()), None)
    state, before = _state(job, failure), job.state
    for hold in HOLDS:
        if (is_held := getattr(job, hold)) != getattr(was, hold, False):
            kind = EventKind.HELD if is_held else EventKind.RELEASED
            news = f"{kind} by {actor}" if actor else kind.value
            others = {name: why for name, why in job.hold_reasons.items() if name != hold}
            reasons = others | {hold: news} if is_held else others
            job = job.moved(state, now, news, kind, actor, hold_reasons=reasons)
    if state is before and (was is None or _parents(job) == _parents(was)):
        return job
    if state in _DEPENDING:
        return job.moved(state, now, failure or _awaited(job), EventKind.BLOCKED, actor)
    if state is job.state:
        return job
    if state is JobState.QUEUED and actor:
        return job.moved(state, now, f"released by {actor}", EventKind.RELEASED, actor)
    return job.moved(state, now, "its dependencies are met")


def reason_of(job: Job) -> str:
    """Why a job is in its state. For one that is held, a later change does not hide that."""
    if job.state is JobState.DEP_HOLD:
        return _awaited(job)
    if job.state is JobState.ADMIN_HOLD and job.missing:
        return job.missing
    if job.held_for:
        return job.held_for
    if job.state not in HELD:
        return (job.ending or job.events[-1]).reason
    kind = EventKind.BLOCKED if job.state is JobState.DEP_FAIL else EventKind.HELD
    in_state = list(takewhile(lambda event: event.state == job.state, reversed(job.events)))
    telling = (e for e in in_state if e.kind in (kind, EventKind.PROGRESS))
    return next(telling, in_state[-1]).reason


def archive(db: QueueManagerState, job: Job, now: float) -> Job:
    """Move a job that is done to history, and let those that waited for it know."""
    db.remove(job)
    names: list[JobName] = [job.id]
    if job.array_name and _decides_array(db, job, job.array_name):
        names.append(job.array_name)
    for name in filter(db.waiting_for.count, names):
        failures = {end: _obstacle(db, name, end) for end in (_SUCCEED, _END, _FAIL)}
        for child in db.waiting_for[name]:
            if child.state in WAITING:
                failure = failures[_wanted_of(child, name)]
                db.save(_without_parent(_heir(child, job), name, failure, now))
    return job


def refuse_cycle(db: QueueManagerState, job: Job, other_ids: Set[int] = frozenset()) -> None:
    """`other_ids` are those of jobs that are about to be made with the same parents."""
    own = {job.id, job.array_name, *other_ids}
    ancestors, seen = list(job.after), set()
    if own.isdisjoint(ancestors) and not any(map(db.waiting_for.count, own)):
        return
    for parent in ancestors:
        if parent in own:
            raise Fault(f"job {job.id} would depend on itself", Code.JOB)
        if parent in seen:
            continue
        seen.add(parent)
        if isinstance(parent, str):
            ancestors.extend(member.id for member in db.members[parent])
        elif parent in db.jobs:
            ancestors.extend(db.jobs[parent].unmet)


def _wanted(job: Job) -> dict[JobName, str]:
    """For the parents that need not succeed."""
    return dict.fromkeys(job.after_any, _END) | dict.fromkeys(job.after_failure, _FAIL)


def _wanted_of(job: Job, parent: JobName) -> str:
    if parent in job.after_any:
        return _END
    return _FAIL if parent in job.after_failure else _SUCCEED


def _obstacle(db: QueueManagerState, name: JobName, wanted: str) -> str | None:
    """None if a parent has done what is wanted, _PENDING if it still may, and else why not."""
    if isinstance(name, str):
        return _array_obstacle(db, name, wanted)
    if (parent := db.find(name)) is None:
        return f"depends on job {name}, which does not exist"
    if parent.ending is None:
        return _PENDING
    if parent.outcome is Outcome.COMPLETED:
        return f"depends on a failure of job {name}, which completed" if wanted == _FAIL else None
    return f"depends on job {name}: {parent.ending.reason}" if wanted == _SUCCEED else None


def _array_obstacle(db: QueueManagerState, name: str, wanted: str) -> str | None:
    """An array has ended when all of its jobs have, and has failed if one of them did."""
    if (failure := db.arrays.get(name)) is None:
        return f"depends on array {name}, which does not exist"
    if failure and wanted == _SUCCEED:
        return f"depends on array {name}, and so on {failure}"
    if db.members.count(name):
        return _PENDING
    if wanted == _FAIL and not failure:
        return f"depends on a failure in array {name}, whose jobs all completed"
    return None


def _decides_array(db: QueueManagerState, job: Job, name: str) -> bool:
    """Whether this job is the first of its array to fail, which is noted, or the last to end."""
    if job.ending and job.outcome is not Outcome.COMPLETED and not db.arrays.get(name):
        db.arrays.put(name, f"job {job.id}: {job.ending.reason}")
        return True
    return not db.members.count(name)


def _heir(child: Job, parent: Job) -> Job:
    if parent.dep_frac and parent.outcome is Outcome.COMPLETED and child.project == parent.project:
        return replace(child, score=max(child.score, parent.dep_frac * parent.score))
    return child


def _without_parent(child: Job, parent: JobName, failure: str | None, now: float) -> Job:
    """A job, once one of its parents has ended. It may have thousands, so no other is looked at."""
    if failure is None:
        place = child.unmet.index(parent)
        child = replace(child, unmet=child.unmet[:place] + child.unmet[place + 1 :])
    if child.state is not JobState.DEP_HOLD or (state := _state(child, failure)) is child.state:
        return child
    if failure:
        return child.moved(state, now, failure, EventKind.BLOCKED)
    return child.moved(state, now, "its dependencies are met")


def _state(job: Job, failure: str | None) -> JobState:
    if job.user_hold:
        return JobState.USER_HOLD
    if job.unmet:
        return JobState.DEP_FAIL if failure else JobState.DEP_HOLD
    return JobState.ADMIN_HOLD if job.admin_hold or job.missing else JobState.QUEUED


def _awaited(job: Job) -> str:
    more = ", ..." if len(job.unmet) > _LISTED else ""
    if job.after_any or job.after_failure:
        ends = (f"job {name} to {_wanted_of(job, name)}" for name in job.unmet[:_LISTED])
        return f"waits for {', '.join(ends)}{more}"
    listed = ", ".join(map(str, job.unmet[:_LISTED]))
    return f"waits for {'jobs' if len(job.unmet) > 1 else 'job'} {listed}{more}"
