"""The process that watches a job. It outlives the daemons, and leaves the exit status on disk.

It keeps the forker's rights, so that the job can neither kill it nor forge its report.
"""

import dataclasses
import math
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from cobaltlike.forker import as_user, processes, starter
from cobaltlike.forker.remote import progress
from cobaltlike.forker.remote.follower import KILL_PATIENCE_S, Follower, NodeLost
from cobaltlike.forker.remote.orders import Orders
from cobaltlike.forker.remote.progress import Outcome
from cobaltlike.forker.shepherd_process import ShepherdProcess
from cobaltlike.forker.spool import SpoolEntry
from cobaltlike.forker.task import (
    FAILED,
    LAST_RESORT_S,
    WALLTIME_RAN_OUT,
    ForkerReport,
    ForkerTask,
    describe_end,
)
from cobaltlike.host import job_log
from cobaltlike.host.remote_run import RemoteRun
from cobaltlike.parsing.text import printable

_REMOVAL_TIMEOUT_S = 30
_RESTART_PAUSE_S = 1
#: In a shutdown, our own SIGTERM may come this much later than our child's.
_SHUTDOWN_SPREAD_S = 2
_SHUTDOWN_STATUSES = [128 + each for each in (signal.SIGHUP, signal.SIGKILL, signal.SIGTERM)]
#: The complaint of a resumed task that cannot go on yet, as when accounts are not served.
_TRY_AGAIN = "again"


