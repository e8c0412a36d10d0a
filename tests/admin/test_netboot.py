"""`setup --netboot`, the system daemon and real dnsmasq, in a network of their own."""

import json
import sys
from pathlib import Path

import pytest
from support.lab import PROGRAMS, eventually
from support.namespace import Namespace

from cobaltlike.admin.settings_text import with_key

pytestmark = pytest.mark.real

HEAD, ONE, TWO = "10.1.0.1", "02:00:00:00:00:01", "02:00:00:00:00:02"
BIOS, UEFI = 0, 7
WIRE = f"""
mount -t tmpfs none /run; ip netns add rack
ip link add eth1 type veth peer name node netns rack
ip address add {HEAD}/16 dev eth1; ip link set eth1 up
ip -n rack address add 10.1.9.9/16 dev node; ip -n rack link set node up
"""
# The ramdisk has tests of its own, and needs a mirror.
SETTINGS = """
run_dir: {root}/run
state_dir: {root}/state
system:
  boot: {{folder: {root}/tftp/pxelinux.cfg}}
  agent: {{ramdisk: "http://10.1.0.1/agent"}}
"""
# Each stays open, since its first block is never acknowledged.
MANY_TRANSFERS = f"""
import socket
callers = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(200)]
for caller in callers:
    caller.settimeout(10)
    caller.sendto(b"\\0\\1pxelinux.0\\0octet\\0", ("{HEAD}", 69))
    assert caller.recv(4) == bytes([0, 3, 0, 1])
print(len(callers))
"""


class Head:
    def __init__(self, root):
        self.root, self.file = root, root / "etc/cobaltlike/cobaltlike.yaml"
        self.file.parent.mkdir(parents=True)
        self.file.write_text(SETTINGS.format(root=root))
        self.space, self.processes = Namespace(), []
        self.space.run("sh", "-ec", WIRE)

    def run(self, *words, **options):
        server = f"COBALTLIKE_SERVER={self.root}/run"
        return self.space.run("env", server, PROGRAMS / "cobaltlike", *words, **options)

    def setup(self, *flags, **options):
        return self.run("setup", "--root", self.root, *flags, **options)

    def start(self):
        for words in (["serve", "system"], ["dnsmasq"]):
            command = PROGRAMS / "cobaltlike", *words, "--config", self.file
            self.processes.append(self.space.start(*command, umask=0o022))
        eventually((self.root / "state/dhcp-hosts").exists)

    def add(self, mac):
        self.run("nodes", "import", "-", input=f"name,mac,address\nn1,{mac},10.1.1.1\n")

    def in_rack(self, *words):
        return self.space.run("ip", "netns", "exec", "rack", *words).stdout

    def ask(self, *words):
        return json.loads(
            self.in_rack(sys.executable, Path(__file__).with_name("pxe_client.py"), *words)
        )

    def lease(self, mac):
        self.in_rack("ip", "link", "set", "node", "address", mac)
        self.in_rack("busybox", "udhcpc", "-fqn", "-t20", "-T1", "-i", "node", "-s", "/bin/true")

    def fetch(self, name):
        self.in_rack("busybox", "tftp", "-g", "-r", name, "-l", self.root / "fetched", HEAD)
        return (self.root / "fetched").read_bytes()

    def close(self):
        self.space.close()
        for process in self.processes:
            process.wait()


@pytest.fixture
def head(open_folder):
    head = Head(open_folder)
    yield head
    head.close()


def test_only_the_nodes_of_the_inventory_are_answered_as_it_changes(head):
    head.setup("--netboot", "eth1")
    head.start()
    head.add(ONE)
    offer = {"address": "10.1.1.1", "server": HEAD, "name": "n1", "dns": False}
    assert eventually(lambda: head.ask(ONE, BIOS)) == offer | {"file": "pxelinux.0"}
    assert head.ask(ONE, UEFI) == offer | {"file": "grub/cobaltlike.efi"}
    assert head.ask(TWO, BIOS) is None
    assert head.fetch("pxelinux.0") == Path("/usr/lib/PXELINUX/pxelinux.0").read_bytes()
    assert head.fetch("grub/cobaltlike.efi").startswith(b"MZ")
    eventually((head.root / "tftp/grub/agent").exists)
    for fallback in ("pxelinux.cfg/default", "grub/default"):
        assert f"cobaltlike.agent={HEAD}:8261".encode() in head.fetch(fallback)
    assert b"net_default_mac" in head.fetch("grub/grub.cfg")
    assert head.in_rack(sys.executable, "-c", MANY_TRANSFERS) == "200\n"
    assert f"{HEAD}:69 " in (ports := head.space.run("ss", "-Hlntu").stdout)
    assert ":53 " not in ports
    assert "127.0.0.1:69 " not in ports

    head.lease(ONE)
    head.add(TWO)  # A new card gets the address that the old one has leased.
    assert eventually(lambda: head.ask(TWO, BIOS))["address"] == "10.1.1.1"
    assert head.ask(ONE, BIOS) is None
    head.run("call", "system", "remove_resources", '[{"name": "n1"}]')
    eventually(lambda: head.ask(TWO, BIOS) is None)


def test_a_proxy_names_the_loader_and_gives_no_address(head):
    head.setup("--netboot", "eth1", "--proxy")
    head.start()
    head.add(ONE)
    assert eventually(lambda: head.ask(ONE, BIOS))["address"] == "0.0.0.0"
    for arch, file in ((BIOS, "pxelinux.0"), (UEFI, "grub/cobaltlike.efi")):
        answer = head.ask(ONE, arch, HEAD)
        assert (answer["server"], answer["file"]) == (HEAD, file)
    assert head.ask(TWO, BIOS) is None
    assert head.ask(TWO, UEFI, HEAD) is None


def test_with_discover_an_unknown_machine_is_answered(head):
    head.setup("--netboot", "eth1")
    text = with_key(head.file.read_text(), ("system", "agent", "discover"), True)
    head.file.write_text(with_key(text, ("system", "netboot", "options"), ["no-ping"]))
    head.start()
    offer = eventually(lambda: head.ask(TWO, BIOS))
    assert offer["file"] == "pxelinux.0"
    assert int(offer["address"].split(".")[2]) >= 224


def test_a_sites_own_pxelinux_and_entries_are_kept_and_stay_usable(head):
    (entries := head.root / "tftp/pxelinux.cfg").mkdir(parents=True)
    own = [entries / name for name in ("build-x", "boot-x", "default", "../pxelinux.0")]
    for path in own:
        path.write_text("mine")
    assert "grub is left out" in head.setup("--netboot", "eth1").stdout
    assert "grub" not in head.file.read_text()
    assert {path.read_text() for path in own} == {"mine"}


def test_setup_changes_nothing_the_second_time_or_for_a_wrong_interface(head):
    head.setup("--netboot", "eth1")
    before = head.file.read_text()
    head.setup("--netboot", "eth1")
    assert "does not exist" in head.setup("--netboot", "eth9", check=False).stderr
    assert "which lo does not have" in head.setup("--netboot", "lo", check=False).stderr
    assert head.file.read_text() == before
