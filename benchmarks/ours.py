"""A lab with full durability and accounting, and like Slurm without a dashboard or TLS."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.figures import cpu_s, resident_mb, wait_for
from benchmarks.sites import Shape, Site, mixed_shapes
from cobaltlike.client import Cluster, Job, Unavailable
from cobaltlike.client._connection import Connection

DAEMONS = ("queue-manager", "system", "scheduler")

_PROGRAMS = Path(sys.executable).parent
#: A lab's deadlines and periods are short, for impatient people. These are a real site's.
_SETTINGS = {
    "dashboard": "",
    "system.audit_interval": "300s",
    "system.pools.default.idle_time": "1h",
    "system.pools.default.build_timeout": "1800s",
    "system.pools.default.boot_timeout": "600s",
    "system.pools.default.lost_after": "600s",
}


class Ours(Site):
    """A cobaltlike lab as the scheduler under test."""

    def __init__(self, nodes: int, *options: str, agent: bool = False) -> None:
        super().__init__(nodes)
        self.lab = self.folder / "lab"
        self.server = str(self.lab / "run")
        self.env = os.environ | {"COBALTLIKE_SERVER": self.server}
        self.cluster = Cluster(self.server)
        self._options = options or ("--rebuild=never", "--boot-seconds=0")
        self._settings = _SETTINGS if agent else _SETTINGS | {"network": ""}  # It needs TLS.

    def submit(self, script: Path, shapes: Sequence[Shape]) -> None:
        quiet = {"stdout": os.devnull, "stderr": os.devnull, "log": os.devnull}
        self.cluster.submit(
            Job([script], nodes=nodes, walltime=minutes, **quiet) for nodes, minutes in shapes
        )

    def add_many(self, count: int) -> float:
        return self.submissions_per_s(mixed_shapes(count), at_once=100)

    def submit_by_command(self) -> None:
        quiet = "-o", os.devnull, "-e", os.devnull, "--debuglog", os.devnull
        self.command("qsub", *quiet, "-n1", "-t5", self.script)

    def start_by_the_quickest_way(self) -> None:
        self.submit(self.script, [Shape()])

    def listing(self) -> list[str]:
        return self.command("qstat").splitlines()[2:]

    def count(self, waiting: bool = False) -> int:
        states = ["queued", "starting"] if waiting else ["*"]
        return len(self.call("queue-manager", "get_jobs", [{"state": state} for state in states]))

    def restart_s(self, meanwhile: Callable[[], object] = lambda: None) -> float:
        """From when all three have ended, until all three answer."""
        pids = list(map(self.pid, DAEMONS))
        os.kill(self._process.pid, signal.SIGSTOP)  # Or it would restart each at once.
        for pid in pids:
            os.kill(pid, signal.SIGTERM)
        wait_for(lambda: all(map(_has_ended, pids)), "the daemons to end")
        meanwhile()
        began = time.perf_counter()
        os.kill(self._process.pid, signal.SIGCONT)
        wait_for(lambda: all(map(self._answers, DAEMONS)), "the daemons", step_s=0.01)
        return time.perf_counter() - began

    def memory_mb(self) -> float:
        self.call("scheduler", "check_reservations")  # By then it has a copy of every job.
        return sum(resident_mb(self.pid(name)) for name in DAEMONS)

    def cpu_s(self) -> float:
        return sum(cpu_s(self.pid(name)) for name in (*DAEMONS, "forker"))

    def rest(self) -> None:
        """Until the daemons have done with what came before."""

        def is_quiet() -> bool:
            before = self.cpu_s()
            time.sleep(1)
            return self.cpu_s() - before < 0.05

        wait_for(is_quiet, "quiet")

    def hold_nodes(self, but: int = 0) -> None:
        """Five at a time, for a day at most, and without a boot."""
        names = [node["name"] for node in self.call("system", "get_resources", [{"name": "*"}])]
        for first in range(but, len(names), 5):
            until = time.time() + 3600 + 8 * first
            hold = "reserve_resources_until", names[first:][:5], until, f"held{first}"
            wait_for(partial(self.call, "system", *hold), "new nodes' ports to be read")

    def command(self, name: str, *arguments: str | Path) -> str:
        return self.run(_PROGRAMS / name, *arguments)

    def call(self, daemon: str, method: str, *arguments: Any) -> Any:
        return Connection(daemon, self.server, patience_s=0).call(method, *arguments)

    def pid(self, name: str) -> int:
        return int((self.lab / "run" / f"{name}.pid").read_text())

    def _start(self) -> None:
        settings = (f"--set={key}={value}" for key, value in self._settings.items())
        argv = [_PROGRAMS / "cobaltlike", "lab", "up", self.lab, f"--nodes={self.nodes}"]
        self._process = subprocess.Popen([*argv, *settings, *self._options], stdout=subprocess.PIPE)
        self._exits.callback(self._process.communicate)
        self._exits.callback(self._process.terminate)
        self._exits.callback(self._process.send_signal, signal.SIGCONT)
        assert self._process.stdout is not None
        if not self._process.stdout.readline().startswith(b"ready"):
            raise RuntimeError("the lab did not start")

    def _answers(self, name: str) -> bool:
        try:
            return bool(self.call(name, "ping", True))
        except Unavailable:
            return False


def _has_ended(pid: int) -> bool:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
