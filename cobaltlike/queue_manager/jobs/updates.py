"""Changing and deleting jobs."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault
from cobaltlike.model.jobs import WAITING, JobState
from cobaltlike.model.lifecycle import EventKind
from cobaltlike.parsing import fields
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.queries import ANY, Spec
from cobaltlike.parsing.text import printable
from cobaltlike.queue_manager.execution.system_client import SystemClient
from cobaltlike.queue_manager.jobs.dependencies import HOLDS, archive, refuse_cycle, settled
from cobaltlike.queue_manager.jobs.job import Job, Outcome
from cobaltlike.queue_manager.jobs.listing import Listing
from cobaltlike.queue_manager.jobs.specs import read_changes
from cobaltlike.queue_manager.queues.queues import Queues
from cobaltlike.queue_manager.quotas.checks import extending
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.queue_manager.submission.validation import CHECKED_FIELDS, Validation, Validations
from cobaltlike.timing.waiting import Clock

MAX_REASON_CHARS = 200

_HOLDS = set(HOLDS)
#: These are left out of the line that says what was changed.
_UNLISTED = _HOLDS | {"digest", "boot_methods", "disk_needed", "templates"}
_PARENTS = {"after", "after_any", "after_failure"}
_AT_ANY_TIME = {"score", "dep_frac"}
_ADMITTED_ANEW = {"queue", "walltime_s", "nodes"}
_SCORE: fields.Readers = {"score": ("score", fields.number)}


class JobUpdates:
    """What users and admins do to jobs after submission: alter, hold, extend and delete."""

    def __init__(
        self,
        db: QueueManagerState,
        queues: Queues,
        listing: Listing,
        system: SystemClient,
        validations: Validations,
        clock: Clock,
    ) -> None:
        self._db = db
        self._queues = queues
        self._listing = listing
        self._system = system
        self._validations = validations
        self._clock = clock

    async def extend(self, jobid: int, walltime_s: float, user: str) -> None:
        """The system daemon hears first. If we fail after that, the job only has time to spare."""
        if (job := self._db.jobs.get(jobid)) is None:
            raise Fault(f"job {jobid} has ended", Code.JOB)
        await self._queues.require_members([(job.queue, job.user)])
        await self._validations.require_project(job)
        self._queues.admit(replace(job, walltime_s=walltime_s), arriving=0)

        def note() -> None:
            if (current := self._db.jobs.get(jobid)) and current.walltime_s != walltime_s:
                now, reason = self._clock.seconds(), f"extended to {as_words(walltime_s)} by {user}"
                self._db.save(current.moved(current.state, now, reason, walltime_s=walltime_s))

        with extending(self._db, job, walltime_s, self._clock.seconds()):
            await self._system.set_run_walltime(job.run_key, walltime_s)
            await self._db.write(note)

    def decline(self, jobid: int, why: str) -> None:
        """A transaction. Ends a job that asked to run now or not at all, unless it has started."""
        if (job := self._db.jobs.get(jobid)) and job.immediate and job.state in WAITING:
            now, reason = self._clock.seconds(), f"could not start now: {why}"
            archive(self._db, job.ended(JobState.DONE, now, reason, Outcome.DECLINED), now)

    async def alter(self, specs: list[Spec], updates: Spec, caller: Caller, user: str) -> list[Job]:
        """Change all of the matching jobs, or none."""
        with self._validations.open() as checks:
            await self.prepare(specs, updates, caller, user, checks)
            return await self._db.write(lambda: self.apply(specs, updates, caller, user, checks))

    async def prepare(
        self, specs: list[Spec], updates: Spec, caller: Caller, user: str, validation: Validation
    ) -> None:
        """Do the part of a change that needs the system daemon."""
        edits = [(job, self._changes(job, updates, caller)) for job in self.own(specs, caller)]
        await self._queues.require_members(
            (changes.get("queue", job.queue), job.user)
            for job, changes in edits
            if changes.keys() & _ADMITTED_ANEW
        )
        changed = [(job, changes) for job, changes in edits if changes.keys() & CHECKED_FIELDS]
        await validation.check_edits([edit for edit in changed if edit[0].state in WAITING])
        for job, changes in changed:
            if job.state not in WAITING:
                await self.extend(job.id, changes["walltime_s"], user)

    def apply(
        self, specs: list[Spec], updates: Spec, caller: Caller, user: str, validation: Validation
    ) -> list[Job]:
        """A transaction, which follows `prepare`."""
        altered = []
        for job in self.own(specs, caller):
            changes = self._changes(job, updates, caller)
            if changes.keys() & CHECKED_FIELDS and job.state in WAITING:
                changes |= validation.pinned_changes(job, changes)
            altered.append(self._apply(job, changes, user))
        return altered

    async def release_runnable(self) -> None:
        """Release the jobs that are held for something which the site has again."""
        runnable = []
        with self._validations.open() as validation:
            validation.uses_mirror = False
            for job in self._db.blocked[True]:
                with suppress(Fault):
                    await validation.check_edits([(job, {})])
                    runnable.append(job)
        if runnable:
            await self._db.write(lambda: self._release(runnable))

    def _release(self, seen: list[Job]) -> None:
        now, reason = self._clock.seconds(), "released: what it was held for is back"
        for job in filter(None, (self._db.jobs.get(one.id) for one in seen)):
            if job.missing:
                is_free = job.state is JobState.ADMIN_HOLD and not job.admin_hold
                state = JobState.QUEUED if is_free else job.state
                self._db.save(job.moved(state, now, reason, EventKind.RELEASED, missing=None))

    def rescore(
        self, specs: list[Spec], score: str | float, caller: Caller, user: str
    ) -> list[int]:
        """A transaction."""
        number = fields.read({"score": score}, _SCORE, Code.JOB, _SCORE)["score"]
        is_relative = isinstance(score, str) and score.startswith(("+", "-"))
        for job in (jobs := self.own(specs, caller)):
            new = job.score + number if is_relative else number
            if not caller.is_admin and (new > job.score or job.user != caller.name):
                raise Fault("permission denied: users may only lower the scores of their own jobs")
            self._apply(job, {} if new == job.score else {"score": new}, user)
        return [job.id for job in jobs]

    def delete_matching(
        self, specs: list[Spec], force: bool, caller: Caller, user: str, why: str | None = None
    ) -> list[Job]:
        """A transaction."""
        return self.delete(self.own(specs, caller), force, user, why)

    def delete(self, jobs: list[Job], force: bool, user: str, why: str | None = None) -> list[Job]:
        """A transaction. A job that has nodes stays until its process group has ended."""
        reason = with_reason(f"deleted by {user}", why)
        # Each is looked up anew, since deleting one changes those that depend on it.
        return [self._delete(self._db.jobs[job.id], force, user, reason) for job in jobs]

    def _delete(self, job: Job, force: bool, user: str, reason: str) -> Job:
        now = self._clock.seconds()
        if job.state in WAITING:
            deleted = job.ended(JobState.DONE, now, reason, Outcome.DELETED, user)
            return archive(self._db, deleted, now)
        if job.state is not JobState.EXITING and not job.deleted_by:
            job = job.moved(JobState.KILLING, now, reason, EventKind.DELETED, user, deleted_by=user)
        return self._db.save(replace(job, forced=job.forced or force))

    def own(self, specs: list[Spec], caller: Caller) -> list[Job]:
        """The matches that the caller may touch. Naming another's job outright is refused."""
        for spec in specs:
            if isinstance(user := spec.get("user"), str) and user != ANY:
                caller.acting_as(user)
        named = {spec["jobid"] for spec in specs if isinstance(spec.get("jobid"), int)}
        own = []
        for job in self._listing.select(specs, caller.speaks_for):
            if may_touch(caller, job):
                own.append(job)
            elif job.id in named:
                raise Fault(f"permission denied: job {job.id} belongs to {job.user}")
        return own

    def _changes(self, job: Job, updates: Spec, caller: Caller) -> dict[str, Any]:
        changes = read_changes(self._listing.shown(job), updates, caller)
        if not caller.speaks_for(job.user) and changes.keys() - _HOLDS:
            raise Fault(f"permission denied: only {job.user} may alter job {job.id}")
        if job.state not in WAITING:
            if "queue" in changes:
                raise Fault(f"job {job.id} is {job.state}; it cannot be moved", Code.QUEUE)
            is_longer = (changes.get("walltime_s") or 0) > job.walltime_s
            may_extend = is_longer and caller.is_admin and job.state is JobState.RUNNING
            changes = {field: value for field, value in changes.items() if field not in _HOLDS}
            if changes.keys() - _AT_ANY_TIME - ({"walltime_s"} if may_extend else set()):
                raise Fault(_too_late(job, changes), Code.JOB)
        if updates.get("preemptable") is False and job.state in WAITING:
            target = self._queues.named(changes.get("queue", job.queue))
            if target.preemptable:
                problem = f"every job in queue {target.name} is pre-emptable"
                raise Fault(problem, Code.QUEUE, f"qmove can take job {job.id} to another")
        if "walltime_s" in changes:
            queue = changes.get("queue", job.queue)
            changes["walltime_s"] = self._queues.walltime_s(queue, changes["walltime_s"])
        return changes

    def _apply(self, job: Job, changes: dict[str, Any], user: str) -> Job:
        if not changes:
            return job
        if job.state not in WAITING and "walltime_s" in changes:
            raise Fault(f"job {job.id} has just started; try again", Code.JOB)
        now, was = self._clock.seconds(), job
        job = replace(job, **changes, revision=job.revision + 1)
        job = job.in_queue(self._db.queues.get(job.queue))
        if changes.keys() & _PARENTS:
            job = replace(job, unmet=job.after)
        if changes.keys() & CHECKED_FIELDS:
            job = replace(job, missing=None)  # It has been validated as it is now.
        if changes.keys() & _ADMITTED_ANEW:
            self._queues.admit(job, arriving=int("queue" in changes))
        elif changes.keys() & {"project", "preemptable"}:
            self._queues.require_quota(job)
        if "after" in changes:
            refuse_cycle(self._db, job)
        if altered := sorted(field.removesuffix("_s") for field in changes.keys() - _UNLISTED):
            reason = f"{user} changed: {', '.join(altered)}"
            job = job.moved(job.state, now, reason, EventKind.ALTERED, user)
        return self._db.save(
            settled(self._db, job, now, user, was) if job.state in WAITING else job
        )


def with_reason(news: str, reason: str | None) -> str:
    """A line for a job's timeline, with the reason that somebody has given for it, if any."""
    if not (reason := " ".join((reason or "").split())):
        return news
    if len(reason) > MAX_REASON_CHARS:
        raise Fault(f"a reason may have at most {MAX_REASON_CHARS} characters", Code.JOB)
    return f"{news} ({printable(reason)})"


def _too_late(job: Job, changes: dict[str, Any]) -> str:
    refusal = f"job {job.id} is {job.state}; it cannot be altered"
    if "walltime_s" in changes and job.state is JobState.RUNNING:
        return f"{refusal}, but 'cobaltlike extend {job.id} TIME' gives it more time"
    return refusal


def may_touch(caller: Caller, job: Job) -> bool:
    """Whether the caller may hold, release and delete a job."""
    return caller.speaks_for(job.user) or caller.name in job.user_list
