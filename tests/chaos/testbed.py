"""A site, set up so that each of its parts can be harmed. Needs namespaces of its own."""

import json
import os
import subprocess
import sys
import threading
import time
from functools import cache

import yaml

from chaos import allocator, configuration, devices, launcher, ssh_node, users
from chaos.processes import DAEMONS, Processes
from chaos.relay import Relays
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.host.disk import replace_file
from cobaltlike.lab.generate_config import LabOptions, generate_config
from cobaltlike.lab.layout import Folder
from cobaltlike.parsing.urls import LOCATOR

NODES = 48
PATIENCE_S = 120
IMAGES_MIB = 1024  # The store leaves half of it free.
_DISK_SIZE = 128 << 20  # Erasing a lab's own, of 4 GiB, would be most of the rack's work.


class Testbed:
    """The daemons and the rack of a campaign.

    Each daemon has a folder of sockets to itself, in which the others' are relays.
    """

    def __init__(self, path, plant=None, nodes=NODES, is_apart=False):
        self.folder = Folder(path)
        self.state = path / "state"
        self.images = path / "images"
        self.allocator = path / "allocator"
        self.plant = plant
        self.processes = Processes(self.folder, plant)
        self.relays = Relays()
        #: When an upload was last refused for a full disk.
        self.upload_refused_at = 0
        #: Set when a user begins a call over TLS.
        self.tls_call = threading.Event()
        self._tokens = {}
        self._caller = cache(self._new_caller)
        os.umask(0o022)
        path.chmod(0o755)
        users.add_accounts(path)
        assignments = configuration.ASSIGNMENTS + configuration.SCHEDULER_APART * is_apart
        options = LabOptions(nodes, 0.1, "user-change", assignments)
        self.wiring, _ = generate_config(self.folder, options)
        self.slots = self.wiring.slots()
        #: Each node's pool, by its name.
        self.pools = configuration.pools_of(self.slots)
        self._mount()
        self._install()

    def start(self):
        self.processes.start()
        self.call("system", "add_resources", configuration.resources(self.wiring))
        queues = [queue | {"state": "running"} for queue in configuration.QUEUES]
        self.call("queue-manager", "add_queues", queues)
        for user in users.USERS:
            self._tokens[user] = self.call(LOCATOR, "add_token", user=user)

    def close(self):
        self.processes.close()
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
        if tls:
            self.tls_call.set()
        try:
            return self._caller(name, user, tls).call(method, *arguments)
        except Fault as fault:
            if "the image store's disk is full" in str(fault):
                self.upload_refused_at = time.time()
            raise

    def set_clock(self, offset_s):
        with open(self.folder.path / "clock", "r+b", buffering=0) as clock:
            clock.write(launcher.CLOCK.pack(offset_s))
        self.offset_s = offset_s

    def write_settings(self, **of_each_pool):
        """A file for each daemon, which differs from the others in `run_dir`."""
        settings = yaml.safe_load(self.folder.settings.read_text())
        configuration.complete(settings, self.folder, of_each_pool)
        for name in DAEMONS:
            text = json.dumps(settings | {"run_dir": str(self.folder.run / name)})
            replace_file(self.folder.path / f"{name}.yaml", text.encode())

    def _new_caller(self, name, user, tls):
        if tls:
            return users.TlsCaller(name, self._tokens[user], self.folder.path / "network/ca.pem")
        return users.SocketCaller(name, self.folder.run / "user", users.USERS[user] if user else 0)

    def _mount(self):
        sizes = {self.state: 128, self.images: IMAGES_MIB, self.folder.path / "disks": 4096}
        for folder, mib in (sizes | {"/run": 16, "/var/tmp": 256}).items():
            os.makedirs(folder, exist_ok=True)
            mode = "1777" if folder == "/var/tmp" else "755"
            options = f"size={mib}m,mode={mode}"
            subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", folder], check=True)
        os.mkdir("/run/sshd")
        (entries := self.folder.path / configuration.LOADED_ENTRIES).mkdir()
        subprocess.run(["mount", "--bind", self.folder.entries, entries], check=True)

    def _install(self):
        folder = self.folder
        for words in ("add pref 100 lookup local", "del pref 0"):  # So that others can go first.
            subprocess.run(["ip", "rule", *words.split()], check=True)
        for slot in self.slots:
            with folder.simulated_disk(slot.name).open("wb") as disk:
                disk.truncate(_DISK_SIZE)
        ssh_node.make_site_keys(folder.path / "nodes")
        devices.install(folder)
        allocator.install(self.allocator, python := folder.path / "python")
        os.environ["PYTHONPATH"] += f":{python}"
        sys.path.append(str(python))
        (folder.path / "clock").touch()
        self.set_clock(0)
        self.write_settings()
        for name in (*DAEMONS, "user"):
            (own := folder.run / name).mkdir(parents=True)
            for other in set(DAEMONS) - {name}:
                self.relays.add(own / f"{other}.sock", folder.run / other / f"{other}.sock")
