"""What a shepherd keeps from one task to the next."""

import os
import select
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

from cobaltlike.forker import as_user, processes
from cobaltlike.forker.scopes import ScriptLimits
from cobaltlike.forker.starter import Starter

_SWEEP_TIMEOUT_S = 60


class ShepherdProcess:
    """Make it in a newly forked process, which then lets go of all that is the forker's.

    `wakeups` is readable after each signal. `is_stopping` says that the head is shutting down.
    """

    def __init__(
        self, channel: socket.socket, spool: Path, allow_root: bool, limits: ScriptLimits | None
    ) -> None:
        self.allow_root = allow_root
        self.is_stopping = False
        self._channel = channel
        self._spool = spool
        self._limits = limits
        self._starter: Starter | None = None
        self._is_clean = True
        self._own = as_user.OwnRights()
        # Blocked, not ignored: the script must not miss one that comes while it starts.
        signal.pthread_sigmask(signal.SIG_BLOCK, processes.STOPPERS)
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(null, stream)
        processes.close_all_but(channel.fileno())
        processes.adopt_orphans()
        self.wakeups, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._note_shutdown)

    def starter(self) -> Starter:
        """The one that the last task has left, if it still lives, or else a new one."""
        if self._starter is None or not processes.has_children():
            self.dismiss_starter()
            signal.pthread_sigmask(signal.SIG_BLOCK, processes.STOPPERS)
            self._starter = Starter(self._spool, self.allow_root, self._limits)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        return self._starter

    def dismiss_starter(self) -> None:
        if self._starter:
            self._starter.is_idle = False
            self.sweep()

    def sweep(self) -> None:
        """Kill whatever the script left behind. All of it descends from us."""
        if self._starter:
            if self._starter.is_idle:
                return
            self._starter.close()
            self._starter = None
        deadline = time.monotonic() + _SWEEP_TIMEOUT_S
        while processes.has_children():
            if time.monotonic() > deadline:
                self._is_clean = False
                return
            processes.signal_family(os.getpid(), signal.SIGKILL)
            time.sleep(0.005)

    def is_reusable(self) -> bool:
        """Whether nothing is left of the last task that could reach the next."""
        return self._is_clean and not self.is_stopping and self._own.is_unchanged()

    def await_shutdown(self, timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        while not self.is_stopping and (left_s := deadline - time.monotonic()) > 0:
            if select.select([self.wakeups], [], [], left_s)[0]:
                os.read(self.wakeups, 65536)
        return self.is_stopping

    def _note_shutdown(self, *_: object) -> None:
        """The forker can send no further task, but one that is on its way is still taken."""
        self.is_stopping = True
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RD)
