"""A lab's processes, set up so that each can be harmed. Needs a mount namespace of its own."""

import os
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import yaml
from support import tiny_images

from chaos import allocator
from chaos.relay import Relays
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Unavailable
from cobaltlike.imaging.convert import convert
from cobaltlike.imaging.upload import upload
from cobaltlike.lab.generate_config import LabOptions, generate_config
from cobaltlike.lab.layout import Folder
from cobaltlike.parsing.urls import IMAGE_STORE, LOCATOR

DAEMONS = ("system", "queue-manager", "scheduler")
PROCESSES = (*DAEMONS, "forker", "image-store", "rack")
MANAGED_IMAGE = "uploaded"
NODES = 48
LOST_AFTER_S = 5
PATIENCE_S = 120

_SETTINGS = (
    *("image_store.folder=images", "dashboard=", "system.hold_time=10s", "system.kill_grace=1s"),
    *("system.audit_interval=5s", "system.pools.default.idle_time=2s"),
    *("system.pools.default.build_timeout=8s", "system.pools.default.boot_timeout=8s"),
    *("system.pools.default.retest_after=2s", "system.pools.default.probe_interval=0.2s"),
    "system.pools.default.standby_time=10s",
    f"system.pools.default.lost_after={LOST_AFTER_S}s",
    "system.providers.far={driver: folder, folder: allocator, poll_interval: 2s}",
)


def libfaketime():
    return next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)


class Testbed:
    """The daemons and the rack of a campaign.

    Each process has a folder of sockets to itself, in which the others' are relays.
    """

    def __init__(self, path, on_lost_reply, plant=None):
        self.folder = Folder(path)
        self.state = path / "state"
        self.allocator = path / "allocator"
        #: The processes that ended though nobody killed them: name, time and last words.
        self.deaths = []
        self.relays = Relays(on_lost_reply)
        self._plant = plant
        self._processes = {}
        self._absent = set()
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._lay_out()
        self._lines = {
            name: Connection(name, str(path / "run/user"), 0) for name in (*DAEMONS, IMAGE_STORE)
        }

    def start(self):
        for name in (LOCATOR, *PROCESSES):
            self._start(name)
        self._keeper.start()
        self.call("system", "add_resources", list(map(_resource, self.slots)))
        queues = [{"name": "default"}, {"name": "far", "provider": "far", "maxleased": 8}]
        self.call("queue-manager", "add_queues", [one | {"state": "running"} for one in queues])
        root = tiny_images.root_folder(self.folder.path / "root")
        (scratch := self.folder.path / "scratch").mkdir()
        image = convert(str(tiny_images.tarball(root, self.folder.path / "root.tar")), scratch)
        upload(partial(self.call, IMAGE_STORE), MANAGED_IMAGE, image, lambda *_: None)

    def close(self):
        self._closing.set()
        self._keeper.join()
        for process in self._processes.values():
            process.kill()
            process.wait()
        subprocess.run(["cp", "-a", self.state, f"{self.state}.last"], check=True)

    def call(self, name, method, *arguments):
        """Again and again, until the daemon has answered."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                return self._lines[name].call(method, *arguments)
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.1)

    def serving(self, name):
        """The process, if it has got as far as to take its lock."""
        pid_file = self.folder.run / ("" if name == "rack" else name) / f"{name}.pid"
        process = self._processes[name]
        has_lock = pid_file.exists() and pid_file.read_text().strip() == str(process.pid)
        return process if has_lock and process.returncode is None else None

    def kill(self, name, for_s):
        self._absent.add(name)
        self._processes[name].kill()
        self._processes[name].wait()
        time.sleep(for_s)
        self._start(name)
        self._absent.remove(name)

    def set_clock(self, offset_s):
        fresh = self.folder.path / "clock.new"
        fresh.write_text(f"{offset_s:+d}\n")
        fresh.replace(self.folder.path / "clock")
        self.offset_s = offset_s

    def _lay_out(self):
        folder = self.folder
        path = self.folder.path
        wiring, _ = generate_config(folder, LabOptions(NODES, 0.1, "image-change", _SETTINGS))
        self.slots = wiring.slots()
        for part in (self.state, self.allocator / "held", self.allocator / "released"):
            part.mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "none", self.state], check=True)
        package = path / "python/chaos-0.dist-info"
        package.mkdir(parents=True)
        (package / "METADATA").write_text("Name: chaos\nVersion: 0\n")
        (package / "entry_points.txt").write_text(allocator.ENTRY_POINTS)
        self.set_clock(0)
        settings = yaml.safe_load(folder.settings.read_text())
        pools = settings["system"]["pools"]
        pools["rebuilt"] = pools["default"] | {"rebuild": "always"}
        servers = {*DAEMONS, "forker", IMAGE_STORE, LOCATOR}
        for name in (*servers, "user"):
            own = folder.run / name
            own.mkdir(parents=True)
            (path / f"{name}.yaml").write_text(yaml.safe_dump(settings | {"run_dir": str(own)}))
            for other in servers - {name}:
                self.relays.add(own / f"{other}.sock", folder.run / other / f"{other}.sock")

    def _start(self, name):
        path = self.folder.path
        env = os.environ | {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{path / 'python'}"}
        command = ["cobaltlike", "serve", name, f"--config={path / name}.yaml"]
        if name == "rack":
            command = ["cobaltlike.lab.rack", path]
        # Not the forker: its shepherds sleep, and libfaketime 0.9.10 makes time.sleep fail.
        if name in DAEMONS:
            command = ["chaos.plants", self._plant, *command[1:]] if self._plant else command
            env |= {
                "LD_PRELOAD": str(libfaketime()),
                "FAKETIME_TIMESTAMP_FILE": str(path / "clock"),
                "FAKETIME_NO_CACHE": "1",
                "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                "FAKETIME_FORCE_MONOTONIC_FIX": "0",
                "NO_FAKE_STAT": "1",
            }
        with (self.folder.logs / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", *command],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _keep(self):
        while not self._closing.wait(0.2):
            for name, process in list(self._processes.items()):
                has_ended = process.poll() is not None and name not in self._absent
                if has_ended and process is self._processes[name]:
                    words = (self.folder.logs / f"{name}.log").read_text().splitlines()[-1:]
                    self.deaths.append((name, time.time(), "".join(words)))
                    self._start(name)


def _resource(slot):
    wiring = {"mac": slot.mac, "address": slot.address, "power": f"{slot.pdu}:{slot.outlet}"}
    wiring["pool"] = "default" if slot.rack == 1 else "rebuilt"
    return {"name": slot.name, "functional": True, "scheduled": True, "attributes": wiring}
