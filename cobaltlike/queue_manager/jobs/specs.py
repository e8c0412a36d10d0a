"""Reads the specs of add_jobs and set_jobs into a job's typed fields."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault
from cobaltlike.model.failure_policy import OnPreempt
from cobaltlike.model.roles import each_has_image
from cobaltlike.parsing import fields
from cobaltlike.parsing.durations import MAX_S
from cobaltlike.parsing.queries import ANY, Spec
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.parsing.where import parse_where
from cobaltlike.queue_manager.cobalt_views import JOBS
from cobaltlike.queue_manager.jobs.fields import ALTERABLE, FOR_ADMINS, READERS
from cobaltlike.queue_manager.jobs.job import FILLED_FIELDS, Job
from cobaltlike.queue_manager.requests.parents import KINDS, with_parents
from cobaltlike.queue_manager.requests.roles import check_networks, node_count

MAX_BATCH = 10_000
MAX_JOB_BYTES = 256 * 1024
MAX_BATCH_BYTES = 64 * 2**20
MAX_BATCH_VALUES = 50_000


#: For each feature of other machines, whether a value asks for it.
_UNSUPPORTED: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(["geometry", "ion_kerneloptions", "run_project"], bool),
    "ion_kernel": lambda value: bool(value) and value != "default",
    "script_preboot": lambda value: value is False,
}
#: Cobalt's qalter sends its own flags along, and an estimate may have moved since it was fetched.
_NO_CHANGE = ("debug", "defer", "verbose", "est_start_time")
#: An interactive job only holds nodes, until it is deleted or its walltime ends.
_IDLE = {"command": "/bin/sleep", "args": [str(MAX_S)]}
_NOW_AND_LATER = "a job that asks to run now or not at all cannot have a time to begin"
_INDEX = re.compile(r"\$COBALT_ARRAY_INDEX(?![A-Za-z0-9])|\$\{COBALT_ARRAY_INDEX\}")
_JOBID = re.compile(r"\$(?:jobid|COBALT_JOBID)(?![A-Za-z0-9])|\$\{(?:jobid|COBALT_JOBID)\}")


def read_submissions(specs: list[Spec], caller: Caller) -> list[dict[str, Any]]:
    """The fields of each new job. Keys that mean nothing here are passed over, as in Cobalt."""
    requests = _with_few_values(_submission(spec, caller) for spec in specs[: MAX_BATCH + 1])
    _share_scripts(requests)
    if sum(map(job_count, requests)) > MAX_BATCH:
        raise Fault(f"one call may add at most {MAX_BATCH:,} jobs", Code.JOB)
    if sum(job_count(values) * _size(values) for values in requests) > MAX_BATCH_BYTES:
        limit = f"{MAX_BATCH_BYTES >> 20} MiB"
        raise Fault(f"the jobs of one call, with their environments, may take {limit}", Code.JOB)
    return requests


def job_count(values: dict[str, Any]) -> int:
    return len(values["array"].indexes) if values.get("array") else 1


def read_changes(job: Job, updates: Spec, caller: Caller) -> dict[str, Any]:
    """The fields that these updates really change. Cobalt's clients repeat the unchanged ones."""
    shown = JOBS.report([job], updates, caller.speaks_for)[0]
    if job.run is None and "preemptable" in shown:
        shown["preemptable"] = job.preemptable  # Its own wish outlasts a move to another queue.
    news = {key: value for key, value in updates.items() if value != shown[key]}
    _refuse_unsupported(news)
    for key in (*_NO_CHANGE, *_UNSUPPORTED):
        news.pop(key, None)
    if fixed := news.keys() - ALTERABLE.keys() - FOR_ADMINS.keys():
        key = min(fixed)
        hint = "" if key in JOBS.fields else suggestion(key, ALTERABLE)
        raise Fault(f"a job's {quoted(key)} cannot be changed{hint}", Code.JOB)
    changes = filled_in(_read(news, caller), job.id, job.array_index)
    templates = changes.pop("templates", {})
    kept = {field: it for field, it in job.templates.items() if field not in changes}
    changes["templates"] = kept | templates
    if not changes.keys().isdisjoint(KINDS):
        changes = with_parents(changes, job)
    if job.roles or "roles" in changes:
        changes |= node_count(changes, changes.get("roles", job.roles))
    if "image" in changes and "roles" not in changes and each_has_image(job.roles):
        problem = f"each role of job {job.id} names its own image"
        raise Fault(f"{problem}; give the roles again to change one", Code.VALIDATION)
    if changes.keys() & {"roles", "networks"}:
        check_networks(changes.get("networks", job.networks), changes.get("roles", job.roles))
    attrs, outputs = changes.get("attrs", job.attrs), changes.get("get", job.get)
    _require_own_checkpoints(attrs, outputs, job.array is not None)
    if job.immediate and changes.get("begin"):
        raise Fault(_NOW_AND_LATER, Code.VALIDATION)
    if job.run and "preemptable" in changes:
        raise Fault(f"job {job.id} is {job.state}; it cannot be altered", Code.JOB)
    return {field: value for field, value in changes.items() if value != getattr(job, field)}


