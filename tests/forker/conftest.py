"""The real forker, spoken to as the system daemon does."""

import json
import os
import pwd
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support.lab import eventually, is_alive
from support.sshd import Sshd

from cobaltlike.drivers.launch import Script
from cobaltlike.drivers.launch.ssh import SshLauncher
from cobaltlike.forker import processes
from cobaltlike.host.sockets import socket_address


class Forker:
    def __init__(self, folder):
        self.folder = folder
        self.start()

    def start(self, root="allow-root", within=(), more=()):
        command = [*within, sys.executable, "-m", "cobaltlike.forker", self.folder, self.folder]
        self.process = subprocess.Popen([*command, str(os.getuid()), root, *more])
        self.socket = socket.socket(socket.AF_UNIX)
        eventually(lambda: self.socket.connect_ex(socket_address(self.folder, "forker")) == 0)
        self.lines = self.socket.makefile("rw")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.lines.close()
        self.socket.close()

    def ask(self, *request):
        print(json.dumps(request), file=self.lines, flush=True)
        while "ended" in (reply := json.loads(self.lines.readline())):
            pass
        return reply["result"]

    def run(self, body, **fields):
        task = {"name": "t", "user": pwd.getpwuid(os.getuid()).pw_name, "argv": ["sh", "-c", body]}
        task |= {
            "env": {},
            "cwd": str(self.folder),
            "stdin": None,
            "umask": 0o027,
            "nodes": ["a", "b"],
        }
        task |= {key: str(self.folder / key) for key in ("stdout", "stderr", "log")}
        return self.ask("start", task | {"walltime_s": 100, "grace_s": 100} | fields)

    def result(self, name="t"):
        eventually(lambda: self.ask("report", name)["status"] is not None)
        return self.ask("report", name)

    def report(self):
        return self.ask("report", "t")

    def ending(self):
        report = self.result()
        return report["status"], report["cause"], report["reason"]

    def shepherd_of(self, pid):
        while (parent := processes.inspect(pid).parent) != self.process.pid:
            pid = parent
        return pid

    def descendants(self):
        """Each with its arguments, parents first."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            process, depth = processes.inspect(int(folder.name)), 0
            while process and process.parent != self.process.pid:
                process, depth = processes.inspect(process.parent), depth + 1
            with suppress(OSError):
                if process:
                    found[depth, int(folder.name)] = (folder / "cmdline").read_bytes()
        return {pid: argv for (_, pid), argv in sorted(found.items())}

    def reboot(self, away_s=0):
        """As a loss of power and a new boot of the head, so many seconds later."""
        pids = list(self.descendants())
        self.kill()
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        eventually(lambda: not any(map(is_alive, pids)))
        mark = self.folder / "spool/t/started"
        started, _, *rest = json.loads(mark.read_text())
        mark.write_text(json.dumps([started - away_s, "an earlier boot", *rest]))
        self.start()

    def read(self, name):
        path = self.folder / name
        return eventually(lambda: path.exists() and path.read_text())


@pytest.fixture
def forker(tmp_path):
    forker = Forker(tmp_path)
    yield forker
    forker.ask("signal", "t", 9, "")
    forker.kill()


@pytest.fixture
def node(request, tmp_path, program):
    node = Sshd(tmp_path, program, server=getattr(request, "param", "sshd"))
    yield node
    node.stop()


@pytest.fixture
def launch(forker, node, tmp_path):
    """Starts a script through the SSH launcher. `launch.again()` is the system daemon's resume."""

    def launch(body, *arguments, task=None, script=None, is_watched=False, **settings):
        (file := tmp_path / "my job").write_text(f"#!/bin/sh\n{body}\n")
        file.chmod(0o755)
        plain = Script([str(file), *arguments], {}, "/tmp", None, 0o027, ["n1", "n2"])
        settings = {"options": ("KexAlgorithms=curve25519-sha256",)} | settings  # The cheapest.
        launcher = SshLauncher(SshLauncher.Settings(**node.launch_settings(**settings)), None)
        wrapped = launcher.wrap(plain._replace(**script or {}), "127.0.0.1", is_watched)
        fields = {key: value for key, value in wrapped._asdict().items() if key != "place"}
        fields |= task or {}
        launch.again = lambda **changes: forker.run("", **fields | changes)
        return launch.again()

    return launch
