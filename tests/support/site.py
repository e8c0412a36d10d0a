"""A site in which each daemon, and a login node, has a network namespace of its own."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cobaltlike.config.network import DAEMONS
from cobaltlike.lab.generate_config import LabOptions, generate_config
from cobaltlike.lab.layout import Folder
from support.lab import PROGRAMS, eventually
from support.namespace import Namespace

HOSTS = (*DAEMONS, "login")
ADDRESSES = {name: f"192.0.2.{number}" for number, name in enumerate(HOSTS, start=1)}


class Site:
    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="site-", dir="/tmp"))
        self._switch, self._hosts, self._processes = Namespace(), {}, []

    def start(self, nodes):
        self._wire()
        patience = [f"system.pools.default.{k}=60" for k in ("build_timeout", "boot_timeout")]
        wishes = LabOptions(nodes, 0.05, "never", ["network=", *patience])
        wiring, _ = generate_config(head := Folder(self.root / "system"), wishes)
        head.settings.write_text(head.settings.read_text().replace("network: null\n", ""))
        hosts = [f"--host={name}={ADDRESSES[name]}" for name in DAEMONS]
        self._hosts["system"].run(PROGRAMS / "cobaltlike", "init", head.path, *hosts)
        for name in DAEMONS:
            self._serve(name, self._settings_of(name, head))
        head.run.mkdir(exist_ok=True)
        self._serve("forker", head.settings, on="system")
        self._start("rack", "system", sys.executable, "-m", "cobaltlike.lab.rack", head.path)
        self._log_in()
        eventually(lambda: self.run("slpstat", check=False).stdout.count("https") == 3)
        self._stock(wiring)

    def close(self):
        for namespace in (*self._hosts.values(), self._switch):
            namespace.close()
        for process in self._processes:
            process.wait()
        logs = self.logs()
        shutil.rmtree(self.root)
        assert "Traceback" not in logs, logs

    def logs(self):
        return "".join(path.read_text() for path in self.root.glob("*.log"))

    def run(self, *command, **options):
        """On the login node."""
        words = ["env", f"--chdir={self.root}", *self._env, PROGRAMS / command[0], *command[1:]]
        return self._hosts["login"].run(*words, **options)

    def python(self, *arguments, **options):
        return self._hosts["login"].start("env", *self._env, sys.executable, *arguments, **options)

    def deafen(self, host, to):
        """From now on, what `to` sends to `host` is lost without a word."""
        nowhere = ["lladdr", "02:00:00:00:00:ff", "nud", "permanent"]
        self._hosts[to].run("ip", "neigh", "replace", ADDRESSES[host], "dev", "eth0", *nowhere)

    def heal(self, *hosts):
        for name in hosts:
            self._hosts[name].run("ip", "neigh", "flush", "dev", "eth0", "nud", "permanent")

    def _wire(self):
        self._switch.run("sh", "-ec", "ip link add br0 type bridge; ip link set br0 up")
        for number, name in enumerate(HOSTS):
            host = self._hosts[name] = Namespace()
            ends = f"p{number} netns {self._switch.pid} type veth peer eth0 netns {host.pid}"
            subprocess.run(["ip", "link", "add", *ends.split()], check=True)
            self._switch.run("ip", "link", "set", f"p{number}", "master", "br0", "up")
            host.run("sh", "-ec", f"ip addr add {ADDRESSES[name]}/24 dev eth0; ip link set eth0 up")

    def _settings_of(self, name, head):
        """Each host gets only the files that `init` says it needs."""
        if name != "system":
            (self.root / name / "network").mkdir(parents=True)
            for file in ("ca.pem", "digests.txt", f"{name}.key", f"{name}.token"):
                shutil.copy(head.path / "network" / file, self.root / name / "network")
            shutil.copy(head.settings, self.root / name)
        return self.root / name / head.settings.name

    def _serve(self, name, settings, on=None):
        self._start(name, on or name, PROGRAMS / "cobaltlike", "serve", name, "--config", settings)

    def _start(self, name, host, *command):
        with (self.root / f"{name}.log").open("w") as log:
            self._processes.append(self._hosts[host].start(*command, stdout=log, stderr=log))

    def _log_in(self):
        home, sockets = f"XDG_CONFIG_HOME={self.root}/home", self.root / "service-location/run"
        eventually((sockets / "service-location.sock").exists)
        command = [PROGRAMS / "cobaltlike", "token", "new", "--save", "--json"]
        done = self._hosts["service-location"].run(
            "env", home, f"COBALTLIKE_SERVER={sockets}", *command
        )
        self._env = [home, f"COBALTLIKE_SERVER={json.loads(done.stdout)['server']}"]

    def _stock(self, wiring):
        rows = (f"{s.name},{s.mac},{s.address},{s.pdu}:{s.outlet}\n" for s in wiring.slots())
        (self.root / "nodes.csv").write_text("name,mac,address,power\n" + "".join(rows))
        self.run("cobaltlike", "nodes", "import", "--up", "nodes.csv")
        self.run("cqadm", "--addq", "--start", "default")
