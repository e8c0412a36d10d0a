"""A network of one host, with mounts and processes of its own. Needs root."""

import os
import pwd
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import cobaltlike

_OURS = {Path(sys.base_prefix).resolve(), Path(sys.prefix), Path(cobaltlike.__file__).parents[1]}


class Namespace:
    """Only loopback is up. Closing it, or the end of this process, kills all that runs inside."""

    def __init__(self, own_pids=True):
        apart = ["--pid", "--kill-child", "--mount-proc"] * own_pids
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", *apart, "sh", "-ec", _HOLD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"up\n"
        self.pid = self._holder.pid
        self._enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]
        self._enter += [f"--pid=/proc/{self.pid}/ns/pid_for_children"] * own_pids
        self._open_our_python_to_all()

    def enter(self, user=None, cwd="/"):
        """The words to put before a command. With own pids, nsenter stays as its parent."""
        words = [*self._enter, "env", f"--chdir={cwd}"]
        if user is None:
            return words
        entry = pwd.getpwnam(user)
        ids = [f"--reuid={entry.pw_uid}", f"--regid={entry.pw_gid}", "--clear-groups"]
        return [*words, f"USER={user}", f"LOGNAME={user}", "setpriv", *ids]

    def run(self, *command, user=None, **options):
        options = {"check": True, "capture_output": True, "text": True, "timeout": 120, **options}
        return subprocess.run([*self.enter(user), *map(str, command)], **options)

    def start(self, *command, user=None, **options):
        return subprocess.Popen([*self.enter(user), *map(str, command)], **options)

    def outer_pid(self, pid):
        """What we call the process that has this pid inside, or None if there is none."""
        inside = os.readlink(f"/proc/{self.pid}/ns/pid_for_children")
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(folder / "ns/pid") == inside:
                    pids = re.search(r"NSpid:(.*)", (folder / "status").read_text())[1].split()
                    if int(pids[-1]) == pid:
                        return int(folder.name)
        return None

    def close(self):
        self._holder.communicate()

    def _open_our_python_to_all(self):
        """In here, a closed folder above it, such as root's home, shows nothing else."""
        closed = {up for path in _OURS for up in path.parents if not up.stat().st_mode & 0o001}
        for folder in (one for one in closed if not closed & set(one.parents)):
            kept = sorted(path.relative_to(folder) for path in _OURS if folder in path.parents)
            self.run("sh", "-ec", _UNCOVER, "sh", folder, *kept)


# A shell that waits reaps orphans, as the first process must.
_HOLD = "ip link set lo up; echo up; cat >/dev/null"
_UNCOVER = """
cd "$1"; folder=$1; shift; umask 022
mount -t tmpfs -o mode=755 none "$folder"
for path; do mkdir -p "$folder/$path"; mount --no-canonicalize --rbind "$path" "$folder/$path"; done
"""
