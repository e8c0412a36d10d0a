"""Holds the waiting jobs of users who may no longer charge their project."""

from collections.abc import Mapping

from msgspec.structs import replace

from cobaltlike.component.reconciler import Reconciler
from cobaltlike.model.jobs import WAITING, JobState
from cobaltlike.model.lifecycle import EventKind
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.projects.membership import Memberships
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock


class ProjectHolds:
    """Such a job is held as one whose image is missing, and is released in the same way.

    A job that has nodes goes on, and is held if it comes back to the queue.
    """

    def __init__(self, db: QueueManagerState, memberships: Memberships, clock: Clock) -> None:
        self._db = db
        self._memberships = memberships
        self._clock = clock
        self._charged_to = db.jobs.index(lambda job: [job.project], needs="project")
        self.reconciler: Reconciler[str] = Reconciler("project", clock, self._step)
        db.projects.watch(lambda name, old, new: self.reconciler.poke(name))
        db.jobs.watch(self._job_changed)

    def waiting(self, project: str) -> list[Job]:
        return [job for job in self._charged_to[project] if job.state in WAITING]

    async def settle(self, project: str) -> None:
        self.reconciler.poke(project)
        await self.reconciler.rest(project)

    def _job_changed(self, jobid: int, old: Job | None, new: Job | None) -> None:
        if old and new and new.project and _is_free(new) and not _is_free(old):
            self.reconciler.poke(new.project)

    async def _step(self, name: str) -> float | None:
        if (project := self._db.projects.get(name)) is None:
            return None
        began = self._clock.seconds()
        users = {job.user for job in self._charged_to[name] if _is_free(job)}
        refusals = {user: await self._memberships.refusal(user, name) for user in users}
        if any(refusals.values()):
            await self._db.write(lambda: self._hold(name, refusals))
        return None if project.has_ended(began) else project.ends

    def _hold(self, name: str, refusals: Mapping[str, str | None]) -> None:
        now = self._clock.seconds()
        for job in filter(_is_free, self._charged_to[name]):
            if not (why := refusals.get(job.user)):
                continue
            job = replace(job, missing=why)
            if job.state is JobState.QUEUED:
                job = job.moved(JobState.ADMIN_HOLD, now, f"held: {why}", EventKind.BLOCKED)
            self._db.save(job)


def _is_free(job: Job) -> bool:
    """Whether it waits, and is not yet held for something that it lacks."""
    return job.state in WAITING and not job.missing
