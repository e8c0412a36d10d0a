"""What is wrong with a lab's nodes and switches: a file for each, which the rack watches."""

import os
from contextlib import suppress
from enum import StrEnum

from cobaltlike.faults import Fault
from cobaltlike.lab.layout import Folder
from cobaltlike.lab.simulated_machine import DiskFault
from cobaltlike.parsing.hostlists import fold

SLOWDOWN = 3


class NodeFault(StrEnum):
    """A way in which a simulated node misbehaves."""

    DEAD = "dead"  # Its outlet works, but it does nothing with the power. A switch does not answer.
    NO_CALLBACK = "no-callback"  # Its builds never call back, nor does its agent.
    POWER_IGNORED = "power-ignored"  # Its outlet takes commands, and stays as it is.
    SLOW = "slow"  # Each boot takes SLOWDOWN times as long.
    NO_DISK = "no-disk"  # This and the next three are DiskFaults, which only the agent meets.
    READ_ONLY = "read-only"
    DISCARD_IGNORED = "discard-ignored"
    IO_ERROR = "io-error"
    NONE = "none"


def set_fault(folder: Folder, names: list[str], fault: NodeFault) -> None:
    wiring = folder.read_wiring()
    if unknown := set(names) - {slot.name for slot in wiring.slots()} - wiring.switches.keys():
        raise Fault(f"this lab has no node or switch {fold(unknown)}")
    if wiring.switches.keys() & names and fault not in (NodeFault.DEAD, NodeFault.NONE):
        raise Fault(f"a switch can only have the fault {NodeFault.DEAD}")
    if wiring.vm and fault.value in {one.value for one in DiskFault}:
        raise Fault(f"only a simulated node can have the fault {fault}")
    folder.faults.mkdir(exist_ok=True)
    for name in names:
        if fault is NodeFault.NONE:
            (folder.faults / name).unlink(missing_ok=True)
        else:
            fresh = folder.faults / f".{name}.new"
            fresh.write_text(f"{fault}\n")
            fresh.replace(folder.faults / name)


def fault_of(folder: Folder, name: str) -> NodeFault:
    with suppress(OSError, ValueError):
        return NodeFault((folder.faults / name).read_text().strip())
    return NodeFault.NONE


def faulty(folder: Folder) -> set[str]:
    """The names of the nodes and switches that have a fault."""
    return set(os.listdir(folder.faults)) if folder.faults.is_dir() else set()
