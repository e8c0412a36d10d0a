"""A shepherd's lasting child, which starts plain scripts on the head without a fork of Python.

CPython uses vfork only if the new process keeps its parent's ids. So the starter takes on the
user's real and effective ids, opens their files and spawns the script, whose exec drops the saved
id of root. Then it becomes root again, and waits for the script and for every orphan.

The shepherd cannot do this itself: a user's path may hang, and the user can signal a process that
has their real id. Whoever kills a starter only ends the task that it has.
"""

import json
import os
import select
import signal
import socket
from contextlib import suppress
from pathlib import Path

from cobaltlike.forker import as_user, channels, processes
from cobaltlike.forker.scopes import Scope, ScriptLimits, enter_new_scope
from cobaltlike.forker.spool import SpoolEntry
from cobaltlike.forker.task import FAILED, ForkerTask

#: A signal for a script that is being started waits this long for it, and then goes to the starter.
_START_PATIENCE_S = 1
_SPAWNED = b"spawned"
_COMPLAINT_LENGTH = 8192


def can_start(task: ForkerTask) -> bool:
    """Whether the task needs no more than its three streams, and is started only once."""
    return task.relay is None and not (task.remote or task.through or task.resumable)


class Starter:
    """The shepherd's side of a starter. Make it while `processes.STOPPERS` are blocked."""

    def __init__(self, spool: Path, allow_root: bool, limits: ScriptLimits | None) -> None:
        self._channel, theirs = channels.pair()
        with theirs:
            self.pid = os.fork()
            if self.pid == 0:
                try:
                    _StarterProcess(theirs, spool, allow_root, limits).serve()
                finally:
                    os._exit(FAILED)
        #: The task's exit code, negative for a signal, and the complaint if it could not start.
        self.ending: tuple[int, str] | None = None
        #: It has no task, no process is left of the last one, and it will take another.
        self.is_idle = True
        self._has_spawned = False
        self._scope = None if limits else Scope([])  # It is known once there is a script.

    def fileno(self) -> int:
        return self._channel.fileno()

    def start(self, task: ForkerTask) -> None:
        self.ending, self.is_idle, self._has_spawned = None, False, False
        with suppress(ConnectionError):  # It has been killed, and its status will be the task's.
            channels.send(self._channel, vars(task))

    def listen(self) -> bool:
        """Take in what it has said. Returns whether it may say more."""
        while self.ending is None:
            try:
                message = self._channel.recv(16 * _COMPLAINT_LENGTH, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return True
            except ConnectionError:
                break
            if not message:
                break
            if message == _SPAWNED:
                self._has_spawned = True
                self._scope = self._scope or Scope.of(self.pid)
            else:
                code, complaint, self.is_idle = json.loads(message)
                self.ending = code, complaint
        return False

    def await_script(self) -> bool:
        """Whether the script has been spawned, after a short wait for that."""
        if not self._has_spawned and self.listen() and not self._has_spawned:
            select.select([self._channel], [], [], _START_PATIENCE_S)
            self.listen()
        return self._has_spawned

    def limits_hit(self) -> str:
        """As Scope.limits_hit. Ask before the starter is dismissed, which ends its scope."""
        return self._scope.limits_hit() if self._scope else ""

    def close(self) -> None:
        self._channel.close()


class _StarterProcess:
    """The starter's own side. Make it in a newly forked process, which must exit after `serve`."""

    def __init__(
        self, channel: socket.socket, spool: Path, allow_root: bool, limits: ScriptLimits | None
    ) -> None:
        self._channel = channel
        self._limits_to_enter = limits
        self._spool = spool
        self._allow_root = allow_root
        os.setsid()
        signal.set_wakeup_fd(-1)
        processes.close_all_but(channel.fileno())
        processes.adopt_orphans()
        processes.clear_ambient_capabilities()
        as_user.reset_signals()
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.chdir("/")
        self._null = os.dup(0)
        self._own = as_user.OwnRights()

    def serve(self) -> None:
        stays = True
        while stays and (received := channels.receive(self._channel)):
            try:
                code, complaint = self._run(ForkerTask(**received[0])), ""
            except Exception as error:
                code, complaint = getattr(error, "status", FAILED), f"system {error}"
            stays = not (complaint or processes.has_children()) and self._own.is_unchanged()
            self._channel.send(json.dumps([code, complaint[:_COMPLAINT_LENGTH], stays]).encode())

    def _run(self, task: ForkerTask) -> int:
        """Returns the script's exit code. After an exception, we may still be the user."""
        if self._limits_to_enter:
            enter_new_scope(task.user, self._limits_to_enter)
            self._limits_to_enter = None
        entry = SpoolEntry(self._spool, task.name)
        login = as_user.log_in(task, entry.ssh, self._allow_root, False, as_user.Ids.FOR_NOW)
        script = as_user.spawn(task, login, entry.nodefile, entry.ssh)
        self._own.restore()
        # In a shutdown we get these too, and the script must still have its time to end.
        signal.pthread_sigmask(signal.SIG_BLOCK, processes.STOPPERS)
        entry.note_script(script.pid)
        with suppress(ConnectionError):  # The forker ends a task whose shepherd is gone.
            self._channel.send(_SPAWNED)
        os.chdir("/")
        for stream in range(3):
            os.dup2(self._null, stream)
        while (ended := os.wait())[0] != script.pid:
            pass
        script.returncode = os.waitstatus_to_exitcode(ended[1])
        while signal.sigtimedwait(processes.STOPPERS, 0):
            pass
        signal.pthread_sigmask(signal.SIG_UNBLOCK, processes.STOPPERS)
        return script.returncode
