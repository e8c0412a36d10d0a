"""One process for each job. It outlives the daemons, and leaves the exit status on disk.

It keeps the forker's rights, so that the job can neither kill it nor forge its report.
"""

import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from cobaltlike.forker import as_user, processes
from cobaltlike.forker.spool import FAILED, SpoolEntry
from cobaltlike.forker.task import ForkerReport, ForkerTask
from cobaltlike.parsing.text import printable

#: The system daemon enforces the walltime. The shepherd steps in when it is this late.
LAST_RESORT_S = 3

_SWEEP_TIMEOUT_S = 60
_REMOVAL_TIMEOUT_S = 30
_STOPPERS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class Shepherd:
    """The parent process of one task. It starts the script, signals it, and records its end."""

    def __init__(
        self, task: ForkerTask, spool_entry: SpoolEntry, control: int, allow_root: bool
    ) -> None:
        self._task = task
        self._spool_entry = spool_entry
        self._control = control
        self._allow_root = allow_root
        self._walltime_s = task.walltime_s
        self._terminated = False
        self._cause: str | None = None
        self._why = ""
        self._to_relay: int | None = None

    def run(self) -> None:
        """Call in a newly forked process, which must then exit."""
        wakeups = self._detach()
        started = time.time()
        script, complaints = self._start()
        ending = self._watch(script, wakeups)
        ended = time.time()
        ran_s = self._spool_entry.ran_s()
        self._spool_entry.remove_keys()
        _sweep()
        status, reason = _describe(ending)
        if complaint := os.read(complaints, 8192).decode(errors="replace"):
            self._cause, reason = _grievance(complaint)
        elif self._why:
            reason = f"{self._why}; {reason}"
        report = ForkerReport(started, ended, status, reason, self._cause, ran_s)
        _insist(lambda: self._spool_entry.finish(report))
        if (copy := self._task.copy) and not as_user.remove_beside(copy):
            with suppress(OSError):  # No process may be left to fork.
                _await_end(as_user.start_removal(copy), wakeups)
            _sweep()
        as_user.note(self._task, reason, self._allow_root)

    def _detach(self) -> int:
        """Let go of all that is the forker's. Returns a pipe that is written when a child ends."""
        os.setsid()
        os.closerange(3, self._control)
        os.closerange(self._control + 1, os.sysconf("SC_OPEN_MAX"))
        for descriptor in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        # Blocked, not ignored: the script must not miss one that comes while it starts.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPERS)
        for number in _STOPPERS:
            signal.signal(number, signal.SIG_DFL)
        processes.adopt_orphans()
        wakeups, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        return wakeups

    def _start(self) -> tuple[int, int]:
        """The script's pid, and a pipe that says why, should it fail to start."""
        _insist(lambda: self._spool_entry.list_nodes(self._task.nodes))
        complaints, complain = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signals, to_relay = os.pipe()  # We keep both ends, so that writing never breaks.
        os.set_blocking(to_relay, False)
        self._to_relay = None if self._task.relay is None else to_relay
        if (pid := os.fork()) == 0:
            self._be_the_script(as_user.out_of_the_way(complain), signals)
        os.close(complain)
        return pid, complaints

    def _be_the_script(self, complain: int, signals: int) -> NoReturn:
        status = FAILED
        try:
            # The FIFO stays open until exec, so the task counts as alive until it is marked.
            os.setsid()
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            me = processes.inspect(os.getpid())
            assert me is not None
            _insist(lambda: self._spool_entry.mark_started(me, self._task.copy))
            entry = self._spool_entry
            if self._task.ssh:
                entry.write_keys(self._task.ssh)
            as_user.execute(
                self._task, entry.nodefile, entry.ssh, self._allow_root, complain, signals
            )
        except Exception as error:
            status = getattr(error, "status", FAILED)
            os.write(complain, f"system {error}".encode(errors="replace"))
        finally:
            os._exit(status)

    def _watch(self, script: int, wakeups: int) -> int:
        """Pass signals on and keep the time, until the script ends. Returns its wait status."""
        poller = select.poll()
        poller.register(wakeups, select.POLLIN)
        poller.register(self._control, select.POLLIN)
        deadline = time.monotonic()
        while (ending := _reap(script)) is None:
            if not self._terminated:
                deadline = (
                    time.monotonic() - self._spool_entry.ran_s() + self._walltime_s + LAST_RESORT_S
                )
            if time.monotonic() >= deadline:
                if not self._terminated:
                    self._cause = "walltime"
                    self._why = "the walltime ran out"
                self._signal(signal.SIGKILL if self._terminated else signal.SIGTERM)
                deadline = time.monotonic() + max(self._task.grace_s, 0.1)
            for descriptor, _ in poller.poll(min(max(deadline - time.monotonic(), 0), 3600) * 1000):
                message = os.read(descriptor, 65536)
                if descriptor == self._control and self._obey(message.decode()):
                    deadline = time.monotonic() + self._task.grace_s + LAST_RESORT_S
        return ending

    def _obey(self, orders: str) -> bool:
        """Returns whether these orders held the first TERM, whose grace starts now."""
        was_terminated = self._terminated
        for order in orders.splitlines():
            number, _, why = order.partition(" ")
            if number == "walltime":
                self._walltime_s = float(why)
                continue
            self._why = self._why or why
            self._signal(int(number))
        return self._terminated and not was_terminated

    def _signal(self, number: int) -> None:
        self._terminated |= number == signal.SIGTERM
        if self._to_relay is None or number == signal.SIGKILL:
            processes.signal_family(os.getpid(), number)
        else:
            with suppress(BlockingIOError):
                os.write(self._to_relay, b"%d\n" % number)


def _reap(script: int) -> int | None:
    while True:
        pid, ending = os.waitpid(-1, os.WNOHANG)
        if pid in (0, script):
            return ending if pid else None


def _await_end(child: int, wakeups: int) -> None:
    """Not for ever, since its file system may hang, and its user can stop it."""
    deadline = time.monotonic() + _REMOVAL_TIMEOUT_S
    while _reap(child) is None:
        left_s = deadline - time.monotonic()
        if left_s <= 0:
            return
        if select.select([wakeups], [], [], left_s)[0]:
            os.read(wakeups, 65536)


def _sweep() -> None:
    """Kill whatever the script left behind. All of it descends from us."""
    deadline = time.monotonic() + _SWEEP_TIMEOUT_S
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                processes.signal_family(os.getpid(), signal.SIGKILL)
                time.sleep(0.005)


def _grievance(complaint: str) -> tuple[str, str]:
    """The cause and the reason. A relay runs as the user, and repeats what a node said."""
    cause, _, reason = complaint.partition(" ")
    return "node" if cause == "node" else "system", printable(" ".join(reason.split()))


def _describe(ending: int) -> tuple[int, str]:
    """The status as a shell gives it, and in words."""
    if (code := os.waitstatus_to_exitcode(ending)) >= 0:
        return code, f"the script exited with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    return 128 - code, f"the script was killed by {names.get(-code, f'signal {-code}')}"


def _insist(write: Callable[[], object]) -> None:
    """Wait for a full disk to get room, rather than lose what must be written."""
    while True:
        try:
            write()
            return
        except FileNotFoundError:
            raise
        except OSError:
            time.sleep(1)
