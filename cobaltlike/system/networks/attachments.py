"""Gives a run its VLAN ids and its addresses. They are stored as its nodes' `attachments`."""

from dataclasses import dataclass
from ipaddress import IPv4Network

from msgspec.structs import replace

from cobaltlike.config.private_networks import NetworkSettings
from cobaltlike.faults import Code, Fault
from cobaltlike.model.networks import Attachment
from cobaltlike.model.nodes import Node
from cobaltlike.model.roles import network_names, nodes_by_role
from cobaltlike.parsing.text import counted
from cobaltlike.system.state import ProcessGroup, SystemState


@dataclass
class Attachments:
    """Each method is part of a transaction, so all is on disk before any switch is told."""

    db: SystemState
    settings: NetworkSettings

    def __post_init__(self) -> None:
        self._in_vlan = self.db.nodes.index(
            lambda node: {one.vlan for one in node.attachments}, needs="attachments"
        )

    def attach(self, group: ProcessGroup) -> None:
        """For the nodes of a new run. Raises Fault if it cannot have its networks."""
        if not (names := network_names(group.networks, group.roles)):
            return
        vlans = dict(zip(names, self._free_vlans(len(names)), strict=True))
        ranges = self.settings.subnets_for(len(names), len(group.location))
        subnets = dict(zip(names, ranges, strict=True))
        for number, name in enumerate(group.location, 1):
            node, networks = self.db.nodes[name], group.for_node(name).networks
            if len(node.ports) < len(networks):
                has = counted(len(node.ports), "experiment port")
                raise Fault(f"{name} has {has}, and needs {len(networks)}", Code.RESOURCES)
            attachments = [
                Attachment(port, vlans[net], net, _address(subnets[net], number))
                for port, net in zip(node.ports, networks, strict=False)
            ]
            self._save(node, attachments)

    def hand_over(self, lost: str, spare: str) -> None:
        """A spare joins the VLANs of the node whose place it takes, and gets its addresses."""
        node = self.db.nodes[spare]
        pairs = zip(self.db.nodes[lost].attachments, node.ports, strict=False)
        self._save(node, [replace(attachment, port=port) for attachment, port in pairs])

    def _save(self, node: Node, attachments: list[Attachment]) -> None:
        unswitched = dict.fromkeys([*node.unswitched, *(one.port for one in attachments)])
        self.db.save(replace(node, attachments=tuple(attachments), unswitched=tuple(unswitched)))

    def _free_vlans(self, count: int) -> list[int]:
        """They are taken in turn, so that one which a switch rejects does not hold up every job."""
        free = sorted(self.settings.vlans.difference(self._in_vlan.labels()))
        if len(free) < count:
            needs = counted(count, "VLAN id")
            raise Fault(f"it needs {needs}, and the site has {len(free)} free", Code.RESOURCES)
        turn = self.db.next_id("vlan") - 1
        return [free[(turn + step) % len(free)] for step in range(count)]


def private_addresses(db: SystemState, group: ProcessGroup) -> dict[str, dict[str, str]]:
    """For each of a run's networks, the address of each node on it."""
    found: dict[str, dict[str, str]] = {}
    for name in group.nodes if network_names(group.networks, group.roles) else ():
        for one in db.nodes[name].attachments:
            found.setdefault(one.network, {})[name] = one.address.partition("/")[0]
    return found


def private_hosts(db: SystemState, group: ProcessGroup) -> dict[str, tuple[str, ...]]:
    """The names of each address on a run's networks."""
    stems = {name: [name] for name in group.location}
    for role, names in nodes_by_role(group.roles, group.location).items():
        for number, name in enumerate(names):
            stems[name] += [f"{role}-{number}", role] if len(names) == 1 else [f"{role}-{number}"]
    return {
        address: tuple(f"{stem}-{network}" for stem in stems[name])
        for network, addresses in private_addresses(db, group).items()
        for name, address in addresses.items()
    }


def _address(subnet: IPv4Network, number: int) -> str:
    return f"{subnet[number]}/{subnet.prefixlen}"
