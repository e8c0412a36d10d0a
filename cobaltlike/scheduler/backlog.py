"""The jobs, sorted out as they change, so that no pass has to."""

from dataclasses import dataclass, field

from cobaltlike.core.jobs import ACTIVE, JobState, JobSummary
from cobaltlike.planner.sieve import Kind, kind_of


@dataclass
class Backlog:
    kinds: dict[int, Kind] = field(default_factory=dict)  # Of the queued jobs.
    active: set[int] = field(default_factory=set)
    impatient: set[int] = field(default_factory=set)  # Queued, to run now or not at all.

    def note(self, jobid: int, job: JobSummary | None) -> None:
        self.kinds.pop(jobid, None)
        self.active.discard(jobid)
        self.impatient.discard(jobid)
        if job and job.state in ACTIVE:
            self.active.add(jobid)
        elif job and job.state is JobState.QUEUED:
            self.kinds[jobid] = kind_of(job)
            if job.immediate:
                self.impatient.add(jobid)

    def copy(self) -> "Backlog":
        return Backlog(self.kinds.copy(), self.active.copy(), self.impatient.copy())
