"""The scripts that RADICAL-Pilot is given to run. It would expand a `$` in any word of ours.

A job's script is spoken with through files in its folder, as RADICAL-Pilot passes on output only
at the end, and follows SIGTERM with SIGKILL at once:

task.sh         removes itself, as it holds the job's environment
stdin, nodes    copies of what only the head node has
submitted       the script as it was submitted, until its copy is made
stdout, stderr
signals         a number a line, for the script's process group
status          the exit status; there is none if the pilot ended the script
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from cobaltlike.host import script_copy

_JOB = """\
folder={folder}
rm -f "$0"
exec 3<"$folder/signals"
set -- {argv}
{copying}
set -m
(
    exec <"$folder/stdin" >>"$folder/stdout" 2>>"$folder/stderr" 3<&-
    cd {cwd} 2>/dev/null || cd "$RP_PILOT_SANDBOX"
    umask {umask:03o}
    unset VIRTUAL_ENV PYTHONPATH TEMP
    {{ {exports}
    }} 2>/dev/null
    exec {env} "$@"
) &
script=$!
set +m
trap 'kill -KILL -- -$script; exit 1' TERM INT HUP
while kill -0 $script; do
    while read -r number <&3; do kill -$number -- -$script; done
    sleep 0.2
done
wait $script
echo $? >"$folder/status.new"
kill -KILL -- -$script
mv "$folder/status.new" "$folder/status"
"""

_COPYING = """\
{functions}
original=$1 tag={tag}
trap 'remove_copy "$original" "$tag" "$folder"' EXIT
if ! program=$(place_copy "$folder/submitted" "$original" "$tag" "$folder"); then
    printf 'cobaltlike: cannot copy %s: the sandbox is full or allows no programs\\n' \\
        "$original" >>"$folder/stderr"
    echo 126 >"$folder/status.new"
    mv "$folder/status.new" "$folder/status"
    exit
fi
rm -f "$folder/submitted"
set -- "$program" "${{@:2}}"
"""

# RADICAL-Pilot kills its agent when a service ends, and does not say why.
_SERVICE = """\
until [ -e {staged} ]; do sleep 0.1; done
cd {cwd} 2>/dev/null || cd "$RP_PILOT_SANDBOX"
touch {script}.started
{command} >{script}.log 2>&1
echo $? >{script}.new
mv {script}.new {script}.status
exec sleep infinity
"""


def job(
    folder: Path,
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    umask: int,
    tag: str | None = None,
) -> str:
    """With a `tag`, a copy of the file `submitted` runs in place of `argv[0]`."""
    plain = {key for key in env if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key)} - {"PWD"}
    exports = [f"export {key}={shlex.quote(env[key])}" for key in sorted(plain)]
    # Only what a shell cannot export goes into arguments, which all can read.
    odd = [f"{key}={value}" for key, value in env.items() if key not in {*plain, "PWD"}]
    return _JOB.format(
        folder=shlex.quote(str(folder)),
        cwd=shlex.quote(cwd),
        umask=umask,
        exports="\n".join(exports) or ":",
        argv=shlex.join(argv),
        copying=_COPYING.format(functions=script_copy.FUNCTIONS, tag=tag) if tag else "",
        env=shlex.join(["/usr/bin/env", "--", *odd] if odd else ["--"]),
    )


def service(script: Path, staged: Path, argv: Sequence[str], cwd: str) -> str:
    """It waits for the file `staged`, and leaves .started, .log and .status beside itself."""
    paths = {"script": script, "staged": staged, "cwd": cwd}
    quoted = {key: shlex.quote(str(path)) for key, path in paths.items()}
    return _SERVICE.format(command=shlex.join(argv), **quoted)
