"""fake-switches' Cisco 2960, over SSH on loopback: cisco_server.py PORT.

It prints its host key. Each line of its input is an order, and gets the ports' states as an answer.
"""

import json
import sys

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from fake_switches.cisco.cisco_core import CiscoSwitchCore
from fake_switches.switch_configuration import Port, SwitchConfiguration
from fake_switches.transports.ssh_service import SwitchSshService
from twisted.conch.ssh.keys import Key
from twisted.internet import reactor, stdio
from twisted.protocols.basic import LineReceiver


class Orders(LineReceiver):
    delimiter = b"\n"

    def __init__(self, port):
        ports = CiscoSwitchCore.get_default_ports()
        self.switch = SwitchConfiguration("127.0.0.1", "sw", False, ["enable-me"], ports)
        users = {"admin": b"let-me-in"}
        self.service = SwitchSshService("127.0.0.1", port, CiscoSwitchCore(self.switch), users)
        self.key = Key(Ed25519PrivateKey.generate())

    def connectionMade(self):
        self.up()
        self.sendLine(self.key.public().toString("openssh"))

    def connectionLost(self, reason):
        reactor.stop()

    def lineReceived(self, line):
        order, *arguments = line.decode().split()
        getattr(self, order)(*arguments)
        states = {port.name: [port.shutdown, port.access_vlan] for port in self.switch.ports}
        reactor.callLater(0, self.sendLine, json.dumps(states).encode())

    def show(self):
        pass

    def up(self):
        self.listener = self.service.hook_to_reactor(reactor)
        self.listener.factory.publicKeys = {b"ssh-ed25519": self.key.public()}
        self.listener.factory.privateKeys = {b"ssh-ed25519": self.key}

    def down(self):
        self.listener.stopListening()

    def add(self, name):
        self.switch.add_port(Port(name))

    def remove(self, name):
        self.switch.remove_port(self.switch.get_port(name))

    def trunk(self, name):
        self.switch.get_port(name).mode = "trunk"


if __name__ == "__main__":
    stdio.StandardIO(Orders(int(sys.argv[1])))
    reactor.run()
