"""Answers the service manager from the reactor, so that a stuck reactor misses its watchdog."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.process import reapProcessHandlers

from cobaltlike.component.log import log
from cobaltlike.component.threads import ThreadWorker
from cobaltlike.faults import Fault
from cobaltlike.host.systemd import ServiceManager


class SystemdNotifier:
    """Tells systemd that the daemon is ready and alive, and reloads it on request."""

    def __init__(self, reactor: Any, refusal: Path) -> None:
        self._reactor = reactor
        self._service = ServiceManager([sys.executable, *sys.orig_argv[1:]], refusal)
        self._checker = ThreadWorker(reactor)
        self._stopping = False

    def start(self) -> None:
        self._reactor.addSystemEventTrigger("before", "shutdown", self._stop)
        self._service.on_reload(lambda: self._reactor.callFromThread(self._reload_soon))
        self._service.ready()
        self._ping()

    def _stop(self) -> None:
        self._stopping = True

    def _ping(self) -> None:
        if period_s := self._service.ping_period_s:
            self._service.ping()
            self._reactor.callLater(period_s, self._ping)

    def _reload_soon(self) -> None:
        Deferred.fromCoroutine(self._reload())

    async def _reload(self) -> None:
        try:
            await self._checker.run(self._service.check_settings)
        except Fault as fault:
            log.error("not reloaded: {fault}", fault=fault)
            return
        # Others use this event to close what an exec would leave open elsewhere.
        self._reactor.addSystemEventTrigger("after", "reload", self._start_afresh)
        self._reactor.fireSystemEvent("reload")

    def _start_afresh(self) -> None:
        if not self._stopping:
            log.info("reloading")
            _end_commands()
            self._service.start_afresh()


def _end_commands() -> None:
    """Kill our child processes. The reloaded daemon repeats their work, and cannot reap them."""
    for pid in list(reapProcessHandlers):
        with suppress(OSError):  # Only some lead a process group.
            os.killpg(pid, signal.SIGKILL)
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
