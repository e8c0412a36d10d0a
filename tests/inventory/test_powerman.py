from pathlib import Path

import pytest

from cobaltlike.faults import Fault

SAMPLE = (Path(__file__).parent / "samples" / "powerman.conf").read_text()


def test_nodes_and_plugs_are_paired_in_their_written_order(nodes):
    assert nodes(SAMPLE) == {
        "n01": {"device": "pdu1", "plug": "8"},
        "n02": {"device": "pdu1", "plug": "3"},
        "n04": {"device": "bmcs", "plug": "n04-ipmi"},
    }


def test_device_scripts_are_passed_over_and_plugs_may_be_left_out(nodes):
    text = 'specification "x" {\n script on { send "on %s}\\n" }\n}\nnode "a,b"\n "d"'
    assert nodes(text) == {"a": {"device": "d"}, "b": {"device": "d"}}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('node "m[1-3]" "pdu1" "[1-2]"', "3 nodes for 2 plugs"),
        ('node "m1" "pdu1" "3"', "m1: plug 3 of pdu1 already belongs to n02 on line 7"),
        ('node "n04" "pdu1" "1"', "n04 is already on line 9"),
        ('node "m1"', 'expected node "NAMES" "DEVICE" ["PLUGS"]'),
        ('nod "m1" "pdu1"', "expected node, device, alias or include, then quoted values"),
    ],
)
def test_mistakes_are_named(problems, line, message):
    assert problems(SAMPLE + line) == [f"f line 10: {message}"]


@pytest.mark.parametrize("format", [None, "yaml", "dnsmasq"])
@pytest.mark.parametrize(
    "line",
    [
        'device "d" "ipmipower" "ipmipower -p hunter2 |&"',
        'device "d" "ipmipower" "ipmipower -p hunter2 |&',
        'device "d" "ipmipower" "ipmipower -p "hunter2" |&"',
        'device "d" "ipmipower" ipmipower -p hunter2',
        'device "d" "ipmipower" "ipmipower -p hunter2:x -h n[1,3] |&" "9600,8n1"',
        'node "d" "ipmipower" "ipmipower -p hunter2 -h n[1 |&"',
        'device "d" "redfish" "admin:hunter2@bmc:443"',
    ],
)
def test_a_login_is_never_echoed_however_the_line_is_read(read, line, format):
    try:
        listing = read(f'{line}\nnode "n1" "d"\n', format)
        said = f"{listing.entries} {listing.notes}"
    except Fault as fault:
        said = str(fault)
    assert "hunter2" not in said
