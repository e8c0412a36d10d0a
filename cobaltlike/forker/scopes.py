"""The systemd scope in which scripts run on the head, with its limits on memory and tasks.

A starter enters a new scope, and so its scripts, which come one at a time, are born there. Its
shepherd stays outside, where no limit can end it. A scope that has hit a limit is not used again.
"""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cobaltlike.forker.as_user import CannotStart
from cobaltlike.parsing.sizes import as_size

# Neither name may match 'cobaltlike*', the pattern by which admins stop the daemons.
_SLICE = "cobalt_scripts.slice"
_PREFIX = "cobalt-script-"
_PROPERTIES = (
    "Delegate=yes",  # So we may move a process in, and one killed process does not stop the rest.
    "DefaultDependencies=no",  # In a shutdown it is the shepherd that ends the script.
)
_CGROUPS = Path("/sys/fs/cgroup")
#: systemd waits for its job before it runs this, so the line says that the scope is ready.
_HOLDER = ("/bin/sh", "-c", "echo; read line")


class ScriptLimits(NamedTuple):
    """The values of MemoryMax= and TasksMax=."""

    memory: str
    tasks: str


def is_system_service() -> bool:
    """Whether the system's own systemd has started this very process."""
    is_started = os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())
    return is_started and os.geteuid() == 0 and os.path.isdir("/run/systemd/system")


class Scope(NamedTuple):
    """A scope's control group. With version 1 of those, it has a folder for each controller."""

    folders: list[Path]

    @classmethod
    def of(cls, pid: int) -> "Scope":
        """The scope that a process is in. It has no folders if that is none of ours."""
        folders = []
        with suppress(OSError):
            lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
            for _, controllers, path in (line.split(":", 2) for line in lines):
                if path.startswith(f"/{_SLICE}/{_PREFIX}"):
                    folders.append(_mount_point(controllers) / path[1:])
        return cls(folders)

    def limits_hit(self) -> str:
        """Which limits its processes have hit, in words for the script's owner. Mostly empty."""
        hits = []
        if self._count("oom_kill", "memory.events", "memory.oom_control"):
            size = self._read("memory.max", "memory.limit_in_bytes").strip()
            is_limited = size.isdecimal() and int(size) < 2**62
            limit = f", where a script may use {as_size(int(size))}" if is_limited else ""
            hits.append(f"a process was killed for lack of memory on the head node{limit}")
        if self._count("max", "pids.events"):
            count = self._read("pids.max").strip()
            limit = f", where a script may have {count}" if count.isdecimal() else ""
            hits.append(f"it could start no more processes or threads on the head node{limit}")
        return "; ".join(hits)

    def _count(self, event: str, *files: str) -> int:
        words = self._read(*files).split()
        return int(dict(zip(words[::2], words[1::2], strict=False)).get(event, 0))

    def _read(self, *files: str) -> str:
        """The first of these that there is. The scope goes when its last process does."""
        for folder in self.folders:
            for name in files:
                with suppress(OSError), open(f"{folder}/{name}") as file:
                    return file.read()
        return ""


def enter_new_scope(user: str, limits: ScriptLimits) -> None:
    """Move this process, which must be root, into a scope of its own. Raises CannotStart.

    systemd-run can only put itself into a new scope, so it holds that open until we are in.
    """
    properties = (*_PROPERTIES, f"MemoryMax={limits.memory}", f"TasksMax={limits.tasks}")
    command = [
        *("systemd-run", "--scope", "--quiet", "--collect", f"--slice={_SLICE}"),
        f"--unit={_PREFIX}{os.urandom(6).hex()}",
        f"--description=A job's script of {user}",
        *(f"--property={one}" for one in properties),
        *_HOLDER,
    ]
    pipe = subprocess.PIPE
    try:
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as holder:
            assert holder.stdout is not None
            answer = holder.stdout.readline().decode(errors="replace").strip()
            scope = Scope.of(holder.pid)
            if answer or not scope.folders:
                raise OSError(answer or "systemd has made no control group for it")
            for folder in scope.folders:
                (folder / "cgroup.procs").write_text("0")
    except OSError as error:
        raise CannotStart(f"cannot give the script a scope on the head node: {error}") from None


def _mount_point(controllers: str) -> Path:
    if controllers:
        return _CGROUPS / controllers.removeprefix("name=")
    return _CGROUPS if (_CGROUPS / "cgroup.procs").exists() else _CGROUPS / "unified"
