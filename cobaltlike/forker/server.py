"""The forker's socket. Each request and reply is a line of JSON, and replies keep their order.

A line {"ended": NAME} may come at any time. The request "expiries" is a connection's last.
"""

import dataclasses
import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cobaltlike.faults import Fault
from cobaltlike.forker import accounts, as_user, processes
from cobaltlike.forker.poller import Poller
from cobaltlike.forker.pool import ShepherdPool
from cobaltlike.forker.remote import progress
from cobaltlike.forker.scopes import ScriptLimits
from cobaltlike.forker.spool import SpoolEntry, spool_entries
from cobaltlike.forker.task import ForkerReport, ForkerTask
from cobaltlike.host import json_lines
from cobaltlike.host.disk import sync
from cobaltlike.host.sockets import peer_uid
from cobaltlike.host.systemd import ServiceManager

_SEND_TIMEOUT_S = 10


class Forker:
    """The server that starts tasks as their users. It obeys only root and `account`."""

    def __init__(
        self,
        listener: socket.socket,
        spool: Path,
        account: int,
        allow_root: bool,
        limits: ScriptLimits | None,
    ) -> None:
        self._listener = listener
        self._spool = spool
        self._account = account
        self._allow_root = allow_root
        self._poller = Poller()
        self._shepherds = ShepherdPool(self._poller, spool, allow_root, limits)
        self._clients: dict[socket.socket, json_lines.MessageBuffer] = {}
        self._operations: dict[str, Callable[..., Any]] = {
            "start": self.start,
            "report": self.report,
            "signal": self.signal,
            "extend": self.extend,
            "note": self.note,
            "forget": self.forget,
            "names": self.names,
        }

    def serve(self, service: ServiceManager) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the shepherds.
        self._poller.on(self._listener.fileno(), select.POLLIN, self._accept)
        for entry in spool_entries(self._spool):
            self._follow(entry)
        _warm_up()
        self._reload_on_hangup(service)
        service.ready()
        while True:
            service.ping()
            waits_s = filter(None, (service.ping_period_s, self._shepherds.dismiss_overdue()))
            self._poller.handle_events(min(waits_s, default=None))

    def start(self, fields: dict[str, Any]) -> ForkerReport:
        """Run a task, unless it has been started before. One that was interrupted goes on."""
        task = ForkerTask(**fields)
        entry = SpoolEntry(self._spool, task.name)
        report = entry.report()
        if report is None:
            self._give_to_shepherd(task, entry)
            started = time.time()
            sync(self._spool)  # After a power cut, the bare folder shows that nothing has run.
            return ForkerReport(started=started)
        if not report.is_interrupted or (first := entry.kept_task()) is None:
            return report
        self._give_to_shepherd(_resumed(first, task), entry)
        return dataclasses.replace(report, is_interrupted=False, is_behind=bool(first.remote))

    def report(self, name: str) -> ForkerReport | None:
        return SpoolEntry(self._spool, name).report()

    def signal(self, name: str, number: int, reason: str) -> None:
        SpoolEntry(self._spool, name).tell(number, reason)

    def extend(self, name: str, walltime_s: float) -> None:
        SpoolEntry(self._spool, name).extend(float(walltime_s))

    def note(self, fields: dict[str, Any], text: str) -> None:
        """Tell the user, in the job's log file, why a task will never start."""
        task = ForkerTask(**fields)
        if os.fork() == 0:
            try:
                os.closerange(3, os.sysconf("SC_OPEN_MAX"))
                as_user.note(task, text, self._allow_root)
            finally:
                os._exit(0)

    def forget(self, name: str) -> None:
        """Remove a task's folder. One that still runs is killed, and stays until asked again."""
        entry = SpoolEntry(self._spool, name)
        report = entry.report()
        if report is None or report.status is not None:
            entry.remove()
        elif not report.is_interrupted:
            entry.tell(signal.SIGKILL)
        elif (task := entry.kept_task()) and task.remote:
            self._give_to_shepherd(task, entry, is_doomed=True)
        else:
            entry.remove()

    def names(self) -> list[str]:
        return [entry.name for entry in spool_entries(self._spool)]

    def _give_to_shepherd(
        self, task: ForkerTask, entry: SpoolEntry, is_doomed: bool = False
    ) -> None:
        """With `is_doomed`, its first order is SIGKILL."""
        control = entry.create()
        try:
            if task.remote:  # Before our answer, so that no report calls old news up to date.
                progress.create(entry.progress)
            self._shepherds.assign(task, control, is_doomed)
            self._follow(entry)
        finally:
            os.close(control)

    def _reload_on_hangup(self, service: ServiceManager) -> None:
        """Through the loop, so that a reload never cuts into a request."""
        hangups = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        forker = os.getpid()

        def reload() -> None:
            os.eventfd_read(hangups)
            service.ping()
            try:
                service.check_settings()
            except Fault as fault:
                print(f"forker: not reloaded: {fault}", file=sys.stderr)
            else:
                service.start_afresh()

        def hung_up() -> None:
            if os.getpid() == forker:  # Our forks inherit the handler, but not the descriptor.
                os.eventfd_write(hangups, 1)

        self._poller.on(hangups, select.POLLIN, reload)
        service.on_reload(hung_up)

    def _follow(self, entry: SpoolEntry) -> None:
        """The FIFO reports an error when its reader is gone, whoever's child that was."""
        if (control := entry.connect()) is None:
            return

        def announce() -> None:
            self._poller.off(control)
            os.close(control)
            for client in list(self._clients):
                self._send(client, {"ended": entry.name})

        self._poller.on(control, 0, announce)

    def _accept(self) -> None:
        client, _ = self._listener.accept()
        if peer_uid(client) not in (0, self._account):
            client.close()
            return
        client.settimeout(_SEND_TIMEOUT_S)
        self._clients[client] = json_lines.MessageBuffer()
        self._poller.on(client.fileno(), select.POLLIN, lambda: self._receive(client))

    def _receive(self, client: socket.socket) -> None:
        data = b""
        with suppress(OSError):
            data = client.recv(2**18)
        if not data:
            self._drop(client)
            return
        for request in self._clients[client].add(data):
            if client in self._clients:
                self._answer(client, request)

    def _answer(self, client: socket.socket, request: bytes) -> None:
        try:
            operation, *arguments = json.loads(request)
            if operation == "expiries":
                self._tell_expiries(client, *arguments)
                return
            result = self._operations[operation](*arguments)
        except Exception as error:
            if not isinstance(error, OSError):
                traceback.print_exc(file=sys.stderr)
            self._send(client, {"error": str(error)})
        else:
            self._send(
                client, {"result": vars(result) if isinstance(result, ForkerReport) else result}
            )

    def _tell_expiries(self, client: socket.socket, users: list[str]) -> None:
        """A fork takes over the connection and answers, since a look-up may hang."""
        if os.fork() == 0:
            try:
                os.closerange(3, client.fileno())
                os.closerange(client.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
                client.sendall(json_lines.encode({"result": accounts.expiries_of(users)}))
            finally:
                os._exit(0)
        self._drop(client)

    def _send(self, client: socket.socket, message: dict[str, Any]) -> None:
        try:
            client.sendall(json_lines.encode(message))
        except OSError:
            self._drop(client)

    def _drop(self, client: socket.socket) -> None:
        del self._clients[client]
        self._poller.off(client.fileno())
        client.close()


def _resumed(first: ForkerTask, task: ForkerTask) -> ForkerTask:
    """The script stays where it was started, even if the launcher's settings have changed."""
    if not (first.remote and task.remote):
        return dataclasses.replace(first, walltime_s=task.walltime_s)
    remote = task.remote.copy()
    remote["scratch"] = first.remote["scratch"]
    return dataclasses.replace(task, tag=first.tag, remote=remote)


def _warm_up() -> None:
    """Read once what each fork would read again: the boot's id, and the libraries for accounts."""
    processes.boot_id()
    accounts.load_libraries()
