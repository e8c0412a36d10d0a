"""The agent: asks the head for a task, does it in a thread, and reports meanwhile."""

import logging
import threading
import time
from dataclasses import replace

from cobaltlike.agent.head import Head, NoAnswer
from cobaltlike.agent.machine import Machine
from cobaltlike.agent.protocol import Action, Blame, Disk, Progress, Report, Task, script_name
from cobaltlike.agent.storage.disks import choose_disk, disk_id
from cobaltlike.agent.storage.erase import erase
from cobaltlike.agent.storage.write import retract, write
from cobaltlike.agent.work import Cancelled, Status, TaskFailed, Work, blaming_disk
from cobaltlike.parsing.text import printable, shortened

_FIRST_RETRY_S = 0.1
_LAST_RETRY_S = 2.0
_SHORTEST_POLL_S = 0.25
_PAUSE_PER_CALL = 10  # A head that answers slowly gets fewer reports of progress,
_LONGEST_PAUSE_S = 5  # but never fewer than one in this time.
_MAX_DETAIL = 300
_LAST_ACTIONS = (Action.START, Action.REBOOT)
_WORK_ON_DISKS = (Action.ERASE, Action.WRITE, Action.CONFIGURE)

_log = logging.getLogger(__name__)
_log.addHandler(logging.NullHandler())


