"""Reading LLDP frames, and hearing them from lldpd."""

import json
import subprocess
import sys

import pytest
from support.lldp_frames import HEADER, field, frame
from support.namespace import Namespace
from support.sshd import needs_root

from cobaltlike.agent.hardware import inspect
from cobaltlike.agent.lldp import Neighbour, parse_frame

LISTEN = """
import json, sys
from cobaltlike.agent import lldp
from cobaltlike.agent.work import Work
lldp.LINK_S, lldp.LISTEN_S = map(float, sys.argv[1:3])
print(json.dumps(lldp.listen(sys.argv[3:], Work())))
"""
FOREVER_S = 3600


@pytest.mark.parametrize(
    ("sent", "heard"),
    [
        (frame(description=b"uplink"), ("sw1", "Gi1/0/7")),
        (frame() + bytes(20), ("sw1", "Gi1/0/7")),
        (frame(name=b""), ("02:00:00:00:00:09", "Gi1/0/7")),
        (frame(b"\x07512", description=b"ge-0/0/3"), ("sw1", "ge-0/0/3")),
        (frame(b"\x0725", description=b"to node 7"), ("sw1", "25")),
        (frame(b"\x03\x02\0\0\0\0\x0a", description=b"swp2\0"), ("sw1", "swp2")),
        (frame(b"\x03\x02\0\0\0\0\x0a"), ("sw1", "02:00:00:00:00:0a")),
        (frame()[:-2] + field(5, b"other"), ("sw1", "Gi1/0/7")),
        (frame(time_to_live=0), None),
        (frame(b""), None),
        (frame(b"\x05"), None),
        (frame()[:-3], None),
        (HEADER, None),
        (b"\xff" * 6 + frame()[6:], None),  # Another node could send that through the switch.
    ],
)
def test_frames(sent, heard):
    assert parse_frame(sent) == heard


def test_names_are_one_short_line_of_plain_text():
    switch, _ = parse_frame(frame(name=b"a\x1b[2J\n\xff" + b"b" * 500))
    assert switch.isprintable() and len(switch) == 255


def test_hardware_has_what_was_heard(tmp_path):
    for name in ("block", "class/net/eth0/device", "class/net/eth1/device"):
        (tmp_path / "sys" / name).mkdir(parents=True)
    found = inspect(tmp_path, {"eth1": Neighbour("sw1", "7")}).interfaces
    assert [(one.switch, one.port) for one in found] == [("", ""), ("sw1", "7")]


@pytest.fixture
def cables():
    """The node's ends are eth1, eth2 and eth3, and are down. The last has no link."""
    cables = Namespace()
    lines = [f"link add eth{n} type veth peer name swp{n}\n" for n in (1, 2, 3)]
    lines += [f"link set swp{n} up\n" for n in (1, 2)]
    try:
        cables.run("ip", "-batch", "-", input="".join(lines))
        yield cables
    finally:
        cables.close()


def listen(cables, link_s, listen_s, *names):
    return json.loads(cables.run(sys.executable, "-c", LISTEN, link_s, listen_s, *names).stdout)


@needs_root
@pytest.mark.real
@pytest.mark.parametrize("port_id", ["ifname", "macaddress"])
def test_lldpd_is_heard_and_the_interfaces_are_left_as_they_were(cables, program, port_id):
    settings = "configure system hostname sw1\nconfigure lldp tx-interval 1\n"
    settings += f"configure lldp portidsubtype {port_id}\n"
    cables.run("sh", "-ec", "mount -t tmpfs none /run; cat >/run/lldpd.conf", input=settings)
    before = cables.run("ip", "-brief", "link").stdout
    options = ("-d", "-I", "swp*", "-u", "/run/lldpd.socket", "-O", "/run/lldpd.conf")
    lldpd = cables.start(program("lldpd"), *options, stderr=subprocess.DEVNULL)
    try:
        heard = listen(cables, FOREVER_S, FOREVER_S, "eth1", "gone", "eth2")
        assert heard == {"eth1": ["sw1", "swp1"], "eth2": ["sw1", "swp2"]}
        assert own_ends(cables.run("ip", "-brief", "link").stdout) == own_ends(before)
    finally:
        cables.close()
        lldpd.wait()


def own_ends(listing):
    return [line for line in listing.splitlines() if line.startswith("eth")]


@needs_root
def test_listening_ends_without_a_link_and_without_a_sender(cables):
    assert listen(cables, 0, FOREVER_S, "eth3") == {}
    assert listen(cables, 0, 0.1, "eth1") == {}
