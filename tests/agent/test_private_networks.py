"""An image's experiment interfaces: what is written for them, and what that does when it runs."""

import json
import os
import subprocess
from dataclasses import replace

import pytest
from support.namespace import Namespace
from support.sshd import needs_root

from cobaltlike.agent.image_root import private_networks
from cobaltlike.agent.image_root.configure import Network, configure
from cobaltlike.agent.image_root.private_networks import FOLDER, NETWORKD_FILE, with_init
from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.protocol import Access
from cobaltlike.agent.work import TaskFailed

CONTROL, LAN, WAN, UNUSED = (f"02:00:00:0{number}:00:01" for number in range(4))
NETWORK = Network(CONTROL, "")
PLAIN = Access("n1", "ada", 1000, (), "host key", "ssh-ed25519 HOST", "run-1")
WIRED = replace(
    PLAIN,
    interfaces={LAN: "10.240.0.1/24", WAN: "10.240.1.1/24", UNUSED: ""},
    private_hosts={"10.240.0.1": ("n1-lan", "Router-lan"), "10.240.0.2": ("n2-lan",)},
)
UNIT = "/etc/systemd/system/sysinit.target.wants/cobaltlike-networks.service"


@pytest.fixture
def root(tmp_path, monkeypatch, program):
    """Its init prints its own arguments."""
    program("busybox")
    if os.geteuid():
        monkeypatch.setattr(os, "chown", lambda *arguments: None)
    root = RootFolder(tmp_path / "image")
    root.write("/bin/sh", private_networks.BUSYBOX.read_bytes(), 0o755)
    root.write("/sbin/init", '#!/bin/sh\necho init "$@"\n', 0o755)
    root.make_folder("/sys")
    return root


@pytest.fixture
def systemd_root(root):
    for name in ("/lib/systemd/systemd", "/lib/systemd/system/systemd-networkd.service"):
        root.write(name, "")
    root.write("/usr/bin/NetworkManager", "")
    root.make_folder("/etc/systemd")
    root.link("/sbin/init", "/lib/systemd/systemd")
    return root


@pytest.fixture
def node(root):
    """A namespace with the four interfaces, whose names are not in the order of their MACs."""
    node = Namespace()
    lines = []
    for name, mac in {"ctl": CONTROL, "c": LAN, "b": WAN, "a": UNUSED}.items():
        lines += [f"link add name {name}0 address {mac} type veth peer name {name}-far"]
        lines += [f"link set dev {name}-far up"]
    lines += ["address add 192.0.2.1/24 dev ctl0", "link set dev ctl0 up"]
    try:
        node.run(
            "ip", "-batch", "-", input="\n".join([*lines, "route add default via 192.0.2.9\n"])
        )
        node.run("mount", "--bind", root.top, root.top)
        yield node
    finally:
        node.close()


def state(node):
    links = json.loads(node.run("ip", "-json", "address").stdout)
    return {
        link["ifname"]: [a["local"] for a in link["addr_info"] if a["family"] == "inet"]
        for link in links
        if link["ifname"].endswith("0") and "UP" in link["flags"]
    }


def files_naming(root, *words):
    files = (file for file in root.top.rglob("*") if file.is_file())
    return [file for file in files if any(word.encode() in file.read_bytes() for word in words)]


@needs_root
def test_addresses_are_there_when_the_images_own_init_starts(root, node):
    configure(root, WIRED, NETWORK)
    assert with_init(root, "quiet") == f"init={FOLDER}/init quiet"
    for _ in range(2):
        said = node.run("chroot", root.top, f"{FOLDER}/init", "single", "a b")
        assert (said.stdout, said.stderr) == ("init single a b\n", "")
        assert state(node) == {"ctl0": ["192.0.2.1"], "c0": ["10.240.0.1"], "b0": ["10.240.1.1"]}
    (default,) = node.run("ip", "route", "show", "default").stdout.splitlines()
    assert default.startswith("default via 192.0.2.9 dev ctl0")


