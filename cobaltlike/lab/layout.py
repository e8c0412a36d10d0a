"""A lab's folder, and how its rack is wired."""

import math
import random
from ipaddress import IPv4Address
from pathlib import Path

import msgspec

from cobaltlike.faults import Fault

MAX_NODES = 10_000
MAX_GUESTS = 16
OUTLETS = 24
PORTS_PER_NODE = 2
NODES_PER_SWITCH = 500

#: The callback's address inside each guest's own network, which is QEMU's default one.
HEAD_FOR_GUESTS = "10.0.2.100:8260"


class Wiring(msgspec.Struct, frozen=True):
    """A lab's size, addresses and port.

    Each lab has a part of 127.0.0.0/8 and a port of its own, so that many can run at once.
    """

    nodes: int
    boot_seconds: float
    network: str
    port: int  # The callback's on the head, SNMP's on each PDU, the probe's on each node.
    vm: bool = False
    has_switch: bool = False  # Not in a lab of 0.1.0, nor in one made without vde_switch.

    @classmethod
    def fresh(cls, nodes: int, boot_seconds: float, vm: bool = False) -> "Wiring":
        network = f"127.{random.randrange(1, 255)}.0.0"
        return cls(
            nodes, boot_seconds, network, random.randrange(20000, 32000), vm, has_switch=True
        )

    @property
    def head(self) -> str:
        return self._address(1)

    @property
    def pdus(self) -> dict[str, str]:
        """Addresses by name."""
        count = math.ceil(self.nodes / OUTLETS)
        return {f"pdu{number}": self._address(256 + number) for number in range(1, count + 1)}

    @property
    def switches(self) -> dict[str, int]:
        """How many ports each has, by name. They are numbered from 1."""
        firsts = range(0, self.nodes if self.has_switch else 0, NODES_PER_SWITCH)
        return {
            _switch_name(first): PORTS_PER_NODE * min(self.nodes - first, NODES_PER_SWITCH)
            for first in firsts
        }

    def node_at(self, switch: str, port: int) -> str:
        first = list(self.switches).index(switch) * NODES_PER_SWITCH
        return _node_name(first + (port - 1) // PORTS_PER_NODE)

    def slots(self) -> list["RackSlot"]:
        return [
            RackSlot(
                name=_node_name(index),
                mac=_mac(index, 0),
                address=self._address(4097 + index),
                rack=index // OUTLETS + 1,
                outlet=index % OUTLETS + 1,
                switch=_switch_name(index),
                ports={
                    PORTS_PER_NODE * (index % NODES_PER_SWITCH) + interface: _mac(index, interface)
                    for interface in range(1, PORTS_PER_NODE + 1)
                    if self.has_switch
                },
            )
            for index in range(self.nodes)
        ]

    def _address(self, offset: int) -> str:
        return str(IPv4Address(self.network) + offset)


def _node_name(index: int) -> str:
    return f"node{index + 1:02}"


def _switch_name(index: int) -> str:
    return f"switch{index // NODES_PER_SWITCH + 1}"


def _mac(index: int, interface: int) -> str:
    return f"02:00:00:{interface:02x}:{(index + 1) >> 8:02x}:{(index + 1) & 255:02x}"


class RackSlot(msgspec.Struct, frozen=True):
    """One node's place in the rack."""

    name: str
    mac: str
    address: str
    rack: int
    outlet: int
    switch: str = ""
    ports: dict[int, str] = {}  # The MAC of each experiment interface, by its port on that switch.

    @property
    def pdu(self) -> str:
        return f"pdu{self.rack}"


class Folder:
    """The paths of the files in a lab's folder."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.settings = self.path / "cobaltlike.yaml"
        self.wiring = self.path / "rack.json"
        self.added_nodes = self.path / "added-nodes"  # How many the daemons have been told of.
        self.community = self.path / "pdu.community"
        self.rack_log = self.path / "rack.log"
        self.switches = self.path / "switches"
        self.switch_program = self.switches / "control"
        self.tftp = self.path / "tftpboot"
        self.entries = self.tftp / "pxelinux.cfg"
        self.faults = self.path / "faults"
        self.run = self.path / "run"
        self.agent_tokens = self.run / "agents"
        self.serial_ports = self.run / "serial"
        self.vde = self.run / "vde"
        self.logs = self.path / "log"
        self.vm = self.path / "vm"
        self.ssh_key = self.vm / "ssh_key"

    def vlans(self, switch: str) -> Path:
        return self.switches / f"{switch}.json"

    def disk(self, node: str) -> Path:
        return self.vm / f"{node}.img"

    def simulated_disk(self, node: str) -> Path:
        return self.path / "disks" / f"{node}.img"

    def read_wiring(self) -> Wiring:
        try:
            return msgspec.json.decode(self.wiring.read_bytes(), type=Wiring)
        except FileNotFoundError:
            raise Fault(f"{self.path} is not a lab; 'cobaltlike lab up' makes one") from None
        except msgspec.DecodeError as error:
            raise Fault(f"{self.wiring} is damaged: {error}") from None
