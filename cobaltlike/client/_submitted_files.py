"""The files that a job names, as the host that submits it sees them.

A file is called missing only if the job is sure to miss it too.
"""

import os
import re
from binascii import b2a_base64
from typing import Any

from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.model.arrays import parse_array
from cobaltlike.parsing.text import printable, quoted

Spec = dict[str, Any]

MAX_SCRIPT = 4 * 2**20  # As in core.fields, which is slow to import.
MAX_USER_DATA = 64 * 2**10

_INDEX = r"\$COBALT_ARRAY_INDEX(?![A-Za-z0-9])|\$\{COBALT_ARRAY_INDEX\}"
_JOBID = r"\$\{?(?:jobid|COBALT_JOBID)"
#: The interpreter, and the bare name that follows it, should it be env.
_FIRST_LINE = rb"#![ \t]*([^\s\0]+)(?:[ \t]+(?:-S[ \t]*)?(\w[\w.+-]*)(?!\S))?"


def is_compiled(data: bytes) -> bool:
    """A script may carry binary data too, as a self-extracting one does."""
    return not data.startswith(b"#") and b"\0" in data[:1024]


def read_script(path: str) -> bytes | None:
    """None for a binary, which is run by its path. Only a binary runs without being readable."""
    if not os.access(path, os.R_OK):
        return None
    with open(path, "rb") as stream:
        contents = stream.read(1024)
        if is_compiled(contents):
            return None
        contents += stream.read(MAX_SCRIPT)
    if len(contents) > MAX_SCRIPT:
        problem = f"{path} is over the limit of {MAX_SCRIPT >> 20} MiB for a script"
        raise Fault(f"{problem}; submit a short one that runs it")
    return contents


def read_user_data(path: str) -> str:
    """The text of a file for cloud-init. Raises ValueError."""
    try:
        with open(path, "rb") as stream:
            data = stream.read(MAX_USER_DATA + 1)
    except OSError as error:
        raise ValueError(f"cannot read {printable(path)}: {error.strerror}") from None
    if len(data) > MAX_USER_DATA:
        limit = f"the limit of {MAX_USER_DATA >> 10} KiB for user data"
        raise ValueError(f"{printable(path)} is over {limit}")
    try:
        text = data.decode("utf-8-sig")  # cloud-init would not see #cloud-config after a BOM.
    except UnicodeDecodeError:
        raise ValueError(f"{printable(path)} is not UTF-8 text") from None
    if "\0" in text:
        raise ValueError(f"{printable(path)} is not UTF-8 text: it has a NUL character")
    return text


def on_the_wire(contents: bytes | None) -> str | None:
    return None if contents is None else b2a_base64(contents, newline=False).decode()


def names_known_now(name: str, spec: Spec) -> list[str]:
    """The files that must exist already, if a job or each job of an array reads this one."""
    if _waits_for_others(spec) or re.search(_JOBID, name):
        return []
    indexes = parse_array(spec["array"]).indexes if spec.get("array") else ()
    return list(dict.fromkeys(re.sub(_INDEX, str(index), name) for index in indexes)) or [name]


def require_input(spec: Spec, server: str | None = None) -> None:
    """The head node opens it, wherever the script runs."""
    names = names_known_now(spec["inputfile"], spec) if spec.get("inputfile") else []
    for path in (os.path.join(spec["outputdir"], name) for name in names):
        if not head_sees_the_same(path, spec, server):
            continue
        if os.path.isdir(path):
            raise Fault(f"--inputfile: {printable(path)} is a folder")
        if not os.path.exists(path):
            raise Fault(f"--inputfile: there is no file {printable(path)}")
        if not os.access(path, os.R_OK):
            raise Fault(f"--inputfile: you may not read {printable(path)}")


def require_interpreter(spec: Spec, contents: bytes | None, server: str | None = None) -> None:
    """A node may have one that the head node lacks, so the site is asked where the script runs."""
    if contents is None or _waits_for_others(spec):
        return
    problem = _interpreter_problem(spec, contents, server)
    if problem and runs_on_head(spec, server):
        raise Fault(f"{spec['command']}: the interpreter {problem}")


def _interpreter_problem(spec: Spec, contents: bytes, server: str | None) -> str | None:
    if not (found := re.match(_FIRST_LINE, contents)):
        return None
    cwd = spec["outputdir"]
    name = os.fsdecode(found[1])
    path = os.path.join(cwd, name)
    if not head_sees_the_same(path, spec, server):
        return None
    if not _is_program(path):
        problem = "is not executable" if os.path.exists(path) else "does not exist"
        return f"{quoted(name)} on its #! line {problem}"
    search_path = spec.get("envs", {}).get("PATH", spec["path"])
    if os.path.basename(name) == "env" and found[2] and search_path:
        name = os.fsdecode(found[2])
        if not any(_is_program(os.path.join(cwd, one, name)) for one in search_path.split(":")):
            return f"{quoted(name)} on its #! line is not in the job's PATH"
    return None


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _waits_for_others(spec: Spec) -> bool:
    """A parent job may yet make the file, and so may whoever releases a held job."""
    return has_parents(spec) or bool(spec.get("user_hold"))


def has_parents(spec: Spec) -> bool:
    return any(map(spec.get, ("all_dependencies", "after_any", "after_failure")))


def first_image(spec: Spec) -> str | None:
    """The image that the job asks for on its first node, where its script may run."""
    roles = spec.get("roles") or [{}]
    image: str | None = roles[0].get("kernel") or spec.get("kernel")
    return image


def head_sees_the_same(path: str, spec: Spec, server: str | None) -> bool:
    """Another host shares the job's folder with the head node, and perhaps nothing else."""
    if "://" not in (server or os.environ.get("COBALTLIKE_SERVER", "")):
        return True
    return os.path.normpath(path).startswith(spec["outputdir"] + "/")


def runs_on_head(spec: Spec, server: str | None) -> bool:
    job = {key: spec.get(key) for key in ("mode", "attrs")} | {"kernel": first_image(spec)}
    count = spec["roles"][0]["nodes"] if spec.get("roles") else spec["nodes"]
    job |= {"queue": spec.get("queue") or "default", "nodecount": count, "time": 0}
    reply = Connection("system", server).call("validate_job", job | {"runs_on_head": None})
    return bool(reply["runs_on_head"])
