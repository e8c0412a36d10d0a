"""A real systemd as pid 1, in namespaces and a control group of its own."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from support.lab import eventually

PYTHON = Path("/opt/python") / Path(sys.executable).resolve().relative_to(
    Path(sys.base_prefix).resolve()
)

_SYSTEMD = "/lib/systemd/systemd"
_NAMESPACES = ("--pid", "--mount", "--net", "--uts", "--ipc", "--cgroup")
_ENV = {"PATH": "/opt/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}


class Container:
    def __init__(self, folder, patience_s=150, network=None):
        """`network` is the path of a network namespace to join, in place of a new one."""
        self._patience_s = patience_s
        self._cgroup = Path(tempfile.mkdtemp(prefix="cobaltlike-test-", dir=_cgroup_root()))
        self._cgroup.chmod(0o755)
        script = Path(__file__).with_name("container.sh")
        arguments = [folder, sys.base_prefix, sysconfig.get_path("purelib"), _SYSTEMD]
        join = ["nsenter", f"--net={network}"] if network else []
        own = [flag for flag in _NAMESPACES if not (network and flag == "--net")]
        self._unshare = subprocess.Popen(
            [*join, "unshare", *own, "--kill-child", "sh", script, *arguments],
            stdin=subprocess.DEVNULL,
            env=_ENV,
            preexec_fn=lambda: (self._cgroup / "cgroup.procs").write_text("0"),
        )
        self._pid = None

    def boot(self):
        """Nothing is run inside before pid 1 is systemd: until then, its root is the host's."""
        self._pid = eventually(self._systemd)
        ask = ("systemctl", "is-active", "systemd-journald")
        eventually(lambda: self.run(*ask, check=False).returncode == 0)

    def close(self):
        (self._cgroup / "cgroup.kill").write_text("1")
        self._unshare.wait()
        eventually(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)

    def path(self, inside):
        return Path(f"/proc/{self._pid}/root{inside}")

    def run(self, *command, check=True):
        done = subprocess.run(
            ["nsenter", f"--target={self._pid}", *_NAMESPACES, *map(str, command)],
            stdin=subprocess.DEVNULL,
            env=_ENV,
            capture_output=True,
            text=True,
            timeout=self._patience_s,
        )
        assert done.returncode == 0 or not check, f"{done}\n{self.journal('-n30')}"
        return done

    def journal(self, *options):
        return self.run("journalctl", "--no-pager", *options, check=False).stdout

    def show(self, unit, name):
        return self.run("systemctl", "show", "--value", "-p", name, unit).stdout.strip()

    def _systemd(self):
        assert self._unshare.poll() is None, "the container did not start"
        pid = self._unshare.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                return child
        return None


def _cgroup_root():
    mounts = map(str.split, Path("/proc/mounts").read_text().splitlines())
    return next(place for _, place, kind, *_ in mounts if kind == "cgroup2")
