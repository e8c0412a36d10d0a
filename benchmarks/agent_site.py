"""A lab whose daemons are real, and whose nodes are agents in processes of their own."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.figures import wait_for
from benchmarks.links import Host, running
from cobaltlike.agent.protocol import HEAD_OPTION, PIN_OPTION
from cobaltlike.client._connection import Connection
from cobaltlike.imaging.packing import ImageFile
from cobaltlike.imaging.upload import upload
from cobaltlike.lab.faults import NodeFault, set_fault
from cobaltlike.lab.layout import Folder

_SETTINGS = (
    *("dashboard=", "console="),
    *("system.pools.default.standby=0", "system.pools.default.idle_time=0"),
    *("system.pools.default.build_timeout=1800s", "system.pools.default.boot_timeout=600s"),
)


class Mark(NamedTuple):
    """Where an agent was when its write began, or ended."""

    time: float
    cpu_s: float
    written: int  # To a loop device.
    progress: str
    detail: str


class RealAgent(NamedTuple):
    host: Host
    disk: Path
    process: "subprocess.Popen[str]"

    def next_mark(self) -> Mark:
        assert self.process.stdout
        mark = Mark(*json.loads(self.process.stdout.readline()))
        if mark.progress == "failed":
            raise RuntimeError(f"the agent at {self.host.address} failed: {mark.detail}")
        return mark


class AgentSite:
    """The lab's rack only switches the power. It all ends when `exits` is closed."""

    def __init__(
        self, folder: Path, head: str, hosts: Sequence[Host], erase: str, exits: ExitStack
    ) -> None:
        self._folder = Folder(folder)
        settings = (*_SETTINGS, f"system.callback.address={head}")
        settings += (f"system.pools.default.erase={erase}",)
        argv = [
            sys.executable,
            "-m",
            "cobaltlike",
            "lab",
            "up",
            str(folder),
            f"--nodes={len(hosts)}",
        ]
        argv += [f"--set={setting}" for setting in settings]
        lab = exits.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE))
        exits.callback(lab.terminate)
        assert lab.stdout
        if not lab.stdout.readline().startswith(b"ready"):
            raise RuntimeError("the lab did not start")
        slots = self._folder.read_wiring().slots()
        self._nodes = {slot.name: (slot.mac, host) for slot, host in zip(slots, hosts, strict=True)}
        set_fault(self._folder, list(self._nodes), NodeFault.DEAD)
        for name, (_, host) in self._nodes.items():
            change = {"attributes": {"address": host.address}}
            self._call("system", "set_attributes", [{"name": name}], change)

    def add_image(self, image: ImageFile) -> None:
        upload(lambda *call: self._call("image-store", *call), "image", image, lambda *_: None)

    def pid(self, daemon: str) -> int:
        return int((self._folder.run / f"{daemon}.pid").read_text())

    @contextmanager
    def deploy(self, disks: Sequence[Path]) -> Iterator[list[RealAgent]]:
        """Submits a job for the image. Its agents all make their first call as the block begins."""
        quiet = dict.fromkeys(["outputpath", "errorpath", "cobalt_log_file"], os.devnull)
        spec = {"nodes": len(disks), "walltime": 30, "command": "/bin/true", "kernel": "image"}
        spec |= {"outputdir": str(self._folder.path), **quiet}
        (job,) = self._call("queue-manager", "add_jobs", [spec])
        wait_for(lambda: len(self._in_phase("building")) == len(disks), "the nodes' power")
        with ExitStack() as exits:
            pairs = zip(self._in_phase("building"), disks, strict=True)
            agents = [self._agent(name, disk, exits) for name, disk in pairs]
            for agent in agents:
                assert agent.process.stdout
                agent.process.stdout.readline()
            for agent in agents:
                print(file=agent.process.stdin, flush=True)
            yield agents
        self._call("queue-manager", "del_jobs", [{"jobid": job["jobid"]}])

    def wait_until_off(self) -> None:
        wait_for(lambda: len(self._in_phase("off")) == len(self._nodes), "the nodes to be off")

    def _agent(self, name: str, disk: Path, exits: ExitStack) -> RealAgent:
        mac, host = self._nodes[name]
        words = (self._folder.entries / "agent").read_text().split()
        options = dict(word.partition("=")[::2] for word in words)
        argv = [*host.enter, sys.executable, "-m", "benchmarks.agent_process", str(disk), mac]
        argv += [options[HEAD_OPTION], options[PIN_OPTION]]
        process = running(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return RealAgent(host, disk, exits.enter_context(process))

    def _in_phase(self, phase: str) -> list[str]:
        nodes = self._call("system", "get_resources", [{"name": "*", "phase": phase}])
        return [node["name"] for node in nodes]

    def _call(self, daemon: str, method: str, *arguments: Any) -> Any:
        return Connection(daemon, str(self._folder.run), timeout_s=600).call(method, *arguments)
