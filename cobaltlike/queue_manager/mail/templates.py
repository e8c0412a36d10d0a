"""What a mail about a job says."""

import shlex
import time

from cobaltlike.model.jobs import JobState
from cobaltlike.parsing.durations import as_clock
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import printable, shortened
from cobaltlike.queue_manager.cobalt_views import JOBS
from cobaltlike.queue_manager.jobs.job import Job

MAX_VALUE_CHARS = 1000


def about(job: Job) -> tuple[str, str]:
    """The subject and the body, for a job that has started, has ended or is back in the queue.

    The subject begins as Cobalt's does, for people's filters, and has no free text.
    """
    facts: dict[str, object] = {
        "JobName": JOBS.fields["jobname"](job),
        "Project": job.project,
        "Command": shlex.join([job.command, *job.args]),
        "CWD": job.cwd or job.outputdir,
        "Nodes": fold(job.location),
        "Image": job.image,
        "WallTime": as_clock(job.walltime_s),
        "SubmitTime": _moment(job.submitted),
        "StartTime": job.started and _moment(job.started),
        "Output": job.started and JOBS.fields["outputpath"](job),
    }
    news = f"starting - {job.queue}"
    if job.run is None and job.ending is None:
        news = f"requeued - {job.queue}"
        facts = {"Reason": job.events[-1].reason, **facts}
    if job.ending and job.state is JobState.DONE:
        news = f"finished - {job.queue} ({job.outcome})"
        facts = {
            "Outcome": f"{job.outcome}: {job.ending.reason}",
            "Exit code": job.exit_status,
            "RunTime": job.started and as_clock(job.ending.time - job.started),
            **facts,
            "EndTime": _moment(job.ending.time),
        }
    lines = (f"{k + ':':12}{_shown(v)}\n" for k, v in facts.items() if v not in (None, ""))
    return f"Cobalt: Job {job.id}/{job.user} {news}", "".join(lines)


def _moment(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(epoch))


def _shown(value: object) -> str:
    return printable(shortened(str(value), MAX_VALUE_CHARS))
