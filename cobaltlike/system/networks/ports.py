"""A node's experiment ports: from its attribute `ports`, or from what LLDP said at an inspection.

52:54:00:00:01:01=sw1:Gi1/0/1,52:54:00:00:01:02=sw1:Gi1/0/2
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.agent.protocol import Hardware
from cobaltlike.component.log import log
from cobaltlike.drivers.switch import port_name
from cobaltlike.drivers.switch.switches import Switch
from cobaltlike.faults import Fault
from cobaltlike.model.networks import Port
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.addresses import as_mac, parse_mac
from cobaltlike.parsing.text import quoted, suggestion

PORTS = "ports"
MAX_NODE_PORTS = 16


def parse_ports(text: str) -> tuple[Port, ...]:
    """Raises ValueError."""
    ports = []
    for entry in filter(None, map(str.strip, text.split(","))):
        mac, _, place = entry.partition("=")
        switch, _, name = place.partition(":")
        if not name:
            raise ValueError(f"{quoted(entry)} in 'ports' is not MAC=SWITCH:PORT")
        ports.append(Port(parse_mac(mac), switch.strip(), port_name(name.strip())))
    if len(ports) > MAX_NODE_PORTS:
        raise ValueError(f"'ports' has more than the limit of {MAX_NODE_PORTS}")
    for label, count in Counter(labels_of(ports)).items():
        if count > 1:
            raise ValueError(f"'ports' has {label} twice")
    return tuple(ports)


def written_ports(node: Node) -> tuple[Port, ...]:
    """Those of its attribute, listed or not. At a site without switches, that may be any text."""
    try:
        return parse_ports(str(node.attributes[PORTS])) if PORTS in node.attributes else ()
    except ValueError:
        return ()


def labels_of(ports: Iterable[Port]) -> list[str]:
    """What no two interfaces may share."""
    return [label for one in ports for label in (f"MAC address {one.mac}", f"port {one.place}")]


def require_networks_in_use(switches: Mapping[str, Switch], nodes: Iterable[Node]) -> None:
    """Refuse settings that drop a port or a VLAN id from under a job."""
    for node in nodes:
        for one in node.attachments if node.group is not None else ():
            switch = switches.get(one.port.switch)
            if not (switch and one.port.name in switch.ports and one.vlan in switch.vlans):
                raise Fault(
                    f"system.networks must list port {one.port.place} and VLAN {one.vlan} until"
                    f" the job on {node.name} has ended"
                )


@dataclass
class NodePorts:
    """Keeps each node's `ports` in line with its attribute and with the settings."""

    switches: Mapping[str, Switch]

    def changed(self, old: Node, new: Node) -> Node:
        """The node after an admin's change. Raises ValueError."""
        text = str(new.attributes.get(PORTS, ""))
        if text != str(old.attributes.get(PORTS, "")) and (self.switches or "=" in text):
            for port in parse_ports(text):
                self._require_listed(port)
        ports = written_ports(new)
        if any(port.mac == new.attributes.get("mac") for port in ports):
            raise ValueError("the interface that it boots from cannot be in 'ports'")
        if ports != written_ports(old):
            self.require_detached(old)
            new = replace(new, attachments=())
        return self.following_settings(new)

    def require_detached(self, node: Node) -> None:
        """A port that the settings no longer list is the admin's to take out. Raises ValueError."""
        for one in node.attachments:
            if self._is_listed(one.port):
                raise ValueError(
                    f"its port {one.port.place} may still be in VLAN {one.vlan}; wait until the"
                    " switch has taken it out"
                )

    def following_settings(self, node: Node) -> Node:
        """The node with the ports that the settings list. A new one has yet to be isolated."""
        if PORTS not in node.attributes and not (node.ports or node.port_problem):
            return node
        ports = tuple(filter(self._is_listed, written_ports(node)))
        unswitched = tuple(p for p in ports if p in node.unswitched or p not in node.ports)
        node = replace(node, ports=ports, unswitched=unswitched)
        return node if node.ports_to_switch else replace(node, port_problem="")

    def learnt(self, node: Node, found: Hardware, is_taken: Callable[[str], bool]) -> Node:
        """The node with the ports that its neighbours have named, unless it has the attribute."""
        if PORTS in node.attributes:
            return node
        heard = Counter((one.switch, one.port) for one in found.interfaces)
        by_lldp_name = {switch.lldp_name: name for name, switch in self.switches.items()}
        ports: dict[str, Port] = {}
        for one in found.interfaces:
            mac, switch = as_mac(one.mac), by_lldp_name.get(one.switch)
            if not (mac and switch) or mac == node.attributes.get("mac"):
                continue
            port = Port(mac, switch, one.port)
            if not self._is_listed(port):
                continue
            if heard[one.switch, one.port] > 1 or any(map(is_taken, labels_of([port]))):
                log.warn(
                    "{name} is not given port {port}, which LLDP names: another interface has it",
                    name=node.name,
                    port=port.place,
                )
                continue
            ports[mac] = port
        if not ports:
            return node
        text = ",".join(f"{p.mac}={p.place}" for p in list(ports.values())[:MAX_NODE_PORTS])
        return self.following_settings(replace(node, attributes=node.attributes | {PORTS: text}))

    def _is_listed(self, port: Port) -> bool:
        return port.switch in self.switches and port.name in self.switches[port.switch].ports

    def _require_listed(self, port: Port) -> None:
        if port.switch not in self.switches:
            hint = suggestion(port.switch, self.switches)
            raise ValueError(f"the settings have no switch {quoted(port.switch)}{hint}")
        if not self._is_listed(port):
            key = f"system.networks.switches.{port.switch}.ports"
            raise ValueError(f"{key} does not list {quoted(port.name)}")
