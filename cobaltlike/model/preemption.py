"""The orders that end a run before its time, and how long they take."""

from msgspec import Struct

from cobaltlike.model.jobs import JobSummary

#: The longest that a pre-empted run may take to remove its working folders, or to move into place
#: the outputs that have arrived.
TIDY_S = 30


class Preemption(Struct, frozen=True, gc=False):
    """The order to end a pre-emptable job's run now. It is void if that run is over."""

    job: JobSummary
    reason: str  # What needs its nodes, such as "job 1234" or "reservation demo".


def give_way_s(job: JobSummary, grace_s: float, copy_s: float) -> float:
    """The longest time from a Preemption until the job's nodes are released for their clean-up.

    `grace_s` is `queue_manager.preempt_grace_s`, and `copy_s` is `system.staging_timeout_s`.
    """
    has_folders = job.has_inputs or job.has_outputs or job.has_working_folder
    return grace_s + job.has_outputs * copy_s + has_folders * TIDY_S
