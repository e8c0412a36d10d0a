"""The lab's rack, with sshds, BMCs and the points at which faults can strike."""

import asyncio
import sys
import threading
import time
from functools import partial
from pathlib import Path

from chaos import configuration, devices, disks
from chaos.ssh_node import SshNode
from chaos.triggers import Triggers
from cobaltlike.agent.loop import Agent
from cobaltlike.agent.transfer.relay import RelayServer
from cobaltlike.lab import rack, simulated_agent
from cobaltlike.lab.faults import NodeFault, set_fault
from cobaltlike.lab.layout import Folder
from cobaltlike.lab.node import AFTER_KEXEC, SimulatedNode
from cobaltlike.lab.simulated_machine import SimulatedMachine
from cobaltlike.model.deploys import AGENT, DISK
from cobaltlike.system.agents.chains import SMALLEST_RELAYED

_SLOW_BOOT_S = 3
_LARGE_WRITE_S = 2  # Long enough for another node to follow.

_triggers = Triggers()
_nodes = {}  # By address.


class ChaosNode(SimulatedNode):
    """A simulated node that may have an sshd or a BMC."""

    boot_server_back_at = 0

    def __init__(self, slot, wiring, folder, record):
        super().__init__(slot, wiring, folder, record)
        _nodes[slot.address] = self
        self.ramdisk = None
        self.system = None
        self._entries = folder.path / configuration.LOADED_ENTRIES
        self._is_managed = False
        if configuration.pools_of(wiring.slots())[slot.name] == "ssh":
            self.system = SshNode(folder.path / "nodes" / slot.name, slot.address)
        if address := devices.bmc_addresses(wiring).get(slot.name):
            devices.Bmc(slot.name, address, self, _triggers)

    def reach(self, point, work=None, **facts):
        """Carries out the order that waits for this point. Any thread may call."""
        if self._fault is not NodeFault.NONE:
            return
        if not (order := _triggers.reach(point, self._slot.name, self._sicken, **facts)):
            return
        effect, seconds = order["effect"], order["seconds"]
        if effect == "stall":
            work._cancelled.wait(seconds)
        elif effect == "crash":
            self.ramdisk.crash(seconds)
        elif effect == "no-boot-server":
            ChaosNode.boot_server_back_at = time.monotonic() + seconds
        elif effect:
            self._agent.notice_fault()
            self._loop.call_soon_threadsafe(self.notice_fault)
            if effect == NodeFault.DEAD and work:
                work._cancelled.wait(1)

    def _sicken(self, order):
        if order["effect"] in list(NodeFault):
            set_fault(self._folder, [self._slot.name], NodeFault(order["effect"]))

    def switch(self, on):
        if on != self.powered:
            self.reach("power")
        super().switch(on)

    def resume(self, entry):
        self._is_managed = entry in (AFTER_KEXEC, DISK)
        super().resume(entry)

    def die(self):
        super().die()
        if self.system:
            self.system.halt()

    def _boot(self):
        self.reach("boot")
        if time.monotonic() < self.boot_server_back_at:
            return None
        entry = super()._boot()
        if entry == AGENT or str(entry).startswith("build-"):
            self.reach("boot that calls back")
        return entry

    @property
    def _boot_s(self):
        return _SLOW_BOOT_S if self._fault is NodeFault.SLOW else super()._boot_s

    def _note(self, **event):
        if event["event"] in ("boot", "kexec"):
            self._is_managed = event["event"] == "kexec" or event["entry"] == DISK
        super()._note(**event)

    async def _serve(self):
        if self.system:
            self.system.boot(self._is_managed)
        await super()._serve()


class Ramdisk:
    """Starts the agent again when it has crashed, as the ramdisk's init does."""

    def __init__(self, machine, head, pin, address):
        self._new_agent = partial(WatchedAgent, machine, head, pin, address)
        self._agent = self._new_agent()
        self._pause_s = None
        self._stopped = threading.Event()
        _nodes[address].ramdisk = self

    def run(self):
        while not self._stopped.is_set():
            self._agent.run()
            if self._pause_s is None:
                return
            self._stopped.wait(self._pause_s)
            self._pause_s = None
            self._agent = self._new_agent()

    def crash(self, pause_s):
        self._pause_s = pause_s
        self._agent.stop()

    def stop(self):
        self._stopped.set()
        self._agent.stop()


class WatchedAgent(Agent):
    """The real agent, with a point before, within and after the work of each task."""

    def _switch_to(self, task):
        if task and not self._task:
            _nodes[self._source].reach("greeting", self._work)
        super()._switch_to(task)

    def _carry_out(self, task, work):
        reach = partial(_nodes[self._source].reach, work=work)
        is_large = task.source and task.source.size >= SMALLEST_RELAYED
        takes_s = _LARGE_WRITE_S if is_large else 0
        began = time.monotonic()

        def advance(fraction, detail, sound=work.advance):
            is_first = fraction > 0 and not work.status.fraction
            sound(fraction, detail)
            if is_first:
                reach(f"within {task.action}")
            if takes_s:
                work._cancelled.wait(began + fraction * takes_s - time.monotonic())
            work.check()

        work.advance = advance
        facts = {"digest": task.source.digest, "size": task.source.size} if task.source else {}
        reach(f"before {task.action}", **facts)
        work.check()
        status = super()._carry_out(task, work)
        reach(f"after {task.action}")
        return status


def _save_keys(machine, disk, access, configure=SimulatedMachine.configure):
    configure(machine, disk, access)
    (node,) = (node for node in _nodes.values() if node._slot.name == access.hostname)
    if node.system:
        node.system.save_keys(access)


def _send_on(server, tls, offset, send=RelayServer._send):
    _nodes[tls.getsockname()[0]].reach("relay")
    send(server, tls, offset)


async def _run(folder):
    _triggers.listen(folder)
    await devices.SwitchServer(folder, _triggers).listen()
    await rack.run(folder)


def main():
    rack.SimulatedNode = ChaosNode
    simulated_agent.Agent = Ramdisk
    RelayServer._send = _send_on
    SimulatedMachine.configure = _save_keys
    disks.leave_traces()
    asyncio.run(_run(Folder(Path(sys.argv[1]))))
