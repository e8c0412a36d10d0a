"""Reads the arguments of Cobalt's calls about process groups into typed requests."""

import signal

from cobaltlike.faults import Code, Fault
from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.requests import RunRequest
from cobaltlike.parsing import fields
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import quoted

_PATH = fields.optional(fields.path)
_READERS: fields.Readers = {
    "key": ("key", fields.optional(fields.line)),
    "jobid": ("jobid", fields.optional(fields.integer)),
    "user": ("user", fields.account),
    "uid": ("uid", fields.optional(fields.integer)),
    "location": ("location", fields.colon_set(fields.name)),
    "provider": ("provider", fields.optional(fields.name)),
    "nodect": ("nodecount", fields.optional(fields.positive)),
    "jobname": ("name", fields.optional(fields.line)),
    "kernel": ("image", fields.optional(fields.image, "default")),
    "kerneloptions": ("options", fields.optional(fields.kernel_options, "")),
    "executable": ("executable", fields.line),
    "script": ("script", fields.optional(fields.script)),
    "args": ("args", fields.optional(fields.listed(fields.text), ())),
    "env": ("env", fields.optional(fields.environment, {})),
    **{key: (key, _PATH) for key in ("cwd", "stdin", "stdout", "stderr")},
    "cobalt_log_file": ("log", _PATH),
    "umask": ("umask", fields.optional(fields.umask, 0o022)),
    "size": ("size", fields.optional(fields.positive)),
    "walltime": ("walltime_s", fields.optional(fields.minutes)),
    "killtime": ("grace_s", fields.optional(fields.minutes)),
    "mode": ("mode", fields.optional(fields.name, "script")),
    **{key: (key, fields.optional(fields.line)) for key in ("queue", "project")},
    "attrs": ("attrs", fields.optional(fields.attributes, {})),
    **{key: (key, fields.optional(fields.integer)) for key in ("resid", "runid")},
}


def read_group(spec: Spec, default_walltime_s: float) -> tuple[RunRequest, float | None]:
    """The request that a spec of add_process_groups makes, and its grace if it names one."""
    values = fields.read(spec, _READERS, Code.VALIDATION, ["user", "location", "executable"])
    if values.get("provider"):
        values |= {"location": (), "nodecount": values.get("nodecount") or 1}
    elif not values["location"]:
        raise Fault("location names no node", Code.VALIDATION)
    FailurePolicy.of(values.get("attrs"))
    grace_s = values.pop("grace_s", None)
    values["walltime_s"] = values.get("walltime_s") or default_walltime_s
    return RunRequest(**values), grace_s


def read_signal(name: str | int) -> signal.Signals:
    try:
        if isinstance(name, int):
            return signal.Signals(name)
        return signal.Signals[f"SIG{name.upper().removeprefix('SIG')}"]
    except (KeyError, ValueError):
        raise Fault(f"{quoted(name)} is not a signal, such as SIGTERM or SIGKILL") from None
