"""A folder for each task, which is all the state that the forker has.

control   a FIFO that the shepherd reads; it lives exactly as long as that has a reader
started   written, and synced, before the script can run: a task that has one never starts again
script    the process of a script that a starter has spawned; `started` then names the starter
task      of a resumable task that has not ended, all that is needed to end it
progress  for a script on a node, the record of remote/progress.py
report    how the task ended
nodes     the job's COBALT_NODEFILE
ssh       for a run with keys of its own, the folder of host/ssh_folder.py
"""

import dataclasses
import errno
import json
import os
import shutil
import signal
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from cobaltlike.forker import as_user, processes
from cobaltlike.forker.copies import Copy
from cobaltlike.forker.remote import progress
from cobaltlike.forker.task import FAILED, ForkerReport, ForkerTask
from cobaltlike.host import ssh_folder
from cobaltlike.host.disk import replace_file, sync
from cobaltlike.parsing.text import is_name, quoted

_REPORT_BYTES = 4096


class SpoolEntry:
    """One task's folder in the forker's spool."""

    def __init__(self, spool: Path, name: str) -> None:
        if not is_name(name):
            raise ValueError(f"{quoted(name)} is not a task's name")
        self.name = name
        self._spool = spool
        self._path = f"{spool}/{name}"  # Making a Path takes longer than most requests do.
        self.nodefile = f"{self._path}/nodes"
        self.ssh = f"{self._path}/ssh"
        self.progress = f"{self._path}/progress"
        self._control = f"{self._path}/control"

    @cached_property
    def folder(self) -> Path:
        return self._spool / self.name

    def create(self) -> int:
        """Make the folder, and return the shepherd's end of the FIFO."""
        with suppress(FileExistsError):
            os.mkdir(self._path, 0o711)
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
        self.remove_keys()
        shutil.rmtree(self.ssh, ignore_errors=True)
        os.mkdir(self.ssh, 0o711)
        private = f"/tmp/cobaltlike-key.{os.urandom(12).hex()}"
        os.mkdir(private, 0o711)
        try:
            os.symlink(f"{private}/key", f"{self.ssh}/key")
        except OSError:
            os.rmdir(private)
            raise
        ssh_folder.write(self.ssh, access)

    def remove_keys(self) -> None:
        with suppress(OSError):
            key = os.readlink(f"{self.ssh}/key")
            os.unlink(f"{self.ssh}/key")
            shutil.rmtree(os.path.dirname(key))

    def keep_task(self, task: ForkerTask) -> None:
        """Mark the task as resumable. The job's script, arguments and variables are left out."""
        relay = task.relay and ""
        kept = dataclasses.replace(task, relay=relay, contents=None, restarts=False)
        replace_file(self.folder / "task", json.dumps(vars(kept)).encode(), 0o600)
        sync(self.folder)

    def kept_task(self) -> ForkerTask | None:
        fields = self._load("task")
        return ForkerTask(**fields) if fields else None

    def mark_started(self, script: processes.Process, copy: Copy | None) -> None:
        """A task that is resumed keeps its first start, and the time that it has run."""
        first = self._load("started")
        start = first[0] if first else time.time(), processes.boot_id(), script.pid, script.born
        record = [*start, *(copy or ()), time.monotonic() - _ran_s(first)]
        if first:
            replace_file(self.folder / "started", json.dumps(record).encode())
        else:
            with suppress(OSError), open(f"{self._path}/report", "wb") as room:
                room.write(b" " * _REPORT_BYTES)  # The disk may be full by the script's end.
            self._save("started", record)
            sync(self._spool)

    def note_script(self, pid: int) -> None:
        """So that it is found if its starter is killed too. No restart of the head needs this."""
        if script := processes.inspect(pid):
            with suppress(OSError), open(f"{self._path}/script", "wb", buffering=0) as file:
                file.write(json.dumps([script.pid, script.born]).encode())

    def has_script_ended(self) -> bool:
        """Whether a starter's script is known to have, which the starter may be yet to tell."""
        script = self._load("script")
        return bool(script) and processes.has_ended(script[0])

    def started(self) -> float | None:
        record = self._load("started")
        return float(record[0]) if record else None

    def ran_s(self) -> float:
        """For a task whose shepherd lives. Its script may still wait for room on the disk."""
        return _ran_s(self._load("started"))

    def finish(self, report: ForkerReport) -> None:
        self._save("report", vars(report))
        with suppress(FileNotFoundError):
            os.unlink(f"{self._path}/task")

    def report(self) -> ForkerReport | None:
        """Where the task stands, or None if it has never started."""
        if self.tell(0):  # A shepherd ends only when its report is on disk.
            return self._unfinished(self._load("started"))
        if ended := self._load("report"):
            return ForkerReport(**ended)
        if not (started := self._load("started")):
            return None
        self._kill_leftovers(*started[1:4])
        if self.kept_task():
            return dataclasses.replace(self._unfinished(started), is_interrupted=True)
        return self._bury(started)

    def remove(self) -> None:
        self.remove_keys()
        try:
            for name in os.listdir(self._path):
                os.unlink(f"{self._path}/{name}")
            os.rmdir(self._path)
        except OSError:  # Few have a folder within.
            shutil.rmtree(self._path, ignore_errors=True)

    def _unfinished(self, started: list[Any] | None) -> ForkerReport:
        state, is_behind = progress.read(self.progress)
        return ForkerReport(
            started=started[0] if started else time.time(),
            ran_s=_ran_s(started),
            is_behind=is_behind,
            extended_to_s=state.extended_to_s if state.boot else None,
            notes=list(state.notes.values()),
        )

    def _kill_leftovers(self, boot: str, pid: int, born: int) -> None:
        """Remove from the head node what a shepherd that is gone had started."""
        if boot == processes.boot_id():
            _kill_with_family(pid, born)
            if script := self._load("script"):
                _kill_with_family(*script)
        self.remove_keys()

    def _bury(self, record: list[Any]) -> ForkerReport:
        """End a job whose shepherd is gone."""
        started, boot, _, _, *copy, _ = record
        reason = "the head node was restarted while the script ran"
        if boot == processes.boot_id():
            reason = "the script's shepherd process was killed"
        if copy:
            as_user.start_removal(Copy(*copy))
        now = time.time()
        report = ForkerReport(started, now, FAILED, reason, "head", max(now - started, 0))
        self.finish(report)
        return report

    def _load(self, name: str) -> Any:
        """A file that is not whole was never synced, so nothing has been done on its word."""
        try:
            with open(f"{self._path}/{name}", "rb", buffering=0) as file:
                return json.loads(file.read())
        except (FileNotFoundError, ValueError):
            return None

    def _save(self, name: str, content: object) -> None:
        """Over what the file has, since emptying it first would give its blocks away."""
        with open(os.open(f"{self._path}/{name}", os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(json.dumps(content).encode())
            file.truncate()
            os.fsync(file.fileno())
        sync(self.folder)


def _kill_with_family(pid: int, born: int) -> None:
    leader = processes.inspect(pid)
    if leader is None or leader.born == born:
        processes.signal_family(pid, signal.SIGKILL)
    if leader is not None and leader.born == born:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _ran_s(started: list[Any] | None) -> float:
    """By the monotonic clock, unless the head has restarted since."""
    if not started:
        return 0
    if started[1] == processes.boot_id():
        return float(time.monotonic() - started[-1])
    return float(max(time.time() - started[0], 0))


def spool_entries(spool: Path) -> list[SpoolEntry]:
    return [
        SpoolEntry(spool, folder.name)
        for folder in sorted(spool.glob("*/"))
        if is_name(folder.name)
    ]
