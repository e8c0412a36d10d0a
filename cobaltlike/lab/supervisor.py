"""Runs a lab in the foreground."""

import os
import shlex
import signal
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path

from cobaltlike.client._connection import Connection
from cobaltlike.config.network import DAEMONS, DASHBOARD
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.forker.spool import spool_entries
from cobaltlike.host.disk import replace_file
from cobaltlike.host.locks import lock_instance
from cobaltlike.lab.generate_config import LabOptions, generate_config
from cobaltlike.lab.layout import Folder, RackSlot
from cobaltlike.lab.processes import LabProcesses
from cobaltlike.lab.vm import vde
from cobaltlike.parsing.text import counted
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR

#: The daemons that clients reach over TLS.
_LISTED = (*DAEMONS, IMAGE_STORE, CONSOLE)
_TICK_S = 0.05
_JOB_GRACE_S = 2


class Supervisor:
    """Sets up a lab, starts its processes, and restarts those that die."""

    def __init__(self, path: Path, options: LabOptions, say: Callable[[str], None]) -> None:
        os.umask(0o022)
        folder = self._folder = Folder(path)
        folder.run.mkdir(parents=True, exist_ok=True)
        lock_instance(folder.run / "lab.pid", f"a lab in {folder.path}")
        self._wiring, self._settings = generate_config(folder, options)
        self._say = say
        self._stopping = False
        python = [sys.executable, "-P", "-m"]
        optional = {LOCATOR: self._settings.network, DASHBOARD: self._settings.dashboard}
        absent = [name for name, settings in optional.items() if settings is None]
        if not self._settings.console.is_used:
            absent.append(CONSOLE)
        for name in absent:  # Or an earlier run's would look like a daemon that has died.
            for suffix in ("pid", "url"):
                (self._settings.run_dir / f"{name}.{suffix}").unlink(missing_ok=True)
        self._commands = {"rack": [*python, "cobaltlike.lab.rack", str(folder.path)]} | {
            name: [*python, "cobaltlike", "serve", name, "--config", str(folder.settings)]
            for name in ("forker", *_LISTED, DASHBOARD)
            if name not in absent
        }
        self._processes = LabProcesses(self._commands, folder.logs)

    def run(self) -> None:
        """Return after SIGINT, SIGTERM or SIGHUP, with everything stopped."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._stop_soon)
        has_vde = self._wiring.vm and self._wiring.has_switch
        with vde.short_path(self._folder) if has_vde else nullcontext():
            try:
                self._start()
                while not self._stopping:
                    self._revive()
                    time.sleep(_TICK_S)
            finally:
                self._processes.stop()
                self._end_jobs()

    def _stop_soon(self, *signal_and_frame: object) -> None:
        self._stopping = True

    def _start(self) -> None:
        for name in self._commands:
            self._processes.start(name)
        for name in self._commands:
            while not self._is_up(name):
                if dead := next(iter(self._processes.dead()), None):
                    raise Fault(f"{dead} did not start: {self._last_words(dead)}")
                if self._stopping:
                    return
                time.sleep(_TICK_S)
        self._register_nodes()
        server = shlex.quote(str(self._settings.run_dir))
        nodes = counted(self._wiring.nodes, "node")
        dashboard = self._settings.dashboard
        view = f" (see {dashboard.url(self._settings.network)})" if dashboard else ""
        self._say(f"ready with {nodes}{view}: export COBALTLIKE_SERVER={server}")

    def _is_up(self, name: str) -> bool:
        with suppress(Unavailable, FileNotFoundError):
            if name in (*_LISTED, DASHBOARD):
                self._connect(name).call("ping")
            if name in _LISTED and self._settings.network and not self._is_listed(name):
                return False
            run = self._folder.run if name == "rack" else self._settings.run_dir
            return (run / f"{name}.pid").read_text().strip() == str(self._processes.pid(name))
        return False

    def _is_listed(self, name: str) -> bool:
        return name == LOCATOR or bool(self._connect(LOCATOR).call("locate", name))

    def _register_nodes(self) -> None:
        """Tell the daemons about the rack and the default queue, as an admin would.

        Each node is added once, so that one which an admin has removed stays removed.
        """
        system = self._connect("system")
        queue_manager = self._connect("queue-manager")
        known = {node["name"] for node in system.call("get_resources", [{"name": "*"}])}
        record = self._folder.added_nodes
        added = int(record.read_text()) if known and record.exists() else 0
        new = [
            {
                "name": slot.name,
                "functional": True,
                "scheduled": True,
                "attributes": {
                    "mac": slot.mac,
                    "address": slot.address,
                    "power": f"{slot.pdu}:{slot.outlet}",
                    "rack": f"r{slot.rack}",
                    **self._ports(slot),
                },
            }
            for slot in self._wiring.slots()[added:]
            if slot.name not in known
        ]
        system.call("add_resources", new)
        replace_file(record, f"{self._wiring.nodes}\n".encode())
        if known and self._settings.system.agent:
            self._allow_erase(system)
        if not queue_manager.call("get_queues", [{"name": "default"}]):
            queue_manager.call("add_queues", [{"name": "default", "state": "running"}])

    def _ports(self, slot: RackSlot) -> dict[str, str]:
        if not (slot.ports and slot.switch in self._settings.system.networks.switches):
            return {}
        return {"ports": ",".join(f"{mac}={slot.switch}:{n}" for n, mac in slot.ports.items())}

    def _allow_erase(self, system: Connection) -> None:
        """The nodes of a lab of 0.1.0 lack this consent. We give it for the rack's own alone."""
        lacking = {n["name"] for n in system.call("get_hardware", None) if not n["may_erase"]}
        if not lacking:
            return
        own = {(slot.name, slot.mac, slot.address) for slot in self._wiring.slots()}
        names = [
            node["name"]
            for node in system.call("get_resources", [{"name": "*", "attributes": "*"}])
            if node["name"] in lacking
            and (node["name"], *map(node["attributes"].get, ("mac", "address"))) in own
        ]
        if names:
            system.call("allow_erase", names)

    def _revive(self) -> None:
        for name, code in self._processes.dead().items():
            how = (
                f"was killed by signal {-code}" if code < 0 else f"ended ({self._last_words(name)})"
            )
            self._processes.start(name)
            self._say(f"{name} {how}; restarted it")

    def _end_jobs(self) -> None:
        """Jobs outlive daemons, but not their lab."""
        running = spool_entries(self._settings.state_dir / "spool")
        for number in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + _JOB_GRACE_S
            running = [slot for slot in running if slot.tell(number, "the lab was stopped")]
            while time.monotonic() < deadline and any(slot.tell(0) for slot in running):
                time.sleep(_TICK_S)

    def _last_words(self, name: str) -> str:
        lines = self._processes.log(name).read_text(errors="replace").splitlines()
        return lines[-1].removeprefix("cobaltlike serve: ") if lines else "it said nothing"

    def _connect(self, name: str) -> Connection:
        return Connection(name, str(self._settings.run_dir), patience_s=0)
