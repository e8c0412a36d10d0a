"""Keeps the daemons and the rack running, except while a fault holds them down."""

import multiprocessing
import os
import signal
import subprocess
import threading
import time
import uuid
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from chaos import launcher
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR

DAEMONS = ("system", "queue-manager", "scheduler", "forker", IMAGE_STORE, CONSOLE, LOCATOR)
RACK = "rack"

_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_PACKAGES = ("system", "queue_manager", "scheduler", "image_store", "console", "locator")
#: Imports are most of a daemon's start, so each is forked from a process that has done them.
_IMPORTED = (
    *("chaos.launcher", "chaos.rack", "cobaltlike.cli.main"),
    *(f"cobaltlike.{package}.serve" for package in _PACKAGES),
    *(f"cobaltlike.drivers.power.{driver}" for driver in ("snmp", "redfish")),
)


class Processes:
    """The head's processes share a UTS namespace, by which they can all be found."""

    def __init__(self, folder, plant):
        #: The processes that ended though nobody killed them: name, time and last words.
        self.deaths = []
        self._folder = folder
        self._plant = plant or ""
        self._running = {}
        self._held_down = Counter()
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(list(_IMPORTED))
        self._head = Path("/run/head")
        self._boot_id = Path("/run/boot_id")

    def start(self):
        self._head.touch()
        subprocess.run(["unshare", f"--uts={self._head}", "true"], check=True)
        self._boot_id.write_text(f"{uuid.uuid4()}\n")
        subprocess.run(["mount", "--bind", self._boot_id, _BOOT_ID], check=True)
        self._start_missing()
        self._keeper.start()

    def close(self):
        self._closing.set()
        if self._keeper.is_alive():
            self._keeper.join()
        for name in list(self._running):
            self._kill(name)

    def serving(self, name):
        """The pid, if the process has got as far as to take its lock."""
        pid_file = self._folder.run / ("" if name == RACK else name) / f"{name}.pid"
        with suppress(KeyError, OSError, ValueError):
            if (pid := self._running[name].pid) == int(pid_file.read_text()):
                return pid
        return None

    @contextmanager
    def killed(self, *names):
        """They are started again afterwards."""
        with self._lock:
            self._held_down.update(names)
            for name in self._running.keys() & names:
                self._kill(name)
        try:
            yield
        finally:
            with self._lock:
                self._held_down.subtract(names)
                self._start_missing()

    @contextmanager
    def head_without_power(self):
        """Nothing is left of the head: no daemon, no shepherd, and no script that ran there."""
        with ExitStack() as stack:
            with self._lock:
                self._signal_head(signal.SIGSTOP)  # So that none sees another die.
                self._signal_head(signal.SIGKILL)
                stack.enter_context(self.killed(*DAEMONS))
            self._boot_id.write_text(f"{uuid.uuid4()}\n")
            yield

    def _signal_head(self, number):
        done = set()
        while pids := set(self._pids_of_head()) - done:
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            done |= pids

    def _pids_of_head(self):
        namespace = self._head.stat().st_ino
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (folder / "ns/uts").stat().st_ino == namespace:
                    yield int(folder.name)

    def _kill(self, name):
        process = self._running.pop(name)
        process.kill()
        process.join()
        process.close()

    def _start_missing(self):
        path = self._folder.path
        for name in (RACK, *DAEMONS):
            if name in self._running or self._held_down[name]:
                continue
            words = [RACK] if name == RACK else ["serve", name, f"--config={path / name}.yaml"]
            place = self._log(name), None if name == RACK else self._head
            arguments = (*place, str(path), self._plant, *words)
            process = self._context.Process(target=launcher.run_forked, args=arguments)
            process.start()
            self._running[name] = process

    def _keep(self):
        while not self._closing.wait(0.3):
            with self._lock:
                for name, process in list(self._running.items()):
                    if not (process.is_alive() or self._held_down[name]):
                        words = self._log(name).read_text(errors="replace").splitlines()[-1:]
                        self.deaths.append((name, time.time(), "".join(words)))
                        self._running.pop(name).close()
                self._start_missing()

    def _log(self, name):
        return self._folder.logs / f"{name}.log"
