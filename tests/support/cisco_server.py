"""fake-switches' Cisco 2960, over SSH on loopback.

It prints its TCP port and its host key. Each line of its input is an order, which it answers with
the states of its ports.
"""

import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from fake_switches.cisco.cisco_core import CiscoSwitchCore
from fake_switches.switch_configuration import Port, SwitchConfiguration
from fake_switches.transports.ssh_service import SwitchSshService
from twisted.conch.ssh.keys import Key
from twisted.internet import reactor, stdio
from twisted.protocols.basic import LineReceiver


class Orders(LineReceiver):
    delimiter = b"\n"

    def __init__(self):
        ports = CiscoSwitchCore.get_default_ports()
        self.switch = SwitchConfiguration("127.0.0.1", "sw", False, ["enable-me"], ports)
        users = {"admin": b"let-me-in"}
        service = SwitchSshService("127.0.0.1", 0, CiscoSwitchCore(self.switch), users)
        self.listener = service.hook_to_reactor(reactor)
        self.key = Key(Ed25519PrivateKey.generate())  # Its own is of a kind that paramiko refuses.
        self.listener.factory.publicKeys = {b"ssh-ed25519": self.key.public()}
        self.listener.factory.privateKeys = {b"ssh-ed25519": self.key}

    def connectionMade(self):
        self.sendLine(b"%d" % self.listener.getHost().port)
        self.sendLine(self.key.public().toString("openssh"))

    def connectionLost(self, reason):
        reactor.stop()

    def lineReceived(self, line):
        order, *arguments = line.decode().split()
        getattr(self, order)(*arguments)
        states = {port.name: [port.shutdown, port.access_vlan] for port in self.switch.ports}
        self.sendLine(json.dumps(states).encode())

    def show(self):
        pass

    def up(self):
        del self.listener.factory.buildProtocol

    def down(self):
        """It hangs up on each caller. If it stopped listening, another test could take its port."""
        self.listener.factory.buildProtocol = lambda address: None

    def add(self, name):
        self.switch.add_port(Port(name))

    def remove(self, name):
        self.switch.remove_port(self.switch.get_port(name))

    def trunk(self, name):
        self.switch.get_port(name).mode = "trunk"


if __name__ == "__main__":
    stdio.StandardIO(Orders())
    reactor.run()
