"""What the scheduler tells the queue-manager of a job that must give way."""

from msgspec import Struct

from cobaltlike.model.jobs import JobSummary


class Preemption(Struct, frozen=True, gc=False):
    """The order to end a pre-emptable job's run now. It is void if that run is over."""

    job: JobSummary
    reason: str  # What needs its nodes, such as "job 1234" or "reservation demo".
