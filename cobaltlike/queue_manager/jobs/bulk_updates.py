"""A command on many jobs. It is one commit, so that no job starts while the others are changed."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.arrays import JobName
from cobaltlike.parsing.queries import Spec
from cobaltlike.queue_manager.cobalt_views import JOBS
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.jobs.listing import Listing
from cobaltlike.queue_manager.jobs.updates import JobUpdates, may_touch
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.queue_manager.submission.validation import Validation
from cobaltlike.timing.waiting import together

_SHOWN = ("jobid", "state", "is_active", "reason", "queue", "walltime")


class Edit(Struct, frozen=True):
    """What to change in one job, or in the jobs of one array."""

    name: JobName
    updates: Spec
    defer: bool = False  # Whether to give up a score that an admin has granted.
    also_active: bool = False  # Whether it is meant for jobs that have started, too.


class BulkUpdates:
    """Changes many jobs at once. For each name, the result is its jobs, or a refusal."""

    def __init__(self, db: QueueManagerState, jobs: JobUpdates, listing: Listing) -> None:
        self._db = db
        self._jobs = jobs
        self._listing = listing

    async def delete(
        self, names: Sequence[JobName], force: bool, caller: Caller, reason: str | None = None
    ) -> list[list[Spec] | str]:
        def delete(name: JobName) -> list[Job]:
            specs = self._specs(name, caller)
            return self._jobs.delete_matching(specs, force, caller, caller.name, reason)

        return await together(self._commit(partial(delete, name)) for name in names)

    async def alter(
        self, edits: Sequence[Edit], validation: Validation, caller: Caller
    ) -> list[list[Spec] | str]:
        refusals = [await self._prepare(edit, validation, caller) for edit in edits]

        def alter(edit: Edit, refusal: Fault | None) -> list[Job]:
            if refusal:
                raise refusal.with_traceback(None)
            specs = self._specs(edit.name, caller, edit.also_active)
            if edit.defer:
                self._jobs.rescore(specs, "0", caller, caller.name)
            return self._jobs.apply(specs, edit.updates, caller, caller.name, validation)

        pairs = zip(edits, refusals, strict=True)
        return await together(self._commit(partial(alter, *pair)) for pair in pairs)

    async def _prepare(self, edit: Edit, validation: Validation, caller: Caller) -> Fault | None:
        specs = self._specs(edit.name, caller, edit.also_active)
        try:
            await self._jobs.prepare(specs, edit.updates, caller, caller.name, validation)
        except Unavailable:
            raise
        except Fault as fault:
            return fault
        return None

    async def _commit(self, transaction: Callable[[], list[Job]]) -> list[Spec] | str:
        """Transactions that are handed in together share a commit, and each may fail alone."""
        try:
            jobs = await self._db.write(transaction)
        except Unavailable:
            raise
        except Fault as fault:
            return str(fault)
        return JOBS.report(map(self._listing.shown, jobs), _SHOWN, lambda user: False)

    def _specs(self, name: JobName, caller: Caller, also_active: bool = True) -> list[Spec]:
        """Of an array, those of its jobs that the caller may touch."""
        state: Spec = {} if also_active else {"is_active": False}
        if isinstance(name, int):
            return [{"jobid": name, **state}]
        own = (job for job in self._db.members[name] if may_touch(caller, job))
        return [{"jobid": job.id, **state} for job in own]
