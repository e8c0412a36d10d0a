"""The jobs, indexed as they change, so that no scheduling cycle has to index them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cobaltlike.model.jobs import ACTIVE, JobState, JobSummary
from cobaltlike.model.managed_images import is_managed
from cobaltlike.planner.preemption import Claim
from cobaltlike.planner.prefilter import Kind, kind_of
from cobaltlike.scheduler.paged import PagedDict

_WANTING = (JobState.QUEUED, JobState.DEP_HOLD)


@dataclass
class Backlog:
    """All jobs that have not ended, with indexes of the queued and the active ones."""

    jobs: PagedDict[JobSummary] = field(default_factory=PagedDict)
    kinds: PagedDict[Kind] = field(default_factory=PagedDict)  # Of the queued jobs.
    active: set[int] = field(default_factory=set)
    immediate: set[int] = field(default_factory=set)  # Queued, to run now or not at all.
    #: The jobs with managed images that are queued or wait for a parent.
    managed: PagedDict[JobState] = field(default_factory=PagedDict)
    begins: PagedDict[float] = field(default_factory=PagedDict)  # Of queued jobs that have one.
    #: The pre-emptable jobs that may have nodes, even after their runs. The cycle drops the rest.
    preemptable: set[int] = field(default_factory=set)
    #: Those of the last plan. After a restart they are made again, for the nodes being emptied.
    claims: Mapping[str, Claim] = field(default_factory=dict)

    def note(self, jobid: int, job: JobSummary | None) -> None:
        is_queued = job is not None and job.state is JobState.QUEUED
        self.jobs.put(jobid, job)
        self.kinds.put(jobid, kind_of(job) if job and is_queued else None)
        is_wanting = job is not None and job.state in _WANTING and is_managed(job.image)
        self.managed.put(jobid, job.state if job and is_wanting else None)
        self.begins.put(jobid, job.begin if job and is_queued else None)
        self.active.discard(jobid)
        self.immediate.discard(jobid)
        if job and job.preemptable:
            self.preemptable.add(jobid)
        elif job and job.state in ACTIVE:
            self.preemptable.discard(jobid)
        if job and job.state in ACTIVE:
            self.active.add(jobid)
        elif job and is_queued and job.immediate:
            self.immediate.add(jobid)

    def copy(self) -> "Backlog":
        return Backlog(
            self.jobs.copy(),
            self.kinds.copy(),
            self.active.copy(),
            self.immediate.copy(),
            self.managed.copy(),
            self.begins.copy(),
            self.preemptable.copy(),
            self.claims,
        )
