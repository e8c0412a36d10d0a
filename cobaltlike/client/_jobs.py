"""Job requests and statuses, and their conversion to and from RPC specs."""

import os
import shutil
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from typing import Any

from cobaltlike.client._connection import new_submit_key
from cobaltlike.client._needs import Moment, Role, epoch_of, listed, role_specs
from cobaltlike.client._shell import Command, StrPath, words_of
from cobaltlike.client._submitted_files import (
    first_image,
    has_parents,
    on_the_wire,
    read_script,
    require_interpreter,
)
from cobaltlike.client._submitted_inputs import require_inputs, unstaged_warning
from cobaltlike.faults import Fault

Attributes = Mapping[str, str | int | float | bool]
Spec = dict[str, Any]

_CASES_TRIED = 20


@dataclass(frozen=True)
class Job:
    """A batch job to submit. Text is for /bin/sh; a list is a program and its arguments."""

    command: Command
    _: KW_ONLY
    nodes: int = 1  #: With roles, it is their sum.
    walltime: str | float | None = None  #: As qsub's -t: "1h30m", "01:30:00", or minutes.
    queue: str | None = None
    image: str | None = None
    kernel_options: str | None = None
    user_data: str | None = None  #: The text itself, for cloud-init in a managed image.
    attrs: Attributes = field(default_factory=dict)
    where: str | None = None
    alike: Sequence[str] = ()
    roles: Mapping[str, Role | int] = field(default_factory=dict)
    networks: Sequence[str] = ()
    begin: Moment | None = None
    name: str | None = None
    project: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: StrPath = "."
    stdout: StrPath | None = None
    stderr: StrPath | None = None
    log: StrPath | None = None
    after: Sequence[int] = ()  #: These must complete.
    after_any: Sequence[int] = ()  #: These must end, in any way.
    after_failure: Sequence[int] = ()  #: These must end, and not complete.
    put: Sequence[StrPath] = ()  #: Each is SOURCE or SOURCE > TARGET, as for qsub --put.
    get: Sequence[StrPath] = ()
    preemptable: bool = False  #: It may have to give its nodes up to another job.


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    """A job as it was when we asked. Times are in epoch seconds."""

    id: int
    name: str | None
    user: str
    queue: str
    state: str
    reason: str
    hosts: tuple[str, ...]
    roles: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    outcome: str | None
    exit_status: int | None
    submitted: float
    started: float | None
    ended: float | None

    @property
    def ok(self) -> bool:
        return self.outcome == "completed"


STATUS_FIELDS = dict.fromkeys(
    (
        *("jobid", "jobname", "user", "queue", "state", "reason", "location", "outcome"),
        *("exit_status", "submittime", "starttime", "endtime", "roles"),
    ),
    "*",
)


def status_from(row: Spec) -> JobStatus:
    return JobStatus(
        id=row["jobid"],
        name=None if row["jobname"] == "N/A" else row["jobname"],
        user=row["user"],
        queue=row["queue"],
        state=row["state"],
        reason=row["reason"],
        hosts=tuple(row["location"] or ()),
        roles={role["name"]: tuple(role["location"] or ()) for role in row["roles"] or ()},
        outcome=row["outcome"],
        exit_status=row["exit_status"],
        submitted=row["submittime"],
        started=None if row["starttime"] == "-1" else float(row["starttime"]),
        ended=row["endtime"],
    )


