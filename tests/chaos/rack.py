"""The lab's rack, with real sshds on some of its nodes: python -m chaos.rack FOLDER"""

import asyncio
import sys
from pathlib import Path

from chaos import disks
from chaos.configuration import pools_of
from chaos.ssh_node import SshNode
from cobaltlike.lab import rack
from cobaltlike.lab.layout import Folder
from cobaltlike.lab.node import AFTER_KEXEC, SimulatedNode
from cobaltlike.lab.simulated_machine import SimulatedMachine
from cobaltlike.model.deploys import DISK

NODES = {}


class ChaosNode(SimulatedNode):
    """A simulated node that may have an sshd."""

    def __init__(self, slot, wiring, folder, record):
        super().__init__(slot, wiring, folder, record)
        NODES[slot.name] = self
        has_sshd = pools_of(wiring.slots())[slot.name] == "ssh"
        self.system = SshNode(folder.path / "nodes" / slot.name, slot.address) if has_sshd else None
        self._is_managed = False

    def resume(self, entry):
        self._is_managed = entry in (AFTER_KEXEC, DISK)
        super().resume(entry)

    def die(self):
        super().die()
        if self.system:
            self.system.halt()

    def _note(self, **event):
        if event["event"] in ("boot", "kexec"):
            self._is_managed = event["event"] == "kexec" or event["entry"] == DISK
        super()._note(**event)

    async def _serve(self):
        if self.system:
            self.system.boot(self._is_managed)
        await super()._serve()


def _save_keys(machine, disk, access, configure=SimulatedMachine.configure):
    configure(machine, disk, access)
    if system := NODES[access.hostname].system:
        system.save_keys(access)


def main(path):
    rack.SimulatedNode = ChaosNode
    SimulatedMachine.configure = _save_keys
    disks.leave_traces()
    asyncio.run(rack.run(Folder(Path(path))))


if __name__ == "__main__":
    main(sys.argv[1])
