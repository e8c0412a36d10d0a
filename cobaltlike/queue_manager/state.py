"""What the queue-manager stores."""

import hashlib
import sys
from collections.abc import Hashable

from cobaltlike.component.store.store import Store
from cobaltlike.component.store.tables import Archive, Table
from cobaltlike.faults import Code, Fault
from cobaltlike.model.jobs import (
    ACTIVE,
    WAITING,
    Queue,
    Usage,
)
from cobaltlike.model.projects import Project
from cobaltlike.model.quotas import Charges, Quota, holders_of
from cobaltlike.model.reservations import Reservation
from cobaltlike.queue_manager.jobs.job import Job, Submission
from cobaltlike.queue_manager.records.tables import RecordTables
from cobaltlike.queue_manager.submission.submit_keys import SubmitKeys
from cobaltlike.queue_manager.submission.used_images import UsedImages

FIRST_JOB_ID = 1000
MAX_CHOSEN_JOB_ID = 900_000_000  # Leaves room below the nine digits that the commands take.


class QueueManagerState:
    """The queue-manager's tables, with their indexes."""

    def __init__(self, store: Store) -> None:
        self.write = store.write
        self.browse = store.browse
        self.queues: Table[str, Queue] = store.table("queues", Queue)
        self.jobs: Table[int, Job] = store.split_table(
            "jobs", Job, "submissions", Submission.__struct_fields__
        )
        self.history: Archive[int, Job] = store.archive("history", Job)
        self.submit_keys = SubmitKeys(store.archive("submit_keys", int))
        #: By name: how the first of its jobs to fail did so, or nothing.
        self.arrays: Archive[str, str] = store.archive("arrays", str)
        #: By digest, so that the jobs of an array share one.
        self.scripts: Archive[str, bytes] = store.archive("scripts", bytes)
        self.usage: Table[str, Usage] = store.table("usage", Usage)
        self.projects: Table[str, Project] = store.table("projects", Project)
        #: By user.
        self.default_projects: Table[str, str] = store.table("default_projects", str)
        #: By the holder's key.
        self.quotas: Table[str, Quota] = store.table("quotas", Quota)
        self.charges: Table[str, Charges] = store.table("charges", Charges)
        #: A copy of the scheduler's reservations that count against quotas.
        self.user_reservations: Table[str, Reservation] = store.table(
            "user_reservations", Reservation
        )
        #: By job, and not stored: the walltimes that the system daemon is being asked for.
        self.extending: dict[int, list[float]] = {}
        self.counters: Table[str, int] = store.table("counters", int)
        self.jobs_in = self.jobs.index(lambda job: [job.state])
        self.with_unreaped_run = self.jobs.index(lambda job: [True], needs="unreaped")
        self.immediate = self.jobs.index(lambda job: [job.state in WAITING], needs="immediate")
        self.jobs_of = self.jobs.index(lambda job: [(job.queue, job.user)])
        self.jobs_held_by = self.jobs.index(_held_by)
        self.waiting_for = self.jobs.index(lambda job: job.unmet, reads="unmet", needs="unmet")
        self.blocked = self.jobs.index(lambda job: [True], needs="missing")
        self.with_script = self.jobs.index(lambda job: [job.script], needs="script")
        self.members = self.jobs.index(lambda job: [job.array_name], needs="array")
        self.kept_alive = self.jobs.index(lambda job: [True], needs="keepalive_s")
        self.active_in = self.jobs.index(_counted_under, needs="runs")
        self.used_images = UsedImages(store, self.jobs)
        self.records = RecordTables(store, self.scripts, self.with_script)

    def take_job_ids(self, count: int) -> int:
        """The first of so many in a row."""
        first = self.likely_next_job_id()
        self.counters.put("job", first + count - 1)
        return first

    def skip_to_job_id(self, jobid: int) -> None:
        if not (least := self.likely_next_job_id()) <= jobid <= MAX_CHOSEN_JOB_ID:
            choice = f"from {least} to {MAX_CHOSEN_JOB_ID}"
            raise Fault(f"ids are never reused, so the next one must be {choice}", Code.JOB)
        self.counters.put("job", jobid - 1)

    def likely_next_job_id(self) -> int:
        return self.counters.get("job", FIRST_JOB_ID - 1) + 1

    def save(self, job: Job) -> Job:
        return self.jobs.put(job.id, job.in_queue(self.queues.get(job.queue)))

    def keep_script(self, contents: bytes) -> str:
        """Its digest. It is stored for as long as a job in the queue or in history names that."""
        digest = sys.intern(hashlib.sha256(contents).hexdigest())
        if not self.with_script.count(digest):
            self.scripts.put(digest, contents)
        return digest

    def remove(self, job: Job) -> None:
        """Move a job that is done to history."""
        self.jobs.delete(job.id)
        self.history.put(job.id, self.records.keep(job))

    def find(self, jobid: int) -> Job | None:
        """A job, be it in the queue or in history."""
        return self.jobs.get(jobid) or self.history.get(jobid)


def _held_by(job: Job) -> list[Hashable]:
    return [(*holder, job.is_preemptable) for holder in holders_of(job.user, job.project)]


def _counted_under(job: Job) -> list[Hashable]:
    sort = job.queue, job.is_preemptable and not job.provider
    return [sort, (sort, job.user), job.array] if job.state in ACTIVE else []