def specs_of(jobs: Iterable[Job]) -> list[Spec]:
    """The specs for add_jobs. Each has a submit key, so the call may be repeated."""
    key = new_submit_key()
    places: dict[tuple[StrPath, str], tuple[str, str]] = {}
    common = {
        "umask": own_umask(),
        "path": os.environ.get("PATH"),
        "submithost": os.uname().nodename,
    }
    specs = []
    for number, job in enumerate(jobs):
        (first, *arguments) = words_of(job.command)
        if (job.cwd, first) not in places:
            cwd = _folder(job.cwd)
            places[job.cwd, first] = cwd, _program(first, cwd)
        cwd, program = places[job.cwd, first]
        optional = {
            "args": arguments,
            "queue": job.queue,
            "kernel": job.image,
            "kerneloptions": job.kernel_options,
            "user_data": job.user_data,
            "attrs": dict(job.attrs),
            "where": job.where,
            "alike": listed("alike", job.alike),
            "roles": role_specs(job.roles),
            "networks": listed("networks", job.networks),
            "begin": epoch_of(job.begin),
            "preemptable": job.preemptable,
            "jobname": job.name,
            "project": job.project,
            "envs": dict(job.env),
            "outputpath": job.stdout and os.fspath(job.stdout),
            "errorpath": job.stderr and os.fspath(job.stderr),
            "cobalt_log_file": job.log and os.fspath(job.log),
            "all_dependencies": listed("after", job.after),
            "after_any": listed("after_any", job.after_any),
            "after_failure": listed("after_failure", job.after_failure),
            "put": _texts("put", job.put),
            "get": _texts("get", job.get),
        }
        spec: Spec = {
            "submit_key": f"{key}.{number}",
            "command": program,
            "outputdir": cwd,
        }
        spec |= {"nodes": _node_count(job), "walltime": job.walltime, **common}
        specs.append(spec | {name: value for name, value in optional.items() if value})
    return specs


def _node_count(job: Job) -> int:
    """A count that contradicts the roles is sent as it is, and refused."""
    if not job.roles or job.nodes != 1:
        return job.nodes
    return sum(role.nodes if isinstance(role, Role) else role for role in job.roles.values())


def with_scripts(specs: list[Spec], server: str | None) -> list[Spec]:
    """Add each job's script to its spec. A script that jobs share is sent only once."""
    scripts: dict[str, bytes | None] = {}
    checked = set()
    for spec in specs:
        path = spec["command"]
        if path not in scripts:
            scripts[path] = read_script(path)
            spec["script"] = on_the_wire(scripts[path])
        elif scripts[path] is not None:
            spec["same_script"] = True
        setting = spec["outputdir"], spec.get("queue"), spec.get("envs", {}).get("PATH")
        case = (path, *setting, first_image(spec), has_parents(spec))
        if case not in checked:
            require_interpreter(spec, scripts[path], server)
            checked.add(case)
    return specs


def require_files(specs: list[Spec], server: str | None) -> None:
    """Check the staged files, once for all jobs that name the same."""
    cases = {_files_of(spec): spec for spec in specs if "put" in spec or "get" in spec}
    for spec in cases.values():
        require_inputs(spec, server)


def first_warning(specs: list[Spec], rows: list[Spec], server: str | None) -> str | None:
    """For the first of these submitted jobs whose script will miss its files."""
    cases: dict[object, tuple[Spec, Spec]] = {}
    for spec, row in zip(specs, rows, strict=True):
        if row["image_digest"] or "put" in spec or "get" in spec:
            case = spec["command"], *spec.get("args", ()), row["kernel"], _files_of(spec)
            cases.setdefault(case, (spec, row))
    for spec, row in islice(cases.values(), _CASES_TRIED):
        with suppress(Fault, OSError):  # The script may have changed, and the jobs are in.
            if warning := unstaged_warning(spec, row, read_script(spec["command"]), "", server):
                return f"job {row['jobid']}: {warning}"
    return None


def _files_of(spec: Spec) -> object:
    put, get = (tuple(spec.get(key, ())) for key in ("put", "get"))
    return spec["outputdir"], put, get, has_parents(spec)


def _texts(name: str, entries: Sequence[StrPath]) -> list[str]:
    return [os.fspath(entry) for entry in listed(name, entries)]


def _folder(path: StrPath) -> str:
    folder = os.path.abspath(path)
    if not os.path.isdir(folder):
        raise Fault(f"cwd: there is no folder {folder}")
    return folder


def _program(name: str, cwd: str) -> str:
    path = os.path.normpath(os.path.join(cwd, name)) if "/" in name else shutil.which(name)
    if path is None or not os.path.isfile(path):
        raise Fault(f"{name}: no such program")
    if not os.access(path, os.X_OK):
        raise Fault(f"{name} is not executable; run: chmod +x {path}")
    return os.path.abspath(path)


def own_umask() -> int:
    """The process's umask. os.umask is quicker, but changes it, which other threads could see."""
    if threading.active_count() > 1:
        with suppress(OSError, IndexError), open("/proc/self/status", "rb") as status:
            return int(status.read().partition(b"\nUmask:")[2].split()[0], 8)
    mask = os.umask(0o077)
    os.umask(mask)
    return mask
