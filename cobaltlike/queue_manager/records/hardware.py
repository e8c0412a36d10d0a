"""Notes what each node of a job is made of, and which VLANs it is in, when the script starts."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from cobaltlike.component.store.mirror import Mirror
from cobaltlike.inventory.headings import is_secret
from cobaltlike.model.networks import Attachment
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.fields import Scalar
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.records.tables import NodeHardware, RunNode, digest_of
from cobaltlike.queue_manager.state import QueueManagerState

#: The attributes that say how the site reaches a node, and not what it has.
_WIRING = re.compile(
    r"^(mac|address|device|plug|ports|loader|action)$"
    r"|(^|[_.+-])(power|console|outlet|pdu|bmc|ipmi|ilo|i?drac|redfish)[0-9]*($|[_.+-])"
    r"|^(bmc|ipmi)",
    re.IGNORECASE,
)


class _Inspection(Struct, frozen=True, gc=False):
    """The part of the system daemon's record that we keep."""

    time: float
    hardware: dict[str, Any] | None = None


class _Known(Struct, frozen=True, gc=False):
    """A node's hardware, and what that was worked out from."""

    attributes: dict[str, Scalar]
    inspection: _Inspection | None
    hardware: NodeHardware
    digest: str


class HardwareRecorder:
    """It reads the mirror of the system daemon, and adds to the commit that notes a start."""

    def __init__(self, db: QueueManagerState, system: Mirror, nodes: Mapping[str, Node]) -> None:
        self._records = db.records
        self._nodes = nodes
        self._inspections = system.table("inspections", _Inspection, lambda *change: None)
        self._known: dict[str, _Known] = {}
        self._attached: dict[str, tuple[str, tuple[Attachment, ...]]] = {}
        db.jobs.trigger(self._job_changed)

    def node_changed(self, node: Node) -> None:
        """A short job's ports may have left its VLANs by the time that its start is stored."""
        if node.attachments and node.allocation:
            self._attached[node.name] = node.allocation.jobid, node.attachments

    def _job_changed(self, old: Job | None, new: Job | None) -> None:
        if new is None or new.run is None or new.run.started is None or new.run.provider:
            return
        if old is None or old.started is None:
            nodes = tuple(self._noted(name, new.id) for name in new.location)
            self._records.run_nodes.put(new.id, nodes)

    def _noted(self, name: str, jobid: int) -> RunNode:
        if (node := self._nodes.get(name)) is None:
            return RunNode(name)
        known = self._hardware_of(node)
        self._records.keep_hardware(name, known.digest, known.hardware)
        holder, attachments = self._attached.get(name, ("", ()))
        return RunNode(name, known.digest, attachments if holder == str(jobid) else ())

    def _hardware_of(self, node: Node) -> _Known:
        inspection, known = self._inspections.get(node.name), self._known.get(node.name)
        if known and (known.attributes, known.inspection) == (node.attributes, inspection):
            return known
        hardware = NodeHardware(_describing_hardware(node.attributes))
        if inspection and inspection.hardware:
            hardware = NodeHardware(hardware.attributes, inspection.time, inspection.hardware)
        known = _Known(node.attributes, inspection, hardware, digest_of(hardware))
        self._known[node.name] = known
        return known


def _describing_hardware(attributes: dict[str, Scalar]) -> dict[str, Scalar]:
    """A record is made to be published, so it leaves out what may be a login, too."""
    return {
        key: value
        for key, value in sorted(attributes.items())
        if not (_WIRING.search(key) or is_secret(key, str(value)))
    }
