"""The real forker, spoken to as the system daemon does."""

import json
import os
import pwd
import socket
import subprocess
import sys

import pytest
from support.lab import eventually
from support.sshd import Sshd

from cobaltlike.host.sockets import socket_address


class Forker:
    def __init__(self, folder):
        self.folder = folder
        self.start()

    def start(self, root="allow-root", within=()):
        command = [*within, sys.executable, "-m", "cobaltlike.forker", self.folder, self.folder]
        self.process = subprocess.Popen([*command, str(os.getuid()), root])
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

    def result(self):
        eventually(lambda: self.ask("report", "t")["status"] is not None)
        return self.ask("report", "t")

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
def node(tmp_path, program):
    node = Sshd(tmp_path, program)
    yield node
    node.stop()
