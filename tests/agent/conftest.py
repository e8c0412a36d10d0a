import random
import threading

import pytest
from support.agent_head import StandInHead

from cobaltlike.agent.loop import Agent
from cobaltlike.agent.protocol import Hardware, Interface
from cobaltlike.lab.simulated_machine import SimulatedMachine


class Node:
    """A simulated machine with disks of 8 and 16 MiB, and its agent."""

    def __init__(self, folder, head, address="127.0.0.9"):
        self.address = address
        self.files = [folder / "small.img", folder / "large.img"]
        for file, size in zip(self.files, (8 << 20, 16 << 20), strict=True):
            with file.open("wb") as disk:
                disk.truncate(size)
        self.events = []
        self.machine = SimulatedMachine(
            self.files,
            Hardware(cores=4, interfaces=(Interface("eth0", "02:00:00:00:00:01"),)),
            on_erase=lambda: self.events.append("erase"),
            on_kexec=lambda options: self.events.append(f"kexec {options}"),
            on_reboot=lambda: self.events.append("reboot"),
        )
        self.head = head
        self.start()

    def start(self, pin=None, report_s=0.01):
        pin = pin or self.head.pin
        self.agent = Agent(self.machine, self.head.address, pin, self.address, report_s)
        self.thread = threading.Thread(target=self.agent.run, daemon=True)
        self.thread.start()

    def stop(self):
        self.agent.stop()
        self.thread.join(20)  # Less than any of the agent's own time limits for a reply.
        assert not self.thread.is_alive()

    def fill(self):
        for file in self.files:
            file.write_bytes(b"\xaa" * file.stat().st_size)


@pytest.fixture
def head(tmp_path):
    head = StandInHead(tmp_path)
    yield head
    head.close()


@pytest.fixture
def node(tmp_path, head):
    node = Node(tmp_path, head)
    yield node
    node.stop()


@pytest.fixture
def make_node(tmp_path):
    """Each has an address and a head of its own, so a test sees who has fetched from the store."""
    network = f"127.{random.randrange(1, 255)}.{random.randrange(100, 255)}"
    nodes = []

    def make():
        (folder := tmp_path / str(len(nodes))).mkdir()
        nodes.append(Node(folder, StandInHead(folder), f"{network}.{len(nodes) + 1}"))
        return nodes[-1]

    yield make
    for node in nodes:
        node.stop()
        node.head.close()