class Shepherd:
    """A shepherd's work on one task. It starts the script, signals it, and records its end.

    For a script on a node, its child is the follower, and the node keeps the time. SIGTERM means
    that the head is shutting down: a resumable task is left with no report, and any other is ended.
    """

    def __init__(
        self, task: ForkerTask, spool_entry: SpoolEntry, control: int, process: ShepherdProcess
    ) -> None:
        self._task = task
        self._spool_entry = spool_entry
        self._control = control
        self._process = process
        self._allow_root = process.allow_root
        self._starter: starter.Starter | None = None
        self._sent: set[int] = set()
        self._is_script_signalled = False  # With SIGTERM or SIGKILL, before it had ended.
        self._kill_at: float | None = None
        self._is_overdue = False
        self._cause: str | None = None
        self._why = ""
        self._to_relay: int | None = None

    def run(self, is_doomed: bool = False) -> bool:
        """Returns whether this process can take another task."""
        if not starter.can_start(self._task):
            self._process.dismiss_starter()
        entry = self._spool_entry
        if is_doomed:
            self._signal(signal.SIGKILL)
        if entry.started() is None:
            _insist(lambda: entry.list_nodes(self._task.nodes))
            if self._task.resumable:
                _insist(lambda: entry.keep_task(self._task))
        outcome = self._see_through()
        ended, ran_s = time.time(), entry.ran_s()
        entry.remove_keys()
        self._process.sweep()
        if outcome is None:
            return False
        report = ForkerReport(
            started=entry.started() or ended,
            ended=ended,
            ran_s=ran_s,
            notes=list(progress.read(entry.progress)[0].notes.values()),
            **outcome._asdict(),
        )
        _insist(lambda: entry.finish(report))
        if (copy := self._task.copy) and not as_user.remove_beside(copy):
            self._process.dismiss_starter()
            with suppress(OSError):  # No process may be left to fork.
                _await_end(as_user.start_removal(copy), self._process.wakeups)
            self._process.sweep()
        if outcome.cause != "head":  # The system daemon logs that one.
            # It also logs how a failure has ended the job, since the job may be run again.
            is_success = outcome.status == 0 and not (outcome.cause or self._why)
            ending = f"\n{job_log.completed(0)}" if is_success else ""
            as_user.note(self._task, outcome.reason + ending, self._allow_root)
        return self._process.is_reusable()

    def _see_through(self) -> Outcome | None:
        """How the task has ended, or None if it is interrupted."""
        if starter.can_start(self._task):
            return self._run_through_starter()
        while True:
            code, complaint = self._run_child()
            if not self._task.resumable:
                return self._head_outcome(code, complaint)
            state, _ = progress.read(self._spool_entry.progress)
            if self._process.is_stopping or processes.is_host_shutting_down():
                return None
            if not self._is_cut_short(code, complaint):
                if state.outcome:
                    return self._with_why(state.outcome)
                outcome = self._own_outcome(code, complaint)
                is_unstarted = outcome.cause == "node" and not (state.boot or state.reboots)
                return outcome._replace(may_linger=bool(state.boot), is_unstarted=is_unstarted)
            self._process.sweep()
            if self._task.remote:
                _insist(lambda: progress.create(self._spool_entry.progress))
            if self._process.await_shutdown(_RESTART_PAUSE_S):
                return None

    def _is_cut_short(self, code: int, complaint: str) -> bool:
        """Whether a resumable task's child has ended before its time, and is to be replaced."""
        if self._is_overdue or (self._kill_at is not None and not self._task.remote):
            return False
        was_killed = code < 0 and (bool(self._task.remote) or -code not in self._sent)
        return was_killed or complaint.startswith(_TRY_AGAIN)

    def _head_outcome(self, code: int, complaint: str) -> Outcome:
        """For a task that ends with the head."""
        outcome = self._own_outcome(code, complaint)
        if self._cause != "head":
            if self._kill_at is not None or signal.SIGKILL in self._sent:
                return outcome
            is_suspect = outcome.status in _SHUTDOWN_STATUSES or outcome.cause == "node"
            is_stopping = self._process.await_shutdown(_SHUTDOWN_SPREAD_S if is_suspect else 0)
            if not (is_stopping or (outcome.status and processes.is_host_shutting_down())):
                return outcome
        return Outcome(FAILED, "the head node was shut down while the script ran", "head")

    def _own_outcome(self, code: int, complaint: str) -> Outcome:
        status, reason = describe_end(code)
        if complaint:
            cause, reason = _grievance(complaint)
            return Outcome(status, reason, cause)
        is_own = self._task.remote is None and not self._is_script_signalled
        return self._with_why(Outcome(status, reason, self._cause, is_unsignalled=is_own))

    def _with_why(self, outcome: Outcome) -> Outcome:
        if not self._why or outcome.reason.startswith(WALLTIME_RAN_OUT):
            return outcome
        return outcome._replace(reason=f"{self._why}; {outcome.reason}")

    def _run_through_starter(self) -> Outcome:
        """For a plain script."""
        child = self._starter = self._process.starter()
        identity = processes.inspect(child.pid)
        assert identity is not None
        self._record_start(identity)
        child.start(self._task)
        code = self._watch(child.pid)
        hit = child.limits_hit()
        if self._sent or hit:  # A signal may be on its way to the starter, and a hit stays counted.
            child.is_idle = False
        outcome = self._head_outcome(code, child.ending[1] if child.ending else "")
        return outcome._replace(reason=f"{outcome.reason}; {hit}") if hit else outcome

    def _record_start(self, process: processes.Process) -> None:
        """The keys come first, so that a wait for room on the disk costs no walltime."""
        entry = self._spool_entry
        if access := self._task.ssh:
            _insist(lambda: entry.write_keys(access))
        _insist(lambda: entry.mark_started(process, self._task.copy))

    def _run_child(self) -> tuple[int, str]:
        """Its exit code, negative for a signal, and what it said if it gave up."""
        complaints, complain = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signals, to_relay = os.pipe()  # We keep both ends, so that writing never breaks.
        os.set_blocking(to_relay, False)
        self._to_relay = None if self._task.relay is None else to_relay
        for number in sorted(self._sent & {signal.SIGTERM, signal.SIGKILL}, reverse=True):
            self._tell_relay(str(int(number)))  # An earlier follower may not have passed it on.
        signal.pthread_sigmask(signal.SIG_BLOCK, processes.STOPPERS)
        if (pid := os.fork()) == 0:
            self._be_the_child(as_user.out_of_the_way(complain), signals)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        os.close(complain)
        code = self._watch(pid)
        complaint = ""
        with suppress(BlockingIOError):
            complaint = os.read(complaints, 8192).decode(errors="replace")
        for descriptor in (complaints, signals, to_relay):
            os.close(descriptor)
        return code, complaint

    def _be_the_child(self, complain: int, signals: int) -> NoReturn:
        status, cause = FAILED, "system"
        task, entry = self._task, self._spool_entry
        try:
            # The FIFO stays open until the task is marked, so it counts as alive meanwhile.
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in (*processes.STOPPERS, signal.SIGCHLD):
                signal.signal(number, signal.SIG_DFL)
            is_resumed = entry.started() is not None
            cause = _TRY_AGAIN if is_resumed else cause
            me = processes.inspect(os.getpid())
            assert me is not None
            self._record_start(me)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            if task.remote is None:
                login = as_user.log_in(task, entry.ssh, self._allow_root, is_resumed)
                as_user.execute(task, login, entry.nodefile, entry.ssh, complain, signals)
            follow = self._follower(task.remote, complain, signals, is_resumed)
            cause = "system"
            follow()
            status = 0
        except Exception as error:
            status = getattr(error, "status", FAILED)
            cause = "node" if isinstance(error, NodeLost) else cause
            os.write(complain, f"{cause} {error}".encode(errors="replace"))
        finally:
            os._exit(status)

    def _follower(
        self, remote: RemoteRun, complain: int, signals: int, is_resumed: bool
    ) -> Callable[[], None]:
        """Become the user, who can end this process but cannot reach its record or its memory."""
        task, entry = self._task, self._spool_entry
        processes.close_all_but(complain, signals)
        record = progress.Progress(entry.progress)
        orders = Orders(signals, task.walltime_s, entry.ran_s())
        login = as_user.log_in(task, entry.ssh, self._allow_root, is_resumed)
        processes.forbid_tracing()
        os.chdir("/")
        follower = Follower(task, remote, record, orders, is_resumed)
        config = ["-F", f"{entry.ssh}/unattended"] if task.ssh else []
        return lambda: follower.run([*remote["client"], *config], login | task.env)

    def _watch(self, child: int) -> int:
        """Pass signals on and keep the time, until the task's script or child has an exit code."""
        poller = select.poll()
        poller.register(self._process.wakeups, select.POLLIN)
        poller.register(self._control, select.POLLIN)
        if self._starter:
            poller.register(self._starter, select.POLLIN)
        while True:
            for descriptor, _ in poller.poll(min(max(self._left_s(), 0), 3600) * 1000):
                if descriptor == self._control:
                    self._obey(os.read(descriptor, 65536).decode())
                elif descriptor == self._process.wakeups:
                    os.read(descriptor, 65536)
                elif self._starter and not self._starter.listen():
                    poller.unregister(descriptor)
            if (code := self._exit_code(child)) is not None:
                return code
            if self._process.is_stopping:
                self._shut_down()
            if self._left_s() <= 0:
                self._enforce_deadline()

    def _exit_code(self, child: int) -> int | None:
        """A starter's own counts only if it has ended without a word on the script's."""
        ending = _reap(child)
        if self._starter:
            self._starter.listen()
            self._starter.is_idle &= ending is None
            if self._starter.ending:
                return self._starter.ending[0]
        return None if ending is None else os.waitstatus_to_exitcode(ending)

    def _left_s(self) -> float:
        if self._kill_at is not None:
            return self._kill_at - time.monotonic()
        if self._task.remote:
            return math.inf
        return self._task.walltime_s + LAST_RESORT_S - self._spool_entry.ran_s()

    def _enforce_deadline(self) -> None:
        if self._kill_at is None:
            self._cause, self._why = "walltime", WALLTIME_RAN_OUT
            self._signal(signal.SIGTERM)
        else:
            self._is_overdue = True
            processes.signal_family(os.getpid(), signal.SIGKILL)
        self._kill_at = time.monotonic() + max(self._task.grace_s, 0.1)

    def _shut_down(self) -> None:
        if self._task.resumable:  # Nothing of this reaches a script on a node.
            processes.signal_family(os.getpid(), signal.SIGKILL)
        elif self._kill_at is None:
            self._cause = "head"
            self._signal(signal.SIGTERM)

    def _obey(self, orders: str) -> None:
        for order in orders.splitlines():
            number, _, why = order.partition(" ")
            if number == "walltime":
                self._task = dataclasses.replace(self._task, walltime_s=float(why))
                if self._task.remote:
                    self._tell_relay(order)
                continue
            self._why = self._why or why
            self._signal(int(number))

    def _signal(self, number: int) -> None:
        self._sent.add(number)
        if number in (signal.SIGTERM, signal.SIGKILL):
            self._is_script_signalled |= not self._spool_entry.has_script_ended()
        is_remote = self._task.remote is not None
        if self._kill_at is None and number == (signal.SIGKILL if is_remote else signal.SIGTERM):
            wait_s = KILL_PATIENCE_S if is_remote else self._task.grace_s
            self._kill_at = time.monotonic() + wait_s + LAST_RESORT_S
        if is_remote or (self._to_relay is not None and number != signal.SIGKILL):
            self._tell_relay(str(int(number)))
        elif self._starter and number != signal.SIGKILL and self._starter.await_script():
            processes.signal_family(self._starter.pid, number)
        else:
            processes.signal_family(os.getpid(), number)

    def _tell_relay(self, line: str) -> None:
        if self._to_relay is not None:
            with suppress(BlockingIOError):
                os.write(self._to_relay, f"{line}\n".encode())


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


def _grievance(complaint: str) -> tuple[str, str]:
    """The cause and the reason. A relay runs as the user, and repeats what a node said."""
    cause, _, reason = complaint.partition(" ")
    return "node" if cause == "node" else "system", printable(" ".join(reason.split()))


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