def filled_in(values: dict[str, Any], jobid: int, index: int | None) -> dict[str, Any]:
    """Put in the id for $jobid, in the fields where Cobalt does, and likewise an array's index.

    What is replaced goes into `templates`, for a resubmission.
    """

    def fill(text: str) -> str:
        text = _JOBID.sub(str(jobid), text)
        return text if index is None else _INDEX.sub(str(index), text)

    filled = dict(values)
    templates = {}
    for field in filter(values.get, FILLED_FIELDS):
        old = values[field]
        if field == "env":
            filled[field] = new = {key: fill(text) for key, text in old.items()}
            if replaced := {key: text for key, text in old.items() if text != new[key]}:
                templates[field] = replaced
        else:
            filled[field] = fill(old) if isinstance(old, str) else tuple(map(fill, old))
            if filled[field] != old:
                templates[field] = old
    if templates:
        filled["templates"] = templates
    return filled


def _submission(spec: Spec, caller: Caller) -> dict[str, Any]:
    _refuse_unsupported(spec)
    if spec.get("mode") == "interactive" and spec.get("command") in (None, False, "", ANY):
        spec = spec | _IDLE
    if has_roles := spec.get("roles") and spec["roles"] != ANY:
        spec = spec | {"nodes": spec.get("nodes") or ANY}
    required = ("walltime", "command") if has_roles else ("nodes", "walltime", "command")
    values = _read(spec, caller, required)
    values["user"] = caller.acting_as(values.get("user"))
    if not values["command"]:
        raise Fault("command is required", Code.VALIDATION)
    if values.get("array") and values.get("immediate"):
        raise Fault("an array cannot ask to run now or not at all", Code.VALIDATION)
    _require_own_checkpoints(values.get("attrs"), values.get("get"), bool(values.get("array")))
    if values.get("begin") and values.get("immediate"):
        raise Fault(_NOW_AND_LATER, Code.VALIDATION)
    if spec.get("kernel") in (None, False, "", ANY):
        values["image"] = None  # The queue's.
    if has_roles or values.get("networks"):
        roles = values.get("roles", ())
        values |= node_count(values, roles)
        check_networks(values.get("networks", ()), roles)
        if each_has_image(roles):
            values["image"] = roles[0].image
    if not values.keys().isdisjoint(KINDS):
        values = with_parents(values)
    values["outputdir"] = values.get("outputdir") or values.get("cwd")
    return {"queue": "default", **values}


def _require_own_checkpoints(attrs: Any, outputs: Any, is_in_array: bool) -> None:
    """The outputs of an array's job never replace what another run of that array has left."""
    if is_in_array and outputs and (attrs or {}).get("on_preempt") == OnPreempt.RESUME:
        advice = "submit its jobs one by one, or keep their checkpoints on a shared file system"
        raise Fault("an array with outputs cannot have on_preempt=resume", Code.VALIDATION, advice)


def _with_few_values(requests: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Stops reading once their expressions are too large, since a short range is much work."""
    read, seen, total = [], {""}, 0
    for values in requests:
        read.append(values)
        for where in [values.get("where", ""), *(role.where for role in values.get("roles", ()))]:
            if where not in seen:
                seen.add(where)
                total += parse_where(where).size
        if total > MAX_BATCH_VALUES:
            limit = f"the limit of {MAX_BATCH_VALUES:,} values and names"
            raise Fault(f"the expressions of one call have more than {limit}", Code.VALIDATION)
    return read


def _share_scripts(requests: list[dict[str, Any]]) -> None:
    """A job with `same_script` gets the script that an earlier one has sent for its command."""
    scripts: dict[str, bytes] = {}
    for values in requests:
        command = values["command"]
        if values.pop("same_script", False):
            if command not in scripts:
                problem = f"no earlier job of this call has a script for {quoted(command)}"
                raise Fault(f"same_script: {problem}", Code.VALIDATION)
            values["script"] = scripts[command]
        elif values.get("script") is not None:
            scripts[command] = values["script"]


def _read(spec: Spec, caller: Caller, required: tuple[str, ...] = ()) -> dict[str, Any]:
    for key in FOR_ADMINS.keys() & spec.keys():
        if not caller.is_admin and spec[key] != ANY and (spec[key] or not required):
            raise Fault(f"permission denied: only admins may set {key}, and you are {caller.name}")
    values = fields.read(spec, READERS, Code.VALIDATION, required)
    if _size(values) > MAX_JOB_BYTES:
        limit = f"{MAX_JOB_BYTES // 1024} KiB"
        raise Fault(f"a job, with its arguments and environment, may take {limit}", Code.VALIDATION)
    return values


def _size(values: dict[str, Any]) -> int:
    """Of each job that these values make."""
    return len(msgspec.json.encode(values | {"array": None, "script": None}))


def _refuse_unsupported(spec: Spec) -> None:
    for key, asks in _UNSUPPORTED.items():
        if key in spec and spec[key] != ANY and asks(spec[key]):
            what = "disable_preboot" if key == "script_preboot" else key
            raise Fault(f"{what} is not supported: it is for Blue Gene machines", Code.UNSUPPORTED)