class Agent:
    """One node's agent. `head` is HOST:PORT, and `source` the local address to call from."""

    def __init__(
        self,
        machine: Machine,
        head: str,
        pin: str,
        source: str | None = None,
        report_s: float = 1,
    ) -> None:
        self._machine = machine
        self._head = Head(head, pin, source)
        self._source = source
        self._report_s = report_s
        self._stopped = threading.Event()
        self._news = threading.Event()  # Ends the pause between two reports.
        self._task: Task | None = None
        self._work = Work()
        self._last_written = ""  # The id of a disk.
        self._worker: threading.Thread | None = None

    def run(self) -> None:
        """Returns after `stop`, a START or a REBOOT, once nothing touches the disks any more."""
        hardware = self._machine.hardware()
        macs = tuple(interface.mac for interface in hardware.interfaces)
        blank = Report(self._machine.token(), macs, firmware=hardware.firmware)
        try:
            while not self._stopped.is_set():
                self._exchange(blank)
        finally:
            self._work.cancel()
            self._head.close()
            if self._worker:
                self._worker.join()

    def stop(self) -> None:
        """From any thread. It does not wait for `run` to return."""
        self._stopped.set()
        self._work.cancel()
        self._news.set()
        self._head.abort()

    def _exchange(self, blank: Report) -> None:
        """One report that the head answers, and the pause after it."""
        retry_s = _FIRST_RETRY_S
        complaint = ""
        while True:
            self._news.clear()
            if self._stopped.is_set():
                return
            began = time.monotonic()
            report = self._report(blank)
            try:
                task = self._head.poll(report)
                break
            except NoAnswer as error:
                if str(error) != complaint and not self._stopped.is_set():
                    complaint = str(error)
                    _log.warning("waiting for the head: %s", printable(complaint))
                self._news.wait(retry_s)
                retry_s = min(2 * retry_s, _LAST_RETRY_S)
        if _essence(task) != _essence(self._task):
            self._switch_to(task)
            if task and task.action in _WORK_ON_DISKS:  # Its first report would say nothing.
                self._news.wait(self._report_s)
            return
        if task:
            self._update_work(task)
        if report.progress in (Progress.WORKING, Progress.WAITING):
            for_busy_head_s = min(_PAUSE_PER_CALL * (time.monotonic() - began), _LONGEST_PAUSE_S)
            self._news.wait(max(self._report_s, for_busy_head_s))
        else:  # In case the head does not hold its reply back.
            self._news.wait(began + min(_SHORTEST_POLL_S, self._report_s) - time.monotonic())

    def _report(self, blank: Report) -> Report:
        if not self._task:
            return replace(blank, hardware=self._machine.hardware())
        report = replace(blank, task=self._task.id, **self._work.status._asdict())
        if self._task.action is Action.LISTEN and report.progress is not Progress.WORKING:
            return replace(report, hardware=self._machine.hardware())
        return report

    def _switch_to(self, task: Task | None) -> None:
        self._work.cancel()
        self._task = task
        if task and not self._stopped.is_set():
            self._work = Work()
            self._update_work(task)
            arguments = (task, self._work, self._worker)
            self._worker = threading.Thread(target=self._attempt, args=arguments, daemon=True)
            self._worker.start()

    def _update_work(self, task: Task) -> None:
        """Behind a translation of addresses, nodes cannot reach one another by the head's."""
        is_reachable = task.relay and task.relay.address == self._head.local_address
        self._work.relay = task.relay if is_reachable else None
        self._work.pause(task.is_paused)

    def _attempt(self, task: Task, work: Work, previous: threading.Thread | None) -> None:
        if previous:  # Waited for here, so that reports go on while a slow disk holds it up.
            previous.join()
        status = self._outcome(task, work)
        if task.action is Action.WRITE:
            self._machine.release_memory()
        if status is None:
            return
        if task.action in _LAST_ACTIONS and status.progress is Progress.DONE:
            self.stop()
            return
        self._machine.announce(task.action, status)
        work.status = status
        self._news.set()

    def _outcome(self, task: Task, work: Work) -> Status | None:
        """None if the task was cancelled."""
        try:
            work.check()
            self._machine.announce(task.action, work.status)
            return self._carry_out(task, work)
        except Cancelled:
            return None
        except TaskFailed as failure:
            return _failed(work, failure.blame, str(failure))
        except Exception as error:
            _log.exception("task %s failed", task.id)
            # Only an erase is sure to have nothing to do with the image.
            blame = Blame.NODE if task.action is Action.ERASE else Blame.IMAGE
            return _failed(work, blame, f"the agent failed: {error!r}")

    def _carry_out(self, task: Task, work: Work) -> Status:
        if task.action is Action.ERASE:
            if task.only is not None:
                task = replace(task, only=(*task.only, self._last_written))
            return Status(Progress.DONE, 1, erase(self._machine, task, work))
        if task.action is Action.LISTEN:
            self._machine.listen(work)
            return Status(Progress.DONE, 1)
        if task.action is Action.REBOOT:
            self._machine.reboot()
            return Status(Progress.DONE)
        disk = choose_disk(self._machine.disks(), task)
        with blaming_disk(disk):
            return Status(Progress.DONE, 1, self._work_on(disk, task, work), disk=disk_id(disk))

    def _work_on(self, disk: Disk, task: Task, work: Work) -> str:
        """Returns a phrase that says what was done."""
        if task.action is Action.WRITE:
            # The head does not know of a write that ended just as it was cancelled.
            retract(self._machine, {task.replaces, self._last_written}, disk, task.keep)
            self._last_written = disk_id(disk)
            return write(self._machine, disk, task, work, self._source)
        if task.action is Action.CONFIGURE:
            assert task.access
            work.advance(0, "writing the keys and the account")
            self._machine.configure(disk, task.access)
            return f"wrote the keys and the account to {disk.name}"
        work.advance(0, f"starting the image on {disk.name}")
        if task.action is Action.SET_UP_REBOOT:
            self._machine.set_up_reboot(disk, task.options, script_name(self._machine.token()))
            return f"wrote the script for the disk loader to {disk.name}"
        self._machine.start(disk, task.options, work)
        return ""


def _essence(task: Task | None) -> object:
    """Work begins anew when this changes, so a newly kept disk is written no further."""
    return task and (task.id, task.action, task.keep)


def _failed(work: Work, blame: Blame, cause: str) -> Status:
    detail = shortened(printable(cause), _MAX_DETAIL)
    return Status(Progress.FAILED, work.status.fraction, detail, blame)
