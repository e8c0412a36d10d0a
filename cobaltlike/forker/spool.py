"""A folder for each task, which is all the state that the forker has.

control   a FIFO that the shepherd reads; it lives exactly as long as that has a reader
started   written, and synced, before the script can run: a task that has one never starts again
report    how the task ended
nodes     the job's COBALT_NODEFILE
ssh       for a run with keys of its own, the folder of host/ssh_folder.py
"""

import errno
import json
import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from cobaltlike.forker import as_user, processes
from cobaltlike.forker.copies import Copy
from cobaltlike.forker.task import ForkerReport
from cobaltlike.host import ssh_folder
from cobaltlike.host.disk import sync
from cobaltlike.parsing.text import is_name, quoted

FAILED = 255


class SpoolEntry:
    """One task's folder in the forker's spool."""

    def __init__(self, spool: Path, name: str) -> None:
        if not is_name(name):
            raise ValueError(f"{quoted(name)} is not a task's name")
        self.name = name
        self.folder = spool / name
        self.nodefile = f"{self.folder}/nodes"
        self.ssh = f"{self.folder}/ssh"
        self._control = f"{self.folder}/control"

    def create(self) -> int:
        """Make the folder, and return the shepherd's end of the FIFO."""
        self.folder.mkdir(mode=0o711, exist_ok=True)
        with suppress(FileExistsError):
            os.mkfifo(self._control, 0o600)
        return os.open(self._control, os.O_RDWR | os.O_NONBLOCK)

    def connect(self) -> int | None:
        """The other end of the FIFO, or None if no shepherd lives."""
        try:
            return os.open(self._control, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.ENOENT):
                return None
            raise

    def tell(self, number: int, reason: str = "") -> bool:
        """Have the shepherd signal its job; 0 is no signal. Returns whether there is a shepherd."""
        return self._send(f"{number:d} {reason}\n" if number else "")

    def extend(self, walltime_s: float) -> None:
        self._send(f"walltime {walltime_s}\n")

    def _send(self, order: str) -> bool:
        if (control := self.connect()) is None:
            return False
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(control, order.encode())
        os.close(control)
        return True

    def list_nodes(self, nodes: list[str]) -> None:
        with open(self.nodefile, "wb") as file:
            file.write("".join(f"{name}\n" for name in nodes).encode())

    def write_keys(self, access: ssh_folder.SshAccess) -> None:
        """The key lies in /tmp: it will be the user's file, who could fill our disk through it."""
        os.mkdir(self.ssh, 0o711)
        private = f"/tmp/cobaltlike-key.{os.urandom(12).hex()}"
        os.mkdir(private, 0o711)
        os.symlink(f"{private}/key", f"{self.ssh}/key")
        ssh_folder.write(self.ssh, access)

    def remove_keys(self) -> None:
        with suppress(OSError):
            key = os.readlink(f"{self.ssh}/key")
            os.unlink(f"{self.ssh}/key")
            shutil.rmtree(os.path.dirname(key))

    def mark_started(self, script: processes.Process, copy: Copy | None) -> None:
        start = time.time(), processes.boot_id(), script.pid, script.born
        self._save("started", [*start, *(copy or ()), time.monotonic()])
        sync(self.folder.parent)

    def ran_s(self) -> float:
        """For a task whose shepherd lives. Its script may still wait for room on the disk."""
        return _ran_s(self._load("started"))

    def finish(self, report: ForkerReport) -> None:
        self._save("report", vars(report))

    def report(self) -> ForkerReport | None:
        """Where the task stands, or None if it has never started."""
        if self.tell(0):  # A shepherd ends only when its report is on disk.
            started = self._load("started")
            return ForkerReport(
                started=started[0] if started else time.time(), ran_s=_ran_s(started)
            )
        if ended := self._load("report"):
            return ForkerReport(**ended)
        started = self._load("started")
        return self._bury(*started[:-1]) if started else None

    def remove(self) -> None:
        self.remove_keys()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _bury(self, started: float, boot: str, pid: int, born: int, *copy: str) -> ForkerReport:
        """End a job whose shepherd is gone."""
        reason = "the head node was restarted while the script ran"
        if boot == processes.boot_id():
            reason = "the script's shepherd process was killed"
            script = processes.inspect(pid)
            if script is None or script.born == born:
                processes.signal_family(pid, signal.SIGKILL)
            if script is not None and script.born == born:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.remove_keys()
        if copy:
            as_user.start_removal(Copy(*copy))
        now = time.time()
        self.finish(
            report := ForkerReport(started, now, FAILED, reason, "system", max(now - started, 0))
        )
        return report

    def _load(self, name: str) -> Any:
        """A file that is not whole was never synced, so nothing has been done on its word."""
        try:
            with open(f"{self.folder}/{name}", "rb", buffering=0) as file:
                return json.loads(file.read())
        except (FileNotFoundError, ValueError):
            return None

    def _save(self, name: str, content: object) -> None:
        with open(f"{self.folder}/{name}", "wb") as file:
            file.write(json.dumps(content).encode())
            file.flush()
            os.fsync(file.fileno())
        sync(self.folder)


def _ran_s(started: list[Any] | None) -> float:
    return time.monotonic() - started[-1] if started else 0


def spool_entries(spool: Path) -> list[SpoolEntry]:
    return [
        SpoolEntry(spool, folder.name)
        for folder in sorted(spool.glob("*/"))
        if is_name(folder.name)
    ]
