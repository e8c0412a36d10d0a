"""Which of a log's jobs can be replayed."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from cobaltlike.simulator.swf import Entry

MAX_NODES = 1_000_000


class Workload(NamedTuple):
    """The jobs of a log that can be replayed, and how many were dropped for each reason."""

    jobs: list[Entry]  # In the order of submission.
    dropped: Counter[str]


def usable(entries: Iterable[Entry], nodes: int, use_run_times: bool) -> Workload:
    """With `use_run_times`, a job that asked for no time has asked for what it used."""
    jobs = []
    dropped = Counter[str]()
    for job in entries:
        if use_run_times and job.requested_s <= 0:
            job = job._replace(requested_s=job.run_s)
        if flaw := _flaw(job, nodes):
            dropped[flaw] += 1
        else:
            jobs.append(job._replace(run_s=min(job.run_s, job.requested_s)))
    return Workload(sorted(jobs, key=lambda job: job.submitted), dropped)


def _flaw(job: Entry, nodes: int) -> str | None:
    flaws = {
        "no size": job.size <= 0,
        "a size over the machine": job.size > nodes,
        "no run time": job.run_s <= 0,
        "no requested time": job.requested_s <= 0,
        "no submit time": job.submitted < 0,
    }
    return next((flaw for flaw, found in flaws.items() if found), None)
