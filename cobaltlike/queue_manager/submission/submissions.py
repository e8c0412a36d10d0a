"""Taking in new jobs."""

from typing import Any

from msgspec.structs import replace

from cobaltlike.component.auth.directory import Directory
from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault
from cobaltlike.model.jobs import JobState
from cobaltlike.model.lifecycle import Event
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import quoted
from cobaltlike.queue_manager.jobs.dependencies import reason_of, refuse_cycle, settled
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.jobs.specs import filled_in, job_count, read_submissions
from cobaltlike.queue_manager.queues.queues import Queues
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.queue_manager.submission.validation import Validation, Validations
from cobaltlike.timing.waiting import Clock


class Submissions:
    """Checks new jobs against their queue and the site, and stores them."""

    def __init__(
        self,
        db: QueueManagerState,
        queues: Queues,
        validations: Validations,
        directory: Directory,
        allow_root: bool,
        clock: Clock,
    ) -> None:
        self._allow_root = allow_root
        self._directory = directory
        self._db = db
        self._queues = queues
        self._validations = validations
        self._clock = clock

    async def submit(self, specs: list[Spec], caller: Caller) -> list[Job]:
        """A job for each spec: of an array, the first."""
        return await self.store(read_submissions(specs, caller), caller)

    async def store(self, requests: list[dict[str, Any]], caller: Caller) -> list[Job]:
        """As `submit`, for specs that have been read."""
        with self._validations.open() as validation:
            try:
                await self._complete(requests, caller, validation)
            except Fault:
                # A repeated call gets its jobs, even if they would be refused now.
                new = [values for values in requests if not self._earlier(values)]
                if len(new) == len(requests):
                    raise
                await self._complete(new, caller, validation)
            return await self._db.write(
                lambda: [self._earlier(values) or self._create(values) for values in requests]
            )

    async def check(self, spec: Spec, caller: Caller) -> Job:
        """The job that a submission would make, if it would be accepted."""
        requests = read_submissions([spec], caller)
        with self._validations.open() as validation:
            await self._complete(requests, caller, validation)
        job = self._admitted(requests[0], self._db.likely_next_job_id())
        if job.state is not JobState.QUEUED:
            raise Fault(f"it would be accepted, but has no estimate: {reason_of(job)}")
        return job

    def _earlier(self, values: dict[str, Any]) -> Job | None:
        key = values.get("submit_key")
        jobid = self._db.submit_keys.find(values["user"], key) if key else None
        return self._db.find(jobid) if jobid else None

    def _create(self, values: dict[str, Any]) -> Job:
        db = self._db
        if values.get("script"):
            values = values | {"script": db.keep_script(values["script"])}
        job = db.save(self._admitted(values, db.take_job_ids(job_count(values))))
        if job.submit_key:
            db.submit_keys.add(job.user, job.submit_key, job.id)
        if job.array_name:
            db.arrays.put(job.array_name, "")
            for jobid, index in enumerate(values["array"].indexes[1:], start=job.id + 1):
                own = filled_in(values, jobid, index) | {"array": job.id, "array_index": index}
                db.save(replace(job, id=jobid, **own))
        return job

    def _admitted(self, values: dict[str, Any], jobid: int) -> Job:
        now, count, index = self._clock.seconds(), job_count(values), None
        if array := values.get("array"):
            index = array.indexes[0]
            values = values | {"array": jobid, "array_size": count, "array_limit": array.limit}
        job = Job(
            id=jobid,
            events=(Event(now, JobState.QUEUED.value, f"submitted to queue {values['queue']}"),),
            unmet=values.get("after", ()),
            array_index=index,
            **filled_in(values, jobid, index),
        )
        job = job.in_queue(self._queues.named(job.queue))
        self._queues.admit(job, arriving=count)
        if job.after:  # Somebody may have named these ids before they were given out.
            refuse_cycle(self._db, job, set(range(jobid, jobid + count)))
        job = settled(self._db, job, now, job.user)
        if job.immediate and job.state is not JobState.QUEUED:
            raise Fault(f"the job cannot start now: {reason_of(job)}", Code.CANNOT_RUN)
        return job

    async def _complete(
        self, requests: list[dict[str, Any]], caller: Caller, validation: Validation
    ) -> None:
        """Fill in what the account and the queue decide, and have the result validated."""
        await self._find_accounts(requests, caller)
        without_image = {(one["user"], one["queue"]) for one in requests if not one["image"]}
        for values in requests:
            if values["user"] == "root" and not self._allow_root:  # Before a disk is overwritten.
                advice = "submit as another user, or set forker.allow_root"
                raise Fault(f"jobs may not run as root; {advice}", Code.VALIDATION)
            values["walltime_s"] = self._queues.walltime_s(values["queue"], values["walltime_s"])
            values["image"] = values["image"] or self._queues.image(values["queue"])
            asked = values["user"], values["queue"], values.get("project")
            values["project"] = await validation.project(*asked)
        try:
            counts = await validation.node_counts(requests)
        except Fault as fault:
            for user, queue in sorted(without_image):
                await validation.require_image_unnamed(fault, user, queue)
            raise
        for values, count in zip(requests, counts, strict=True):
            values["nodes"] = count
            values |= validation.image_fields(
                values["user"], values["image"], values.get("user_data"), values.get("roles", ())
            )
        await self._queues.require_members((one["queue"], one["user"]) for one in requests)

    async def _find_accounts(self, requests: list[dict[str, Any]], caller: Caller) -> None:
        """Note each user's uid. A user other than the caller must exist.

        Output goes to the user's home by default.
        """
        names = {values["user"] for values in requests}
        users = {name: await self._directory.recent_user(name) for name in names}
        for values in requests:
            name = values["user"]
            if user := users[name]:
                values["uid"] = user.uid
                values["outputdir"] = values["outputdir"] or user.home
            elif name != caller.name or not values["outputdir"]:
                raise Fault(f"there is no user {quoted(name)}", Code.VALIDATION)
