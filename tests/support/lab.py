"""A real lab, used from outside: through its commands, its sockets and its files."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import xmlrpc.client
from pathlib import Path

PROGRAMS = Path(sys.executable).parent
DAEMONS = ("system", "queue-manager", "scheduler")


def eventually(condition, within_s=60):
    deadline = time.monotonic() + within_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, path):
        super().__init__("localhost", timeout=60)
        self.socket_path = str(path)

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self.socket_path)


class UnixTransport(xmlrpc.client.Transport):
    def __init__(self, path):
        super().__init__()
        self.socket_path = path

    def make_connection(self, host):
        return UnixConnection(self.socket_path)


class Lab:
    programs = PROGRAMS
    #: Without one, or in a namespace, each process of the lab is started as a user's would be.
    fork_server = None

    def __init__(
        self,
        *arguments,
        nodes=4,
        boot_seconds=0.1,
        tls=False,
        beside=None,
        dashboard=False,
        agent=False,
        console=False,
        switch=False,
    ):
        # Not under pytest's folder: other users must get in, and sockets need short paths.
        self.root = Path(tempfile.mkdtemp(prefix="lab-", dir="/tmp"))
        self.root.chmod(0o755)
        self.folder, self.work = self.root / "lab", self.root / "work"
        self.work.mkdir()
        self.arguments = [f"--nodes={nodes}", f"--boot-seconds={boot_seconds}", *arguments]
        self.arguments += [] if tls or agent else ["--set=network="]  # One process fewer to start.
        if tls and not agent:  # First, so that an argument can switch it on again.
            self.arguments.insert(0, "--set=system.agent=")
        self.arguments += [] if dashboard else ["--set=dashboard="]
        self.arguments += [] if switch else ["--set=system.networks="]
        if not (console or any(str(word).startswith("--set=console.") for word in arguments)):
            self.arguments.append("--set=console=")
        self.env = {**os.environ, "COBALTLIKE_SERVER": str(self.folder / "run")}
        self.process, self.user, self._enter = None, None, []
        if beside:
            self._move_in_with(beside)
        self.system, self.queue_manager, self.scheduler = map(self.proxy, DAEMONS)

    def start(self):
        # A busy test machine must not look like a slow node.
        patience = [f"--set=system.pools.default.{k}_timeout=60" for k in ("build", "boot")]
        patience.append("--set=system.pools.default.lost_after=60")
        words = ["lab", "up", self.folder, *patience, *self.arguments]
        if self.fork_server and self.fork_server.suits(self.env) and not self._enter:
            self.process = self.fork_server.start(words, self.env)
        else:
            argv = [*self._enter, self.programs / "cobaltlike", *words]
            self.process = subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=self.env)
        assert self.process.stdout.readline().startswith("ready")

    def stop(self, number=signal.SIGTERM):
        os.kill(self.pid("lab"), number)
        self.process.communicate(timeout=60)
        return self.process.returncode

    def close(self):
        if self.process and self.process.returncode is None:
            self.stop()
        logs = "".join(path.read_text() for path in self.folder.glob("log/*.log"))
        shutil.rmtree(self.root)
        assert "Traceback" not in logs, logs

    def proxy(self, name):
        transport = UnixTransport(self.folder / "run" / f"{name}.sock")
        return xmlrpc.client.ServerProxy("http://localhost/RPC2", transport, allow_none=True)

    def pid(self, name):
        pid = int((self.folder / "run" / f"{name}.pid").read_text())
        return self._namespace.outer_pid(pid) if self._enter else pid

    def kill(self, name):
        """SIGKILL a process, and wait for the lab to bring it back."""
        os.kill(pid := self.pid(name), signal.SIGKILL)
        eventually(
            lambda: (
                self.pid(name) not in (pid, None) and (name not in DAEMONS or self._answers(name))
            )
        )

    def run(self, *command, check=True, **options):
        done = subprocess.run(
            [*self._enter, self.programs / command[0], *map(str, command[1:])],
            **{"cwd": self.work, "env": self.env, "timeout": 120, **options},
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == 0 or not check, done.stderr
        return done

    def script(self, body, name="job.sh"):
        (path := self.work / name).write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def spec(self, body="true", **fields):
        spec = {"nodes": 1, "walltime": 5, "command": "/bin/sh", "args": ["-c", body]}
        return spec | {"outputdir": str(self.work), **fields}

    def submit(self, body="true", **fields):
        return self.queue_manager.add_jobs([self.spec(body, **fields)])[0]["jobid"]

    def job(self, jobid):
        fields = dict.fromkeys(["state", "exit_status", "location", "reason", "outcome"], "*")
        return self.queue_manager.get_history([{"jobid": int(jobid), **fields}])[0]

    def reach(self, jobid, state="done"):
        eventually(lambda: self.job(jobid)["state"] == state)
        return self.job(jobid)

    def phases(self):
        return {
            n["name"]: n["phase"] for n in self.system.get_resources([{"name": "*", "phase": "*"}])
        }

    def settle(self):
        """Wait until every node is free, and on standby or off by the books and in the rack."""
        eventually(lambda: set(self.phases().values()) <= {"off", "standby"})
        assert {status for _, status, _ in self.system.get_node_status()} == {"idle"}
        off = (name for name, phase in self.phases().items() if phase == "off")
        assert all(self.story(name)[-1:] in ([], ["off"]) for name in off)

    def story(self, node):
        events = (e for e in self.rack_events() if e["node"] == node and e["event"] != "vlan")
        return [event.get("entry", event["event"]) for event in events]

    def rack_events(self):
        return list(map(json.loads, (self.folder / "rack.log").read_text().splitlines()))

    def switch(self, *words, check=True):
        """Runs the switch's own program, and returns its lines."""
        program = self.folder / "switches/control"
        return self.run(program, "switch1", *words, check=check).stdout.splitlines()

    def _move_in_with(self, allocator):
        """The daemons and the commands run in its namespace, as its user."""
        self._namespace, self.user = allocator.namespace, allocator.user
        self._enter = self._namespace.enter(self.user, self.work)
        self.env |= allocator.env
        for folder in (self.root, self.work) if self.user else ():
            shutil.chown(folder, self.user)

    def _answers(self, name):
        try:
            return self.proxy(name).ping(1)
        except OSError:
            return False
