"""The process that is a shell, or a command, on one node of a job."""

import base64
import os
import pwd
import shlex
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from cobaltlike.client._remote.hosts import Host
from cobaltlike.client._remote.job_folders import JobFolders, make_private
from cobaltlike.client._remote.logins import JobLogins
from cobaltlike.faults import Fault
from cobaltlike.forker.processes import signal_on_parent_death
from cobaltlike.host.shell_exports import exports
from cobaltlike.host.ssh_folder import NOTICE_SILENCE, SITE_CONFIG

#: What ssh exits with if it cannot connect, loses the connection, or the shell is killed.
SSH_FAILED = 255

_HANG_UP_S = 2
# It makes no working folder, since the owner could not use one that root had made. The list of
# nodes is removed by a process in the background, because the program must take this shell's place.
_ON_NODE = """\
cl_top={top}
if [ ! -h "$cl_top" ] && {{ [ -O "$cl_top" ] || [ "$(id -u)" = 0 ]; }}; then
    cd "$cl_top/work" 2>/dev/null && export COBALTLIKE_FOLDER="$PWD"
fi
if COBALT_NODEFILE=$(mktemp /tmp/cobaltlike-nodes.XXXXXX); then
    export COBALT_NODEFILE
    printf '%s\\n' {names} >"$COBALT_NODEFILE"
    (
        trap '' HUP INT QUIT TERM TSTP
        cd /
        {{ while kill -0 $$; do sleep 2; done; rm -f "$COBALT_NODEFILE"; }} &
    ) </dev/null >/dev/null 2>&1
fi
{exports}
exec {program}
"""


@dataclass
class NodeShell:
    """A shell on a node, or the line of shell in `command`. It has this process's streams."""

    logins: JobLogins
    host: Host
    command: str | None = None
    as_root: bool = False
    has_terminal: bool = False
    env: Mapping[str, str] = field(default_factory=dict)

    @contextmanager
    def opened(self, **streams: Any) -> Iterator[subprocess.Popen[bytes]]:
        """The process is hung up afterwards, and also if this one is killed."""
        with ExitStack() as cleanup:
            options = self._over_ssh(cleanup) if self.host.ssh else self._in_folder()
            # Under nohup, ssh would ignore SIGHUP. An interactive shell ignores SIGTERM.
            tie = partial(
                signal_on_parent_death, signal.SIGTERM if self.host.ssh else signal.SIGHUP
            )
            process = subprocess.Popen(**options, **streams, preexec_fn=tie)
            cleanup.callback(hang_up, process)
            yield process

    def _variables(self) -> dict[str, str]:
        return {**self.env, **self.logins.env, "COBALTLIKE_HOST": self.host.name}

    def _over_ssh(self, cleanup: ExitStack) -> dict[str, Any]:
        assert self.host.ssh is not None
        program = self.host.ssh[0]
        paths = {name: _in_memory(text, cleanup) for name, text in self.logins.key_files().items()}
        options = ["User=root"] if self.as_root else []
        options += [*self.logins.options(self.host, paths), *NOTICE_SILENCE]
        options += [] if os.isatty(0) else ["BatchMode=yes"]
        words = [program, "-tt" if self.has_terminal else "-T", *(f"-o{one}" for one in options)]
        # In base64, so that it means the same to every login shell.
        script = base64.b64encode(os.fsencode(self._script())).decode()
        line = f"exec /bin/sh -c 'eval \"$(echo {script} | base64 -d)\"'"
        if os.path.basename(program) != "ssh":  # It may run as another user, as oarsh does.
            return {"args": [*words, "--", self.host.address, line]}
        # In a file, since other users can read arguments, and the job's variables are private.
        config = [f"RemoteCommand {line}"]
        config += [] if self.logins.is_head and paths else ["Include ~/.ssh/config"]
        config.append(f"Include {SITE_CONFIG}\n")
        path = _in_memory("\n".join(config), cleanup)
        return {"args": [*words, "-F", path, "--", self.host.address]}

    def _script(self) -> str:
        program = '"${SHELL:-/bin/sh}" -l'
        if self.command is not None:
            program = f"/bin/sh -c {shlex.quote(self.command)}"
        return _ON_NODE.format(
            top=shlex.quote(self.logins.folder(self.host)),
            names=shlex.join(self.logins.hosts),
            exports="\n".join(exports(self._variables())),
            program=program,
        )

    def _in_folder(self) -> dict[str, Any]:
        """For a node that is a folder on this host."""
        if self.as_root and os.geteuid() != 0:
            raise Fault(f"{self.host.name} is a folder on this host, where you cannot be root")
        top = self._own_folder()
        (work := top / "work").mkdir(exist_ok=True)
        if not (nodes := top / "nodes").exists():
            nodes.write_text("".join(f"{name}\n" for name in self.logins.hosts))
        places = {"COBALT_NODEFILE": nodes, "COBALTLIKE_FOLDER": work, "PWD": work}
        words = [os.environ.get("SHELL") or "/bin/sh"]
        if self.command is not None:
            words = ["/bin/sh", "-c", self.command]
        return {"args": words, "cwd": work, "env": {**os.environ, **self._variables(), **places}}

    def _own_folder(self) -> Path:
        """The job's folder is closed to all but its owner, so anybody else gets another."""
        folders = JobFolders()
        folders.remove_ended()
        top = Path(self.logins.folder(self.host))
        if not is_caller(self.logins.owner):
            make_private(top := folders.of(self.logins.jobid) / top.name)
        elif make_private(top):
            folders.adopt(self.logins.jobid, top)
        return top


def is_caller(user: str) -> bool:
    """Whether this process runs as that account."""
    try:
        return pwd.getpwnam(user).pw_uid == os.geteuid()
    except KeyError:
        return False


def hang_up(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGHUP)
    try:
        process.wait(_HANG_UP_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _in_memory(text: str, cleanup: ExitStack) -> str:
    """The path of a private file that is on no disk, and is gone however this process ends."""
    descriptor = os.memfd_create("cobaltlike")
    cleanup.callback(os.close, descriptor)
    os.fchmod(descriptor, 0o600)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(os.fsencode(text))
    return f"/proc/{os.readlink('/proc/self')}/fd/{descriptor}"
