"""What lies on a simulated node's disk, beyond its image: a run's keys and a script's mark.

Only an erase removes them. job.sh reads them, with the image's label, from the same places.
"""

import asyncio
import os

from cobaltlike.agent.storage.partitions import MARGIN
from cobaltlike.lab.node import SimulatedNode
from cobaltlike.lab.simulated_agent import make_disk
from cobaltlike.lab.simulated_machine import SimulatedMachine

_SECTOR = 512
_KEYS_AT = MARGIN + 30 * _SECTOR
_MARK_AT = MARGIN + 31 * _SECTOR
_KEY_CHARS = 16
_PRINT_EVERY_S = 0.5


def open_to_scripts(folder, nodes):
    """A script stands for its user's system, so it may read and write the disks."""
    for node in nodes:
        make_disk(disk := folder.simulated_disk(node))
        disk.chmod(0o666)


def leave_traces():
    """For the rack's process."""
    _record_keys()
    _print_marks()


def _record_keys():
    def configure(machine, disk, access, sound=SimulatedMachine.configure):
        sound(machine, disk, access)
        keys = (key.split()[1] for key in (access.host_public_key, *access.authorized_keys))
        line = ",".join([access.user, *(key[-_KEY_CHARS:] for key in keys)])
        with machine.open(disk) as device:
            device.write(_KEYS_AT, f"<keys={line}>".encode().ljust(_SECTOR, b"\0"))

    SimulatedMachine.configure = configure


def _print_marks():
    """A user's system prints each new mark on its console, and once more as its power goes."""

    async def keep_printing(port, disk, printed):
        while True:
            await asyncio.sleep(_PRINT_EVERY_S)
            if (mark := _mark(disk)) != printed:
                port.say(printed := mark)

    async def serve(node, sound=SimulatedNode._serve):
        disk = node._folder.simulated_disk(node._slot.name)
        at_boot = _mark(disk)
        printing = asyncio.create_task(keep_printing(node.serial_port, disk, at_boot))
        try:
            await sound(node)
        finally:
            printing.cancel()
            if (mark := _mark(disk)) != at_boot:
                node.serial_port.say(mark)

    SimulatedNode._serve = serve


def _mark(disk):
    with disk.open("rb", buffering=0) as file:
        return os.pread(file.fileno(), _SECTOR, _MARK_AT).rstrip(b"\0\n").decode(errors="replace")
