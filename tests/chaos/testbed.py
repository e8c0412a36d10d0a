"""A lab's processes, set up so that each can be harmed. Needs a mount namespace of its own."""

import os
import subprocess
import sys
import threading
import time
from functools import cache, partial
from pathlib import Path

import yaml
from support import tiny_images

from chaos import allocator, configuration, ssh_node, users
from chaos.relay import Relays
from cobaltlike.faults import Unavailable
from cobaltlike.imaging.convert import convert
from cobaltlike.imaging.upload import upload
from cobaltlike.lab.generate_config import LabOptions, generate_config
from cobaltlike.lab.layout import Folder
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR

DAEMONS = ("system", "queue-manager", "scheduler")
PROCESSES = (*DAEMONS, "forker", IMAGE_STORE, CONSOLE, "rack")
MANAGED_IMAGE = "uploaded"
NODES = 48
PATIENCE_S = 120


def libfaketime():
    return next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)


class Testbed:
    """The daemons and the rack of a campaign.

    Each process has a folder of sockets to itself, in which the others' are relays.
    """

    def __init__(self, path, on_lost_reply, plant=None, nodes=NODES):
        self.folder = Folder(path)
        self.state = path / "state"
        self.allocator = path / "allocator"
        #: The processes that ended though nobody killed them: name, time and last words.
        self.deaths = []
        self.relays = Relays(on_lost_reply)
        self.plant = plant
        self._processes = {}
        self._absent = set()
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._tokens = {}
        self._caller = cache(self._new_caller)
        self._lay_out(nodes)

    def start(self):
        for name in (LOCATOR, *PROCESSES):
            self._start(name)
        self._keeper.start()
        self.call("system", "add_resources", configuration.resources(self.slots))
        queues = [queue | {"state": "running"} for queue in configuration.QUEUES]
        self.call("queue-manager", "add_queues", queues)
        for user in users.USERS:
            self._tokens[user] = self.call(LOCATOR, "add_token", user=user)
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

    def call(self, name, method, *arguments, user=None, tls=False):
        """Again and again, until the daemon has answered. Any thread may call.

        It is root who calls, unless `user` is one of USERS. Those can also call over TLS.
        """
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                return self.call_once(name, method, *arguments, user=user, tls=tls)
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.1)

    def call_once(self, name, method, *arguments, user=None, tls=False):
        """Raises Unavailable if there is no answer, though the call may have been carried out."""
        return self._caller(name, user, tls).call(method, *arguments)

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

    def _new_caller(self, name, user, tls):
        if tls:
            return users.TlsCaller(name, self._tokens[user], self.folder.path / "network/ca.pem")
        return users.SocketCaller(name, self.folder.run / "user", users.USERS[user] if user else 0)

    def _lay_out(self, nodes):
        folder = self.folder
        path = self.folder.path
        os.umask(0o022)
        path.chmod(0o755)
        users.add_accounts(path)
        for private in ("/run", "/var/tmp"):
            subprocess.run(["mount", "-t", "tmpfs", "none", private], check=True)
        os.mkdir("/run/sshd")
        ssh_node.make_site_keys(path / "nodes")
        options = LabOptions(nodes, 0.1, "image-change", configuration.ASSIGNMENTS)
        wiring, _ = generate_config(folder, options)
        self.slots = wiring.slots()
        #: Each node's pool, by its name.
        self.pools = configuration.pools_of(self.slots)
        for part in (self.state, self.allocator / "held", self.allocator / "released"):
            part.mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "none", self.state], check=True)
        package = path / "python/chaos-0.dist-info"
        package.mkdir(parents=True)
        (package / "METADATA").write_text("Name: chaos\nVersion: 0\n")
        (package / "entry_points.txt").write_text(allocator.ENTRY_POINTS)
        self.set_clock(0)
        settings = configuration.complete(yaml.safe_load(folder.settings.read_text()), path)
        servers = {*DAEMONS, "forker", IMAGE_STORE, CONSOLE, LOCATOR}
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
            command = ["chaos.rack", path]
        if self.plant:
            command = ["chaos.plants", self.plant, *command]
        # Not the forker: its shepherds sleep, and libfaketime 0.9.10 makes time.sleep fail.
        if name in DAEMONS:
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
