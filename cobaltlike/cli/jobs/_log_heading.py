"""The first lines of a job's .cobaltlog, which qsub writes."""

import os
from typing import Any

from cobaltlike.host import job_log
from cobaltlike.parsing.text import printable


def begin_log(job: dict[str, Any]) -> None:
    """Rocoto needs these lines. Flags and arguments are left out, since others may read the log."""
    if job["array_size"] or not job["command"]:
        return
    heading = f"Jobid: {job['jobid']}\nqsub {printable(job['command'])}\n"
    submitted = job_log.stamped(f"submitted with cwd set to: {printable(job['cwd'])}")
    own_umask = os.umask(job["umask"])
    job_log.append(job["cobalt_log_file"], heading + submitted)
    os.umask(own_umask)
