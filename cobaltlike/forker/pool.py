"""Keeps shepherds for further tasks, since a fork of Python costs more than all else in a job.

A shepherd only ever serves one user. It says on its channel when it is idle, and ends when it is
idle and the channel is closed, so none is left over when the forker ends.
"""

import os
import select
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cobaltlike.forker import channels
from cobaltlike.forker.poller import Poller
from cobaltlike.forker.scopes import ScriptLimits
from cobaltlike.forker.shepherd import Shepherd
from cobaltlike.forker.shepherd_process import ShepherdProcess
from cobaltlike.forker.spool import SpoolEntry
from cobaltlike.forker.task import ForkerTask

MAX_IDLE = 32
IDLE_S = 30

_IDLE = b"idle"

#: A name and a uid.
_User = tuple[str, int | None]


class _Idle(NamedTuple):
    user: _User
    until: float


class ShepherdPool:
    """The forker's channels to its shepherds."""

    def __init__(
        self, poller: Poller, spool: Path, allow_root: bool, limits: ScriptLimits | None
    ) -> None:
        self._spool = spool
        self._allow_root = allow_root
        self._limits = limits
        self._idle: dict[socket.socket, _Idle] = {}  # Those that have waited longest come first.
        self._channels: dict[int, tuple[socket.socket, _User]] = {}
        self._news = select.epoll()
        poller.on(self._news.fileno(), select.POLLIN, self._listen)

    def assign(self, task: ForkerTask, control: int, is_doomed: bool) -> None:
        """Give a task and its FIFO to an idle shepherd of its user, or else to a new one."""
        self._listen()  # The caller may have seen a task's end before the loop has.
        user, message = (task.user, task.uid), [vars(task), is_doomed]
        for channel in [each for each in reversed(self._idle) if self._idle[each].user == user]:
            try:
                channels.send(channel, message, control)
            except ConnectionError:
                self._dismiss(channel)
            else:
                del self._idle[channel]
                return
        ours, theirs = channels.pair()
        try:
            channels.send(ours, message, control)
            if os.fork() == 0:
                try:
                    self._be_a_shepherd(theirs)
                finally:
                    os._exit(0)
        except OSError:
            ours.close()
            raise
        finally:
            theirs.close()
        self._channels[ours.fileno()] = ours, user
        self._news.register(ours, select.EPOLLIN)

    def dismiss_overdue(self) -> float | None:
        """End the shepherds that have been idle for too long. Returns the time until the next."""
        while self._idle:
            channel, idle = next(iter(self._idle.items()))
            if (left_s := idle.until - time.monotonic()) > 0 and len(self._idle) <= MAX_IDLE:
                return left_s
            self._dismiss(channel)
        return None

    def _listen(self) -> None:
        for descriptor, _ in self._news.poll(0):
            self._hear(*self._channels[descriptor])

    def _hear(self, channel: socket.socket, user: _User) -> None:
        with suppress(ConnectionError):
            if channel.recv(len(_IDLE)):
                self._idle[channel] = _Idle(user, time.monotonic() + IDLE_S)
                return
        self._dismiss(channel)

    def _dismiss(self, channel: socket.socket) -> None:
        self._idle.pop(channel, None)
        del self._channels[channel.fileno()]
        self._news.unregister(channel)
        channel.close()

    def _be_a_shepherd(self, channel: socket.socket) -> None:
        process = ShepherdProcess(channel, self._spool, self._allow_root, self._limits)
        while received := channels.receive(channel):
            (fields, is_doomed), (control,) = received
            task = ForkerTask(**fields)
            shepherd = Shepherd(task, SpoolEntry(self._spool, task.name), control, process)
            if not shepherd.run(is_doomed):
                return
            channel.send(_IDLE)  # First, so that whoever hears of the end finds us idle.
            os.close(control)
