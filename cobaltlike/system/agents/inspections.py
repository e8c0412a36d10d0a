"""What nodes are made of: reads it on request, notices a loss, and lists unknown machines."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.agent import hints
from cobaltlike.agent.protocol import LONGEST_POLL_S, Disk, Hardware, Report
from cobaltlike.config.settings import Pool, Rebuild, SystemSettings
from cobaltlike.faults import Code, Fault
from cobaltlike.model.deploys import Deploy, Purpose
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.parsing.fields import Scalar
from cobaltlike.parsing.sizes import as_size
from cobaltlike.parsing.text import counted, printable
from cobaltlike.system.deploy import deploy_steps
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.nodes import transitions
from cobaltlike.system.state import Inspection, SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.waiting import Clock, sleep

MAX_UNKNOWN = 1000

_UNKNOWN_FOR_S = 6 * LONGEST_POLL_S  # An unknown machine is listed while its agent keeps calling.
_MEMORY_KEPT = 0.97  # Firmware and kernels set aside a little more or less.


@dataclass(frozen=True)
class UnknownMachine:
    """A machine that runs the agent, and has no MAC address that is in the inventory."""

    address: str
    hardware: Hardware
    seen: float


@dataclass
class Inspections:
    """An inspection boots the agent, and writes to no disk."""

    db: SystemState
    updates: Updates
    with_learnt_ports: Callable[[Node, Hardware], Node]
    settings: SystemSettings
    clock: Clock

    def __post_init__(self) -> None:
        self._unknown: dict[str, UnknownMachine] = {}

    def start(self, nodes: list[Node]) -> list[str]:
        """A transaction. A node that is down may be inspected too."""
        if self.settings.agent is None:
            raise Fault("inspection needs the agent, and the settings have no system.agent")
        now = self.clock.seconds()
        for node in nodes:
            if _is_inspected(node):
                continue
            _require_inspectable(node)
            deploy = Deploy("", now, purpose=Purpose.INSPECT, earlier_entry=node.entry)
            pool = self.settings.pool(node.pool)
            self.db.save(deploy_steps.started(node, deploy, pool, now, "is to be inspected"))
        return [node.name for node in nodes]

    def compare(self, node: Node, found: Hardware, now: float) -> tuple[Node, str | None]:
        """Part of a transaction. The node, and what it lacks of what it has had."""
        last, deploy = self.db.inspections.get(node.name), deploy_of(node)
        had = last.hardware if last else None
        has_new_disk = had is not None and bool(_disk_ids(found) - _disk_ids(had))
        if has_new_disk:
            node = deploy_steps.with_unknown_disk(node, self.settings.pool(node.pool))
        if deploy.purpose is Purpose.INSPECT:
            node = self.with_learnt_ports(self._recorded(node, found, now), found)
            return replace(node, attributes=node.attributes | attributes_of(found)), None
        # A disk that is away during an erase could come back with a user's data, so every node
        # is held to what it has shown, whether or not an admin has inspected it.
        if had and (losses := _losses(had, found)):
            return (
                node,
                None if deploy.user_action else f"has less than before: {', '.join(losses)}",
            )
        if had is None or has_new_disk:
            node = self._recorded(node, found, now)
        return node, None

    def lacks_a_disk(self, node: Node) -> bool:
        """Whether an admin has accepted the loss of a disk, which may yet come back unerased."""
        last = self.db.inspections.get(node.name)
        return bool(last and last.hardware and len(_fixed(last.hardware)) < last.most_disks)

    def _recorded(self, node: Node, found: Hardware, now: float) -> Node:
        last = self.db.inspections.get(node.name)
        most_disks = max(len(_fixed(found)), last.most_disks if last else 0)
        self.db.inspections.put(node.name, Inspection(now, found, most_disks=most_disks))
        return replace(node, disk_size=largest_usable_disk(found, self.settings.pool(node.pool)))

    def has_failed(self, node: Node) -> bool:
        return node.phase is Phase.FAILED and _is_inspected(node)

    async def give_up(self, seen: Node) -> None:
        def noted(node: Node, now: float) -> Node:
            last = self.db.inspections.get(node.name) or Inspection(now)
            self.db.inspections.put(node.name, replace(last, problem=node.reason))
            return transitions.shut_down(node, now, node.reason)

        await self.updates.node(seen, noted)

    def describe(self, node: Node) -> dict[str, object]:
        """For get_hardware."""
        last, pool = self.db.inspections.get(node.name), self.settings.pool(node.pool)
        found = last.hardware if last else None
        disks = found.disks if found else ()
        is_never_erased = pool.rebuild is Rebuild.NEVER
        return {
            "name": node.name,
            "inspecting": _is_inspected(node),
            "inspected": last.time if last and found else None,
            "problem": last.problem if last else "",
            "hardware": found,
            "kept": [disk.name for disk in disks if is_never_erased or _is_kept(disk, pool)],
            "may_erase": node.may_erase,
        }

    async def note_unknown(self, report: Report, address: str) -> None:
        """The agent calls again at once, so the pause is ours to make."""
        if report.hardware and self.settings.agent and self.settings.agent.discover:
            self._unknown.pop(address, None)
            self._unknown[address] = UnknownMachine(address, report.hardware, self.clock.seconds())
            if len(self._unknown) > MAX_UNKNOWN:
                del self._unknown[next(iter(self._unknown))]
        await sleep(self.clock, LONGEST_POLL_S)

    def unknown(self) -> list[UnknownMachine]:
        since = self.clock.seconds() - _UNKNOWN_FOR_S
        macs = {node.attributes.get("mac") for node in self.db.nodes.values()}
        return [
            machine
            for machine in self._unknown.values()
            if machine.seen > since
            and macs.isdisjoint(one.mac for one in machine.hardware.interfaces)
        ]


def attributes_of(hardware: Hardware) -> dict[str, Scalar]:
    """Sizes are in whole gibibytes, so that machines of one kind have the same values."""
    disks = _fixed(hardware)
    texts = {
        "cpu": hardware.cpu,
        "firmware": hardware.firmware,
        "firmware_version": hardware.firmware_version,
        "serial": hardware.serial,
    }
    return {
        **{key: printable(text.strip()[:128]) for key, text in texts.items() if text.strip()},
        "cores": hardware.cores,
        "memory": f"{-(-hardware.memory // 2**30)}G",
        "disks": len(disks),
        "disk_size": f"{max((disk.size for disk in disks), default=0) >> 30}G",
        "interfaces": len(hardware.interfaces),
        "gpus": len(hardware.gpus),
    }


def has_usable_disk(hardware: Hardware, pool: Pool) -> bool:
    return largest_usable_disk(hardware, pool) is not None


def largest_usable_disk(hardware: Hardware, pool: Pool) -> int | None:
    """The size of the largest disk that the pool lets an image go to."""
    disks = (disk for disk in _fixed(hardware) if not (disk.read_only or _is_kept(disk, pool)))
    named = (disk for disk in disks if pool.disk is None or hints.matches(pool.disk, disk))
    return max((disk.size for disk in named), default=None)


def _is_kept(disk: Disk, pool: Pool) -> bool:
    return any(hints.matches(hint, disk) for hint in pool.keep_disks)


def _fixed(hardware: Hardware) -> list[Disk]:
    return [disk for disk in hardware.disks if not disk.removable]


def _disk_ids(hardware: Hardware) -> Counter[tuple[str, str, int]]:
    return Counter((disk.wwn, disk.serial, disk.size) for disk in _fixed(hardware))


def _losses(had: Hardware, has: Hardware) -> list[str]:
    counts = {
        "core": (had.cores, has.cores),
        "disk": (len(_fixed(had)), len(_fixed(has))),
        "interface": (len(had.interfaces), len(has.interfaces)),
        "GPU": (len(had.gpus), len(has.gpus)),
    }
    losses = [f"{counted(now, it)} of {then}" for it, (then, now) in counts.items() if now < then]
    if has.memory < _MEMORY_KEPT * had.memory:
        losses.append(f"{as_size(has.memory)} of {as_size(had.memory)} of memory")
    return losses


def _is_inspected(node: Node) -> bool:
    return node.deploy is not None and node.deploy.purpose is Purpose.INSPECT


def _require_inspectable(node: Node) -> None:
    is_waiting = node.phase is Phase.QUARANTINED and not (node.allocation or node.is_switching)
    if not (node.at_rest or is_waiting):
        doing = f"in use by job {node.allocation.jobid}" if node.allocation else node.phase
        raise Fault(f"{node.name} is {doing}; inspect it when it is idle", Code.RESOURCES)
    if "mac" not in node.attributes:
        raise Fault(f"{node.name} cannot be booted without 'mac'", Code.RESOURCES)
