"""The POSIX shell scripts that run on a host. Busybox is enough. Our variables begin with cl_."""

import base64
import os
import re
import shlex
from collections.abc import Mapping, Sequence

from cobaltlike.faults import Fault
from cobaltlike.parsing.staged_files import job_folder
from cobaltlike.parsing.text import quoted

#: A login may print anything. What comes after this is the command's.
BEGIN = b"@cobaltlike begins\n"

_ENTER = """\
cl_top={top}
mkdir -m 700 "$cl_top" 2>/dev/null
[ -O "$cl_top" ] && [ ! -h "$cl_top" ] && mkdir -p "$cl_top/work" && cd "$cl_top/work" || {{
    echo "cannot make the folder $cl_top" >&2
    exit 1
}}
printf %s {begin}
"""
# The end of our input means that the caller is gone, however it went. A line on it says for how
# many seconds the command may stay; with 0, the caller waits to see it stopped.
_TIED_TO_CALLER = """\
[ -s "$cl_top/nodes" ] || printf '%s\\n' {names} >"$cl_top/nodes"
cl_setsid=$(command -v setsid) || {{ echo "$cl_host has no setsid" >&2; exit 126; }}
exec 3<&0 </dev/null
(
    export COBALT_NODEFILE="$cl_top/nodes" COBALTLIKE_HOST="$cl_host" COBALTLIKE_FOLDER="$PWD"
    {exports}
    exec "$cl_setsid" /bin/sh -c {command}
) 3<&- {redirection} &
cl_job=$!
(
    trap '' HUP TERM
    read -r cl_stay <&3
    [ "$cl_stay" = 0 ] || kill -KILL $$
    while [ "${{cl_stay:-0}}" -gt 0 ] && [ -d "$cl_top" ] && kill -0 -$cl_job; do
        sleep 1
        cl_stay=$((cl_stay - 1))
    done
    kill -TERM -$cl_job || kill -TERM $cl_job || exit
    sleep 2
    kill -KILL -$cl_job
) >/dev/null 2>&1 &
cl_watcher=$!
wait $cl_job 2>/dev/null
cl_status=$?
kill -KILL -$cl_job $cl_watcher 2>/dev/null
{epilogue}
exit $cl_status
"""
REMOVE = 'cd / && chmod -R u+rwx "$cl_top" 2>/dev/null; rm -rf "$cl_top"'
SYNC = "sync -f . 2>/dev/null || sync"

#: These describe the host or the login that they come from, or are its secrets.
_NOT_PASSED_ON = re.compile(
    r"HOME|USER|LOGNAME|SHELL|SHLVL|PWD|OLDPWD|TMPDIR|HOSTNAME|DISPLAY|MAIL|TERM|_"
    r"|COBALT_NODEFILE|(SSH|XDG|DBUS|COBALTLIKE)_.*"
)


def first_line(key: str, script: str) -> bytes:
    """For `Host.shell`: runs the script in the working folder that has this key."""
    top = job_folder("$cl_scratch", shlex.quote(key), "$cl_host")
    enter = _ENTER.format(top=top, begin=shlex.quote(BEGIN.decode()))
    if "\0" in script:
        raise Fault("a command, a path or a variable cannot hold a NUL character")
    return base64.b64encode(os.fsencode(enter + script)) + b"\n"


def tied_to_caller(
    command: str, env: Mapping[str, str], names: Sequence[str], log: str = ""
) -> str:
    """Runs a line of shell, and ends all its processes when it ends or the caller does."""
    return _TIED_TO_CALLER.format(
        names=shlex.join(names),
        exports="\n".join(_export(name, value) for name, value in env.items()),
        command=shlex.quote(command),
        redirection=f">>{shlex.quote(log)} 2>&1" if log else "",
        epilogue=f"tail -n 5 {shlex.quote(log)} | tail -c 1000 >&2" if log else "",
    )


def passed_on() -> dict[str, str]:
    """Our environment, as far as it makes sense on another host."""
    return {
        name: value
        for name, value in os.environ.items()
        if _is_variable(name) and not _NOT_PASSED_ON.fullmatch(name)
    }


def _export(name: str, value: str) -> str:
    if not _is_variable(name):
        raise Fault(f"{quoted(name)} is not the name of a variable")
    rest = ':"$PATH"' if name == "PATH" else ""
    # `command` keeps the shell alive when a name is one of its own, and read-only.
    return f"command export {name}={shlex.quote(str(value))}{rest} 2>/dev/null"


def _is_variable(name: str) -> bool:
    return name.isascii() and name.isidentifier()
