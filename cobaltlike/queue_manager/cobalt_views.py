"""Jobs and queues in Cobalt's terms."""

import os
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any

from cobaltlike.model.jobs import ACTIVE, JobState, Queue
from cobaltlike.parsing.durations import as_minutes
from cobaltlike.parsing.queries import View
from cobaltlike.queue_manager.jobs.dependencies import reason_of
from cobaltlike.queue_manager.jobs.fields import PRIVATE, READERS, WRITE_ONLY
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.requests.roles import shown_roles

_LETTERS = {
    JobState.QUEUED: "Q",
    JobState.STARTING: "R",
    JobState.RUNNING: "R",
    JobState.KILLING: "K",
    JobState.EXITING: "E",
    JobState.DONE: "E",
}


def output_file(job: Job, chosen: str | None, suffix: str) -> str:
    default = os.devnull if job.is_interactive else f"{job.id}.{suffix}"
    return os.path.join(job.outputdir, chosen or default)


def _name(job: Job) -> str:
    stem = os.path.basename(job.outputpath or "").removesuffix(".output")
    return job.name or (stem if job.outputpath not in (None, os.devnull) else "N/A")


def _dependencies(job: Job) -> str:
    """A star marks one that is met."""
    unmet = set(job.unmet)
    kinds = dict.fromkeys(job.after_any, "any:") | dict.fromkeys(job.after_failure, "failure:")
    return ", ".join(
        f"{kinds.get(parent, '')}{parent}{'' if parent in unmet else '*'}" for parent in job.after
    )


def _last_eviction(job: Job) -> str | None:
    """Why the latest of its earlier runs was pre-empted or stopped, if it was."""
    eviction = job.earlier[-1].eviction if job.earlier else None
    return eviction.reason if eviction else None


def _warning(job: Job) -> str | None:
    warnings = []
    if job.state is JobState.DEP_FAIL:
        warnings.append(reason_of(job))
    if job.unmailed:
        warnings.append("no mail will be sent: the admins have not set mail.server")
    return "; ".join(warnings) or None


_SETTABLE = {key: field for key, (field, _) in READERS.items() if key not in WRITE_ONLY}
_PLAIN = (
    *("exit_status", "requeues", "preemptions", "provider", "missing", "deleted_by"),
    *("array_index", "array_size", "array_limit"),
)

JOBS: View[Job] = View(
    "jobid",
    {
        "tag": lambda job: "job",
        **{key: attrgetter(field) for key, field in _SETTABLE.items()},
        **{name: attrgetter(name) for name in _PLAIN},
        "jobid": attrgetter("id"),
        "jobname": _name,
        "user_list": lambda job: [job.user, *(user for user in job.user_list if user != job.user)],
        "state": lambda job: "maxrun_hold" if job.at_limit else str(job.state),
        "short_state": lambda job: "H" if job.at_limit else _LETTERS.get(job.state, "H"),
        "events": lambda job: [event.shown() for event in job.events],
        "notify": lambda job: ":".join(job.notify) or None,
        "overflowed": lambda job: bool(job.run and job.run.is_overflow),
        "array_id": attrgetter("array"),
        "est_start_time": attrgetter("estimated_start"),
        "ion_kernel": lambda job: "default",
        "preemptable": attrgetter("is_preemptable"),
        "script_preboot": lambda job: True,
        "reason": reason_of,
        "outcome": lambda job: job.outcome and job.outcome.value,
        "message": _warning,
        "warning": _warning,
        "in_grace": attrgetter("is_in_grace"),
        "last_eviction": _last_eviction,
        "score": lambda job: float(job.score),
        "procs": lambda job: job.procs or job.nodes,
        "walltime": lambda job: as_minutes(job.walltime_s),
        "walltime_p": lambda job: as_minutes(job.walltime_s),
        "image_digest": attrgetter("digest"),
        "kerneloptions": lambda job: job.options or None,
        "where": lambda job: job.where or None,
        "alike": lambda job: list(job.alike),
        "roles": lambda job: shown_roles(job.roles, job.location),
        "networks": lambda job: list(job.networks),
        "args": lambda job: list(job.args),
        "put": lambda job: list(job.put),
        "get": lambda job: list(job.get),
        "cwd": lambda job: job.cwd or job.outputdir,
        "outputpath": lambda job: output_file(job, job.outputpath, "output"),
        "errorpath": lambda job: output_file(job, job.errorpath, "error"),
        "cobalt_log_file": lambda job: output_file(job, job.logpath, "cobaltlog"),
        "all_dependencies": lambda job: [str(parent) for parent in job.after_success],
        "after_any": lambda job: [str(parent) for parent in job.after_any],
        "after_failure": lambda job: [str(parent) for parent in job.after_failure],
        "dependencies": _dependencies,
        "location": lambda job: list(job.location) or None,
        "resid": lambda job: job.run and job.run.resid,
        "runid": lambda job: job.runs or None,
        "submittime": attrgetter("submitted"),
        "starttime": lambda job: "-1" if job.started is None else f"{job.started:.2f}",
        "endtime": lambda job: job.ending and job.ending.time,
        "is_runnable": lambda job: job.state is JobState.QUEUED and not job.at_limit,
        "is_active": lambda job: job.state in ACTIVE,
        "has_resources": lambda job: job.state in ACTIVE,
        "has_completed": lambda job: job.state is JobState.DONE,
    },
    private=PRIVATE,
    also_matches={
        "user": attrgetter("user_list"),
        # Cobalt's qselect sends these two as text.
        "nodes": lambda job: [str(job.nodes)],
        "walltime": lambda job: [str(as_minutes(job.walltime_s))],
    },
)
#: The reply to a submission. Cobalt's qsub would print a `message` with the id.
NEW_JOBS = replace(JOBS, fields={**JOBS.fields, "message": lambda job: None})


def _restriction(field: str, show: Callable[[Any], object] = str) -> Callable[[Queue], str | None]:
    """Cobalt keeps restrictions as text."""
    return lambda queue: None if (value := getattr(queue, field)) is None else str(show(value))


def _time_limit(field: str) -> Callable[[Queue], str | float | None]:
    """Cobalt's clients pass it to int(), which takes a fraction only as a number."""

    def show(queue: Queue) -> str | float | None:
        minutes = None if (seconds := getattr(queue, field)) is None else as_minutes(seconds)
        return str(minutes) if isinstance(minutes, int) else minutes

    return show


COUNTS = ("maxqueued", "maxuserjobs", "maxrunning", "maxusernodes", "maxtotaljobs", "totalnodes")

QUEUES: View[Queue] = View(
    "name",
    {
        "tag": lambda queue: "queue",
        "name": attrgetter("name"),
        "state": lambda queue: queue.state.value,
        "policy": attrgetter("policy"),
        "kernel": attrgetter("image"),
        "priority": attrgetter("priority"),
        "preemptable": attrgetter("preemptable"),
        "users": _restriction("users", ":".join),
        "mintime": _time_limit("mintime_s"),
        "maxtime": _time_limit("maxtime_s"),
        "adminemail": _restriction("adminemail", ":".join),
        "groups": _restriction("groups", ":".join),
        "maxnodehours": _restriction("maxnodehours", "{:g}".format),
        "provider": attrgetter("provider"),
        "overflow": _time_limit("overflow_s"),
        **{name: _restriction(name) for name in (*COUNTS, "cron", "maxleased")},
    },
)
