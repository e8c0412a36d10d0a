"""Taking in new jobs."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from cobaltlike.component.identity import Caller
from cobaltlike.component.peer import Peer
from cobaltlike.core.faults import Code, Fault
from cobaltlike.core.jobs import JobState
from cobaltlike.core.lifecycle import Event
from cobaltlike.core.specs import Spec
from cobaltlike.core.waiting import Clock
from cobaltlike.queue_manager.books import Books, Job
from cobaltlike.queue_manager.queues import Queues
from cobaltlike.queue_manager.requests import filled_in, job_count, read_submissions
from cobaltlike.queue_manager.waiting import refuse_cycle, settled

_SHAPES_AT_ONCE = 50  # Each may take 256 KiB, and a call 16 MiB.


class Submissions:
    def __init__(
        self, books: Books, queues: Queues, system: Peer, allow_root: bool, clock: Clock
    ) -> None:
        self._allow_root = allow_root
        self._books = books
        self._queues = queues
        self._system = system
        self._clock = clock

    async def submit(self, specs: list[Spec], caller: Caller) -> list[Job]:
        """A job for each spec: of an array, the first."""
        requests = read_submissions(specs, caller)
        await self._complete([values for values in requests if not self._earlier(values)])
        return await self._books.write(
            lambda: [self._earlier(values) or self._create(values) for values in requests]
        )

    async def check(self, spec: Spec, caller: Caller) -> Job:
        """The job that a submission would make, if it would be accepted."""
        await self._complete(requests := read_submissions([spec], caller))
        job = self._admitted(requests[0], self._books.likely_next_job_id())
        if job.state is not JobState.QUEUED:
            raise Fault(f"it would be accepted, but has no estimate: {job.events[-1].reason}")
        return job

    def _earlier(self, values: dict[str, Any]) -> Job | None:
        jobid = values.get("submit_key") and self._books.submit_keys.get(_key(values))
        return self._books.find(jobid) if jobid else None

    def _create(self, values: dict[str, Any]) -> Job:
        books = self._books
        job = books.save(self._admitted(values, books.take_job_ids(job_count(values))))
        if job.submit_key:
            books.submit_keys.put(_key(values), job.id)
        if job.array_name:
            books.arrays.put(job.array_name, "")
            for jobid, index in enumerate(values["array"].indexes[1:], start=job.id + 1):
                own = filled_in(values, jobid, index) | {"array": job.id, "array_index": index}
                books.save(replace(job, id=jobid, **own))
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
        self._queues.admit(job, arriving=count)
        if job.after:  # Somebody may have named these ids before they were given out.
            refuse_cycle(self._books, job, set(range(jobid, jobid + count)))
        job = settled(self._books, job, now, job.user)
        if job.immediate and job.state is not JobState.QUEUED:
            raise Fault(f"the job cannot start now: {job.events[-1].reason}", Code.CANNOT_RUN)
        return job

    async def _complete(self, requests: list[dict[str, Any]]) -> None:
        """Fill in what the queue decides, and have the result validated."""
        for values in requests:
            if values["user"] == "root" and not self._allow_root:  # Before a disk is overwritten.
                advice = "submit as another user, or set forker.allow_root"
                raise Fault(f"jobs may not run as root; {advice}", Code.VALIDATION)
            values["walltime_s"] = self._queues.walltime_s(values["queue"], values["walltime_s"])
            values["image"] = values["image"] or self._queues.image(values["queue"])
        counts = await validate(self._system, self._queues, requests)
        for values, count in zip(requests, counts, strict=True):
            values["nodes"] = count


async def validate(system: Peer, queues: Queues, jobs: Iterable[dict[str, Any]]) -> list[int]:
    """How many nodes each job counts as. The system daemon is shown each shape once."""
    shapes: dict[bytes, Spec] = {}
    bindings, keys = cache(queues.binding), []
    for job in jobs:
        shape = {
            "nodecount": job["nodes"],
            "time": job["walltime_s"] / 60,
            "kernel": job.get("image", "default"),
            "kerneloptions": job.get("options", ""),
            "attrs": job.get("attrs", {}),
            **bindings(job["queue"]),
        }
        keys.append(msgspec.json.encode(shape))
        shapes[keys[-1]] = shape
    counts, distinct = [], list(shapes.values())
    for first in range(0, len(distinct), _SHAPES_AT_ONCE):
        counts += await system.call("validate_jobs", distinct[first : first + _SHAPES_AT_ONCE])
    count_of = dict(zip(shapes, counts, strict=True))
    return [count_of[key] for key in keys]


def _key(values: dict[str, Any]) -> str:
    return f"{values['user']} {values['submit_key']}"