@needs_root
def test_a_missing_interface_or_link_is_named_and_holds_up_no_other(root, node):
    configure(root, WIRED, NETWORK)
    node.run("sh", "-ec", "ip link delete dev c0; ip link set dev b-far down")
    two_tries = (f"{FOLDER}/busybox", "sh", f"{FOLDER}/set-up", 2)
    said = node.run("chroot", root.top, *two_tries, check=False)
    assert said.returncode == 1
    assert f"no interface has the MAC address {LAN}" in said.stdout
    assert "b0 has no link" in said.stdout
    assert state(node)["b0"] == ["10.240.1.1"]


def test_systemd_gets_a_unit_and_no_manager_takes_the_interfaces(systemd_root):
    configure(root := systemd_root, WIRED, NETWORK)
    assert with_init(root, "quiet") == "quiet"
    assert f"{FOLDER}/set-up" in root.read(UNIT)
    managers = ("/etc/NetworkManager/conf.d/zz-cobaltlike.conf", NETWORKD_FILE)
    for text in map(root.read, managers):
        assert [mac in text for mac in (CONTROL, LAN, WAN, UNUSED)] == [False, True, True, True]


def test_the_control_interface_still_gets_dhcp(systemd_root):
    systemd_root.write("/etc/cloud/cloud.cfg", "")
    configure(systemd_root, WIRED, NETWORK)
    assert CONTROL in systemd_root.read("/etc/systemd/network/90-cobaltlike.network")
    seed = json.loads(systemd_root.read("/var/lib/cloud/seed/nocloud/network-config"))
    assert list(seed["ethernets"].values()) == [{"match": {"macaddress": CONTROL}, "dhcp4": True}]


def test_a_job_without_networks_starts_nothing_of_ours(systemd_root):
    configure(systemd_root, replace(PLAIN, interfaces={UNUSED: ""}), NETWORK)
    assert UNUSED in systemd_root.read(NETWORKD_FILE)
    assert not (systemd_root.path(FOLDER).exists() or systemd_root.has(UNIT))


def test_nodes_are_known_by_their_private_names(root, program):
    key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
    configure(root, replace(WIRED, host_public_key=key), NETWORK)
    hosts = [line.partition(" #")[0] for line in root.read("/etc/hosts").splitlines()]
    assert hosts[:2] == ["10.240.0.1 n1-lan Router-lan", "10.240.0.2 n2-lan"]
    known = root.path("/etc/ssh/ssh_known_hosts")
    for name in ("router-lan", "10.240.0.2"):
        assert (
            key
            in subprocess.check_output([program("ssh-keygen"), "-F", name, "-f", known]).decode()
        )


@pytest.mark.parametrize("image", ["root", "systemd_root"])
def test_the_next_run_finds_nothing_of_this_one(request, image):
    configure(root := request.getfixturevalue(image), WIRED, NETWORK)
    assert files_naming(root, LAN)
    configure(root, PLAIN, NETWORK)
    assert not files_naming(root, LAN, UNUSED, "10.240.", "n2-lan", FOLDER)
    assert with_init(root, "") == "" and not list(root.top.rglob("cobaltlike-networks*"))


def test_links_lead_nothing_out_of_the_image(systemd_root, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "addresses").write_text("ours")
    for name in (FOLDER, "/etc/systemd/network", "/etc/systemd/system", "/etc/NetworkManager"):
        systemd_root.link(name, str(outside))
    configure(systemd_root, WIRED, NETWORK)
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("addresses", "ours")]
    assert LAN in systemd_root.read(f"{FOLDER}/addresses")


@pytest.mark.parametrize(
    ("mac", "address", "complaint"),
    [
        (f"{LAN}\n[Link]", "", "is not a MAC address"),
        (LAN, "10.240.0.1", "is not an address with"),
        (LAN, "10.240.0.1/24 dev ctl0", "is not an address with"),
        (CONTROL, "", "reaches the head by that"),
    ],
)
def test_bad_interfaces_are_refused(root, mac, address, complaint):
    with pytest.raises(TaskFailed, match=complaint):
        configure(root, replace(PLAIN, interfaces={mac: address}), NETWORK)
