"""The job fields that callers can set: for each key on the wire, the record's field and its reader.

A key that is listed here is also shown in replies, as it is unless cobalt_views.py says otherwise.
"""

from typing import Any

from cobaltlike.faults import Fault
from cobaltlike.model.arrays import Array, parse_array
from cobaltlike.parsing import fields, staged_files
from cobaltlike.parsing.fields import optional
from cobaltlike.parsing.text import quoted
from cobaltlike.queue_manager.requests import roles
from cobaltlike.queue_manager.requests.parents import parents

_YEAR_3000 = 32_503_680_000


def _fraction(value: Any) -> float:
    if not 0 <= (number := fields.number(value)) <= 1:
        raise ValueError(f"{quoted(value)} is not from 0 to 1")
    return number


def _keepalive(value: Any) -> float:
    if (seconds := fields.seconds(value)) < 1:
        raise ValueError(f"{quoted(value)} is less than a second")
    return seconds


def _begin(value: Any) -> float:
    if not 0 < (time := fields.number(value)) < _YEAR_3000:
        raise ValueError(
            f"{quoted(value)} is not a time in seconds since 1970, before the year 3000"
        )
    return time


def _array(value: Any) -> Array:
    return parse_array(fields.text(value))


def _staged(value: Any, are_outputs: bool = False) -> tuple[str, ...]:
    texts = fields.listed(fields.text)(value)
    if len(texts) > staged_files.MAX_ENTRIES:
        raise ValueError(f"a job may have at most {staged_files.MAX_ENTRIES:,} entries here")
    try:
        for source, _ in map(staged_files.source_and_target, texts):
            if are_outputs:
                staged_files.split(source)
    except Fault as fault:
        raise ValueError(str(fault)) from None
    return tuple(dict.fromkeys(texts))


_FILE = optional(fields.line)
ALTERABLE: fields.Readers = {
    "queue": ("queue", optional(fields.line, "default")),
    "jobname": ("name", optional(fields.line)),
    "project": ("project", optional(fields.line)),
    "nodes": ("nodes", fields.integer),
    "procs": ("procs", optional(fields.positive)),
    "walltime": ("walltime_s", optional(fields.minutes)),
    "kernel": ("image", optional(fields.line, "default")),
    "kerneloptions": ("options", optional(fields.kernel_options, "")),
    "attrs": ("attrs", optional(fields.attributes, {})),
    "where": ("where", optional(roles.where, "")),
    "alike": ("alike", optional(roles.alike, ())),
    "roles": ("roles", optional(roles.roles, ())),
    "networks": ("networks", optional(roles.networks, ())),
    "begin": ("begin", optional(_begin)),
    "preemptable": ("preemptable", optional(fields.flag, False)),
    "mode": ("mode", optional(fields.name, "script")),
    "envs": ("env", optional(fields.environment, {})),
    "outputpath": ("outputpath", _FILE),
    "errorpath": ("errorpath", _FILE),
    "cobalt_log_file": ("logpath", _FILE),
    "user_list": ("user_list", optional(fields.colon_set(fields.account), ())),
    "user_hold": ("user_hold", optional(fields.flag, False)),
    "all_dependencies": ("after_success", optional(parents, ())),
    "after_any": ("after_any", optional(parents, ())),
    "after_failure": ("after_failure", optional(parents, ())),
    "notify": ("notify", optional(fields.mailboxes, ())),
    "put": ("put", optional(_staged, ())),
    "get": ("get", optional(lambda value: _staged(value, are_outputs=True), ())),
}
FOR_ADMINS: fields.Readers = {
    "admin_hold": ("admin_hold", optional(fields.flag, False)),
    "score": ("score", optional(fields.number, 0.0)),
    "dep_frac": ("dep_frac", optional(_fraction)),
}
AT_SUBMISSION: fields.Readers = {
    "user": ("user", optional(fields.account)),
    "command": ("command", fields.line),
    "script": ("script", optional(fields.script)),
    "same_script": ("same_script", optional(fields.flag, False)),
    "args": ("args", optional(fields.listed(fields.text), ())),
    "path": ("path", optional(fields.text)),
    "umask": ("umask", optional(fields.umask, 0o022)),
    "cwd": ("cwd", optional(fields.path)),
    "outputdir": ("outputdir", optional(fields.path)),
    "user_data": ("user_data", optional(fields.text, "")),
    "inputfile": ("inputfile", _FILE),
    "submithost": ("submithost", optional(fields.line)),
    "immediate": ("immediate", optional(fields.flag, False)),
    "submit_key": ("submit_key", optional(fields.line)),
    "keepalive": ("keepalive_s", optional(_keepalive)),
    "working_folder": ("has_working_folder", optional(fields.flag, False)),
    "array": ("array", optional(_array)),
}
READERS = ALTERABLE | FOR_ADMINS | AT_SUBMISSION

#: These are never shown.
WRITE_ONLY = frozenset({"script", "same_script", "array", "user_data", "working_folder"})
#: These are shown to the job's owner and to admins. Others get this blank.
PRIVATE: dict[str, Any] = {
    **dict.fromkeys(["envs", "path", "submit_key", "kerneloptions", "notify", "image_digest"]),
    "args": [],  # Cobalt's qstat needs a list.
    "put": [],
    "get": [],
}
