"""The real agent in a process of its own, on a file or a loop device that the benchmark has made.

It begins when a line comes in, and prints one when its write begins and one when that ends.
"""

import json
import os
import sys
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from cobaltlike.agent import libdeflate, memory
from cobaltlike.agent.image_file import Frame
from cobaltlike.agent.loop import Agent
from cobaltlike.agent.protocol import Action, Disk, Hardware, Interface
from cobaltlike.agent.storage.block_device import open_disk
from cobaltlike.agent.work import Status
from cobaltlike.lab.simulated_machine import SimulatedMachine


def bytes_written(loop: Path) -> int:
    return 512 * int(Path("/sys/block", loop.name, "stat").read_text().split()[6])


class _Machine(SimulatedMachine):
    """It treats memory, frames and a loop device as the ramdisk does. It mounts nothing."""

    def __init__(self, disk: Path, mac: str) -> None:
        super().__init__([disk], Hardware(interfaces=(Interface("eth0", mac),)))
        self._loop = disk if disk.match("/dev/loop*") else None
        memory.overwrite_what_is_freed()

    def disks(self) -> tuple[Disk, ...]:
        (disk,) = super().disks()
        if self._loop:
            sectors = int(Path("/sys/block", self._loop.name, "size").read_text())
            disk = replace(disk, size=512 * sectors)
        return (disk,)

    def open(self, disk: Disk) -> AbstractContextManager[Any]:  # type: ignore[override]
        return open_disk(self._loop.name, os.O_RDWR) if self._loop else super().open(disk)

    def unpacked(self, frame: Frame) -> bytes:
        return libdeflate.unpacked(frame)

    def spare_memory(self) -> int:
        return memory.spare_memory()

    def release_memory(self) -> None:
        memory.release_memory()

    def announce(self, action: Action, status: Status) -> None:
        if action is Action.WRITE:
            written = bytes_written(self._loop) if self._loop else 0
            mark = time.monotonic(), time.process_time(), written, status.progress, status.detail
            print(json.dumps(mark), flush=True)


if __name__ == "__main__":
    disk, mac, head, pin = sys.argv[1:]
    agent = Agent(_Machine(Path(disk), mac), head, pin)
    print(flush=True)
    if sys.stdin.readline():
        agent.run()
