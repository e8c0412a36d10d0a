"""The real spalloc server, with one machine of six boards behind a pretend controller."""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.allocators import Allocator
from support.allocators.cache import installed, output_of
from support.lab import eventually
from support.namespace import Namespace

PORT = 22245
BOARDS = 6

_CONFIG = """\
boards = [(x, 0, z) for x in range(2) for z in range(3)]
machine = Machine(
    "bench",
    board_locations={board: (1, 2, slot) for slot, board in enumerate(boards)},
    bmp_ips={(1, 2): "127.0.1.1"},
    spinnaker_ips={board: f"127.0.2.{slot + 1}" for slot, board in enumerate(boards)},
)
configuration = Configuration(
    [machine], ip="127.0.0.1", timeout_check_interval=0.1, seconds_before_free=0
)
"""
_ASK = f"""
import socket, sys
with socket.create_connection(("127.0.0.1", {PORT}), timeout=60) as server:
    server.sendall(sys.argv[1].encode() + b"\\n")
    print(server.makefile().readline())
"""


class SpallocServer(Allocator):
    driver = "spalloc"

    def __init__(self):
        self.possible = {"nodes": 1, "attrs": {}}
        self.impossible = {"nodes": 1, "attrs": {"chips": "480"}}
        self.settings = {"server": "127.0.0.1", "port": PORT, "owner": "tests"}
        self.env = {}
        self.folder = self._server = None

    def start(self):
        # It needs other versions of libraries than the client does.
        self._packages = installed(f"spalloc-server-7.0.0-{sys.implementation.cache_tag}", _install)
        self.folder = Path(tempfile.mkdtemp(prefix="spalloc-", dir="/tmp"))
        (self.folder / "machines.py").write_text(_CONFIG)
        self.namespace = Namespace()
        self._start()

    def close(self):
        if self.namespace:
            self.namespace.close()
        if self._server:
            self._server.communicate()
        if self.folder:
            shutil.rmtree(self.folder)

    def listing(self):
        return [job for job in self.ask("list_jobs") if job["owner"] != "crowd"]

    def revoke(self):
        for job in self.listing():
            self.ask("destroy_job", job["job_id"], reason="revoked by the admin")

    @contextmanager
    def outage(self, forget=False):
        """It saves its jobs when it is interrupted, and renews them when it is back."""
        self.signal("INT")
        self._server.communicate(timeout=60)
        try:
            yield
        finally:
            self._start(*["--cold-start"] * forget)

    @contextmanager
    def crowded(self):
        crowd = self.ask("create_job", BOARDS, owner="crowd", keepalive=None)
        eventually(lambda: self.ask("get_job_state", crowd)["state"] == 3)
        try:
            yield
        finally:
            self.ask("destroy_job", crowd)

    def ask(self, command, *arguments, **options):
        line = json.dumps({"command": command, "args": arguments, "kwargs": options})
        return json.loads(self.namespace.run(sys.executable, "-IS", "-c", _ASK, line).stdout)[
            "return"
        ]

    def signal(self, name):
        self.namespace.run("sh", "-c", f"kill -{name} {self._pid}")

    def _start(self, *flags):
        place = [f"--chdir={self.folder}", f"PYTHONPATH={self._packages}"]
        program = [sys.executable, "-SP", Path(__file__).with_name("spalloc_rack.py")]
        arguments = ["--quiet", *flags, "--port", PORT, self.folder / "machines.py"]
        # A shell stays between, or nsenter would stop for good when the server is stopped.
        shell = ["sh", "-c", '"$@"; exit', "sh"]
        self._server = self.namespace.start(
            *shell, "env", *place, *program, *arguments, stdout=subprocess.PIPE
        )
        self._pid = int(self._server.stdout.readline())
        eventually(self._answers)

    def _answers(self):
        assert self._server.poll() is None, "the spalloc server has ended"
        try:
            return self.ask("version")
        except subprocess.CalledProcessError:
            return None


def _install(folder):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
    output_of(*pip, "--target", folder, "spalloc-server==1!7.0.0")
