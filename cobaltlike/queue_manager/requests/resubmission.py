"""Submits an ended job again, or the jobs of an array that did not complete."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault, Unavailable
from cobaltlike.model.arrays import Array, JobName, first_id, job_name
from cobaltlike.model.jobs import JobState
from cobaltlike.model.requests import ResourceRequest
from cobaltlike.model.roles import NodeRole
from cobaltlike.parsing import fields
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import counted, quoted
from cobaltlike.queue_manager.execution.system_client import SystemClient
from cobaltlike.queue_manager.jobs.fields import READERS
from cobaltlike.queue_manager.jobs.job import FILLED_FIELDS, Job, Outcome, Submission
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.queue_manager.submission.submissions import Submissions
from cobaltlike.timing.waiting import Clock, in_slices

#: These belong to one submission, or are worked out for it.
_NOT_REPEATED = {
    *("after", "after_any", "after_failure", "immediate", "keepalive_s", "submit_key", "templates"),
    *("array", "array_index", "array_size", "uid", "digest", "boot_methods", "disk_needed"),
}
_REPEATED = [field for field in Submission.__struct_fields__ if field not in _NOT_REPEATED]
_plain_fields = attrgetter(*(field for field in _REPEATED if field not in FILLED_FIELDS))
_CHANGEABLE = {key: READERS[key] for key in ("queue", "walltime", "project", "user_hold")}
_KEY = {"submit_key": ("submit_key", fields.line)}


@dataclass
class Resubmissions:
    """Makes a new job from history, and has it checked as any other."""

    db: QueueManagerState
    submissions: Submissions
    system: SystemClient
    clock: Clock

    async def resubmit(self, name: JobName, submit_key: str, updates: Spec, caller: Caller) -> Spec:
        """The new job's `jobid`, its `array_size` if it is an array, and perhaps a `message`."""
        changes = _read_changes(submit_key, updates)
        name = _checked_name(name)
        first = self._first(name)
        caller.require_job(first.id, first.user)
        earlier = self.db.submit_keys.find(first.user, submit_key)
        if earlier and (job := self.db.find(earlier)):
            return _reply(job)
        jobs = [first] if isinstance(name, int) else await self._failed_members(name, first)
        values = self._values(jobs) | changes
        await self._require_images(jobs[0])
        (job,) = await self.submissions.store([values], caller)
        return _reply(job)

    def _first(self, name: JobName) -> Job:
        if isinstance(name, int):
            if job := self.db.find(name):
                return job
            raise Fault(f"there is no job {name}", Code.JOB)
        job = self.db.find(first_id(name))
        if job and job.array == job.id:
            return job
        if self.db.arrays.get(name) is not None:
            raise _partly_dropped(name)
        raise Fault(f"there is no array {name}", Code.JOB)

    async def _failed_members(self, name: str, first: Job) -> list[Job]:
        if left := self.db.members.count(name):
            problem = f"array {name} has {counted(left, 'job')} in the queue still"
            raise Fault(f"{problem}; wait, or name single jobs of it", Code.JOB)
        jobids = range(first.id, first.id + (first.array_size or 1))
        jobs = await in_slices(self.clock, jobids, lambda some: map(self.db.find, some))
        if None in jobs:
            raise _partly_dropped(name)
        failed = [job for job in jobs if job and job.outcome is not Outcome.COMPLETED]
        if not failed:
            raise Fault(f"all jobs of array {name} have completed", Code.JOB)
        wanted = _request_of(failed[0])
        if altered := await in_slices(
            self.clock, failed, lambda some: [job for job in some if _request_of(job) != wanted]
        ):
            problem = f"job {failed[0].id} or {altered[0].id} was altered, so they differ"
            raise Fault(f"{problem}; name the jobs of array {name} one by one", Code.JOB)
        return failed

    def _values(self, jobs: Sequence[Job]) -> dict[str, Any]:
        """As `read_submissions` would give them."""
        job = jobs[0]
        _require_repeatable(job)
        values = {field: job.unfilled(field) for field in _REPEATED}
        values["env"] = self.db.records.unfilled_environment(job)
        values["script"] = self.db.scripts.get(job.script) if job.script else None
        if job.script and values["script"] is None:
            raise Fault(f"history has just dropped job {job.id}", Code.JOB)
        # Without their digests, the images are looked up with the user's rights of today.
        values["roles"] = tuple(
            NodeRole(role.name, role.nodes, role.where, role.networks, role.image)
            for role in job.roles
        )
        if job.begin and job.begin <= self.clock.seconds():
            values["begin"] = None
        if job.array is not None:
            indexes = tuple(one.array_index or 0 for one in jobs)
            values["array"] = Array(indexes, values.pop("array_limit"))
            values["full_array_size"] = job.full_array_size or job.array_size
        return values

    async def _require_images(self, job: Job) -> None:
        digests = {job.image: job.digest} | {one.image: one.digest for one in job.roles}
        for image, digest in digests.items():
            if not digest:
                continue
            problem = f"job {job.id} cannot have its image {image} again"
            try:
                (answer,) = await self.system.check_requests(
                    [ResourceRequest(1, 0, job.user, image)]
                )
            except Unavailable:
                raise
            except Fault:
                cause = f"it was removed, is no longer shared with {job.user}, or suits no node"
                raise Fault(f"{problem}: {cause}", Code.VALIDATION) from None
            if not answer.image or answer.image.digest != digest:
                raise Fault(f"{problem}: that name now stands for other bytes", Code.VALIDATION)


def _checked_name(name: JobName) -> JobName:
    try:
        return job_name(str(name))
    except ValueError as error:
        raise Fault(str(error), Code.JOB) from None


def _read_changes(submit_key: str, updates: Spec) -> dict[str, Any]:
    if fixed := updates.keys() - _CHANGEABLE.keys():
        choice = ", ".join(_CHANGEABLE)
        raise Fault(f"only {choice} can be changed here, and not {quoted(min(fixed))}", Code.JOB)
    if not submit_key:
        raise Fault("submit_key is required", Code.VALIDATION)
    spec = updates | {"submit_key": submit_key}
    return fields.read(spec, _CHANGEABLE | _KEY, Code.VALIDATION, _KEY)


def _require_repeatable(job: Job) -> None:
    if job.state is not JobState.DONE:
        raise Fault(f"job {job.id} is {job.state}, and has not ended", Code.JOB)
    if job.is_interactive:
        raise Fault(f"job {job.id} was interactive, so it has no script to run again", Code.JOB)
    if not job.has_inputs_kept:
        problem = f"job {job.id} ended before history kept scripts and environments"
        raise Fault(f"{problem}; submit it with qsub", Code.JOB)


def _request_of(job: Job) -> tuple[Any, ...]:
    """What is the same in all jobs of an array, unless one was altered."""
    return _plain_fields(job), job.environment, *map(job.unfilled, FILLED_FIELDS)


def _partly_dropped(name: str) -> Fault:
    return Fault(f"history has dropped some jobs of array {name}; name single jobs of it", Code.JOB)


def _reply(job: Job) -> Spec:
    by_path = f"{job.command} was not copied at submission, so it runs as it is now"
    return {
        "jobid": job.id,
        "array_size": job.array_size,
        "message": None if job.script else by_path,
    }
