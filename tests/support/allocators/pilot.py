"""RADICAL-Pilot's `local.localhost`. It has no server: each pilot is some thirty processes."""

import os
import pwd
import re
import shutil
import signal
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from support.allocators import Allocator
from support.namespace import Namespace

_USERS = ("nobody", "daemon")
# A pilot's job starts in a login shell. This is the queue that `local.localhost` lacks.
_PROFILE = "while [ -e {root}/crowded ]; do sleep 0.2; done\n"
_STAND_IN = '#!/bin/sh\necho "$0 $*" >>{root}/calls\n'
_HOLDER = re.compile(r"cobaltlike\.providers\.pilot\.holder\0([^\0]+)")
_FOLDER = re.compile(r"/(?:\.radical/cobaltlike|radical\.pilot\.sandbox)/([^/]+)\.[0-9a-f]{16}")


class PilotSite(Allocator):
    """`nobody` and `daemon` have a home here, and may own pilots.

    The resource makes up as many nodes as it is asked for, so what it can never serve is a job
    whose input does not exist.
    """

    driver = "pilot"
    user = "nobody"

    def __init__(self):
        self.settings, self.env, self.root = {"cleanup": True}, {}, None
        self.possible = {"nodes": 1, "attrs": {"cpus": "2"}}
        self.impossible = {"nodes": 1, "attrs": {"stage_in": "/no/such/input"}}

    def start(self):
        self.root = Path(tempfile.mkdtemp(prefix="pilot-", dir="/tmp"))
        self.root.chmod(0o755)
        self.namespace = Namespace()
        self._pids = os.readlink(f"/proc/{self.namespace.pid}/ns/pid_for_children")
        self._make_homes()
        self.env = {"HOME": str(self.root / self.user)}
        (self.root / "calls").touch()
        (self.root / "calls").chmod(0o666)
        (stand_in := self.root / "stand-in").write_text(_STAND_IN.format(root=self.root))
        stand_in.chmod(0o755)
        for program in filter(None, map(shutil.which, ("ping", "dig"))):
            self.namespace.run("mount", "--bind", stand_in, program)

    def close(self):
        if self.namespace:
            self.namespace.close()
        if self.root:
            shutil.rmtree(self.root, ignore_errors=True)

    def listing(self):
        """The tags of the pilots that still have a process: a client, an agent or a task."""
        return sorted({tag for _, tag, _ in self._processes()})

    def revoke(self):
        """Kills each pilot's job, as a batch system would, or its client if it has no job yet."""
        processes = self._processes()
        jobs = {tag: pid for pid, tag, words in processes if "/bootstrap_0.sh\0" in words}
        self._signal(
            signal.SIGKILL, [p for p, _, words in processes if "/bootstrap_0.sh\0" in words]
        )
        clients = [(pid, tag) for pid, tag, words in processes if _HOLDER.search(words)]
        self._signal(signal.SIGTERM, [pid for pid, tag in clients if tag not in jobs])

    @contextmanager
    def outage(self):
        """The pilots' clients are frozen, while agents and tasks run on.

        A new request is taken, as there is no server to be down, and stays pending.
        """
        clients = [pid for pid, _, words in self._processes() if _HOLDER.search(words)]
        self._signal(signal.SIGSTOP, clients)
        try:
            with self.crowded():
                yield
        finally:
            self._signal(signal.SIGCONT, clients)

    @contextmanager
    def crowded(self):
        """A pilot's job is submitted, and held before its first line."""
        (self.root / "crowded").touch()
        try:
            yield
        finally:
            (self.root / "crowded").unlink(missing_ok=True)

    def calls_outwards(self):
        """Each ping and dig that was tried. None is carried out."""
        return (self.root / "calls").read_text().splitlines()

    def _make_homes(self):
        accounts = Path("/etc/passwd").read_text()
        for user in _USERS:
            (home := self.root / user).mkdir()
            (home / ".bash_profile").write_text(_PROFILE.format(root=self.root))
            os.chown(home, pwd.getpwnam(user).pw_uid, -1)
            accounts = re.sub(rf"(?m)^({user}:(?:[^:]*:){{4}}).*", rf"\1{home}:/bin/sh", accounts)
        (self.root / "passwd").write_text(accounts)
        self.namespace.run("mount", "--bind", self.root / "passwd", "/etc/passwd")

    def _processes(self):
        """Pid, tag and command line. RADICAL's processes rename themselves, but stay put."""
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(folder / "ns/pid") == self._pids:
                    words = (folder / "cmdline").read_text(errors="replace")
                    if tag := _HOLDER.search(words) or _FOLDER.search(os.readlink(folder / "cwd")):
                        found.append((int(folder.name), tag[1], words))
        return found

    def _signal(self, number, pids):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
