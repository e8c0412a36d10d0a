"""The columns of qstat."""

import shlex
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from cobaltlike.cli.common.job_history import start_of
from cobaltlike.cli.common.job_requests import roles_text
from cobaltlike.cli.common.output import cell, hosts, moment
from cobaltlike.parsing.durations import as_clock

Job = dict[str, Any]
#: For each field, its value in each job. That is far quicker to send and to read than rows.
JobColumns = dict[str, list[Any]]


class Column(NamedTuple):
    """One column of qstat: the job fields that it needs, its value, and how that is shown."""

    fields: tuple[str, ...]
    value: Callable[[Job], Any] | None  # What it is sorted by, if that is not its only field.
    show: Callable[[Any], object]

    def values(self, jobs: JobColumns) -> list[Any]:
        if self.value is None:
            return jobs[self.fields[0]]
        return list(map(self.value, rows_of({field: jobs[field] for field in self.fields})))

    def cells(self, jobs: JobColumns) -> list[str]:
        """Most values come again and again, and are worked out once."""
        values = self.values(jobs)
        kinds = set(map(type, values)) - {type(None)}
        if kinds == {int} and self.show is str and None not in values:
            return list(map(str, values))
        if len(kinds) > 1 or kinds & {list, dict}:
            absent = cell(self.show(None)) if None in values else ""
            return [absent if value is None else cell(self.show(value)) for value in values]
        shown = {value: cell(self.show(value)) for value in set(values)}
        return list(map(shown.__getitem__, values))


def rows_of(jobs: JobColumns) -> list[Job]:
    return [dict(zip(jobs, row, strict=True)) for row in zip(*jobs.values(), strict=True)]


def _field(name: str, show: Callable[[Any], object] = str) -> Column:
    return Column((name,), None, show)


def _span(seconds: Callable[[Job, float | None], float | None], *fields: str) -> Column:
    """`seconds` also gets the job's start."""
    return Column(
        ("starttime", *fields),
        lambda job: seconds(job, start_of(job)),
        lambda value: "N/A" if value is None else as_clock(value),
    )


def _date(epoch: float | None) -> str:
    form = "%a %b %d %H:%M:%S %Y %z (%Z)"
    return "N/A" if epoch is None else time.strftime(form, time.localtime(epoch))


def _variables(pairs: dict[str, str] | None) -> str:
    return " ".join(f"{key}={value}" for key, value in (pairs or {}).items())


_PLAIN = (
    *("JobID", "JobName", "User", "Nodes", "State", "Mode", "Procs", "Preemptable", "User_Hold"),
    *("Admin_Hold", "Queue", "Index", "Path", "OutputDir", "ErrorPath", "OutputPath", "Command"),
    *("Kernel", "KernelOptions", "ION_Kernel", "ION_KernelOptions", "Project", "Dependencies"),
    *("Notify", "Maxtasktime", "attrs", "dep_frac", "Reason", "Array_ID", "Array_Index"),
)
COLUMNS = {
    **{header: _field(header.lower()) for header in _PLAIN},
    "WallTime": _field("walltime", lambda minutes: as_clock(60 * minutes)),
    "QueuedTime": _span(
        lambda job, start: (start or time.time()) - job["submittime"], "submittime"
    ),
    "RunTime": _span(lambda job, start: start and time.time() - start),
    "TimeRemaining": _span(
        lambda job, start: start and start + 60 * job["walltime"] - time.time(), "walltime"
    ),
    "Score": _field("score", lambda score: float(f"{score:.8g}")),
    "Location": _field("location", lambda names: str(hosts(names))),
    "StartTime": Column(("starttime",), start_of, _date),
    "SubmitTime": _field("submittime", _date),
    "Envs": _field("envs", _variables),
    "Args": _field("args", " ".join),
    "Where": _field("where", lambda text: text or ""),
    "Alike": _field("alike", ",".join),
    "Roles": _field("roles", roles_text),
    "Networks": _field("networks", ",".join),
    "Begin": _field("begin", _date),
    "Put": _field("put", shlex.join),
    "Get": _field("get", shlex.join),
    "S": _field("short_state"),
    "user_list": _field("user_list", ":".join),
    "Geometry": _field("geometry", lambda _: "Any"),
    # One word, so that a row can be split at its blanks.
    "Est_Start_Time": _field("est_start_time", lambda t: t and str(moment(t)).replace(" ", "T")),
}

DEFAULT = ["JobID", "User", "WallTime", "Nodes", "State", "Location"]
_HEAD = [
    *("JobID", "JobName", "User", "WallTime", "QueuedTime", "RunTime", "TimeRemaining", "Nodes"),
    *("State", "Location", "Mode", "Procs", "Preemptable"),
]
FULL = [*_HEAD, "Queue", "StartTime", "Index"]
EVERYTHING = [
    *_HEAD,
    *("User_Hold", "Admin_Hold", "Queue", "StartTime", "Index", "SubmitTime", "Path", "OutputDir"),
    *("ErrorPath", "OutputPath", "Envs", "Command", "Args", "Kernel", "KernelOptions"),
    *("ION_Kernel", "ION_KernelOptions", "Project", "Dependencies", "S", "Notify", "Score"),
    *("Maxtasktime", "attrs", "dep_frac", "user_list", "Geometry", "Est_Start_Time"),
    *("Where", "Alike", "Roles", "Networks", "Begin"),
    *("Put", "Get", "Reason", "Array_ID", "Array_Index"),
]
