"""cobaltlike nodes, against a lab."""

import json
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[2] / "inventory" / "samples"


@pytest.fixture
def nodes(lab):
    def names():
        return {node["name"] for node in lab.system.get_resources([{"name": "*"}])}

    before = names()
    yield lambda *words, **options: lab.run("cobaltlike", "nodes", *words, **options)
    lab.system.remove_resources([{"name": name} for name in names() - before])


def db(lab):
    wanted = dict.fromkeys(["name", "status", "queue", "attributes"], "*")
    return {node.pop("name"): node for node in lab.system.get_resources([wanted])}


def test_a_dry_run_needs_no_daemon_and_prints_only_json(lab, nodes):
    away = lab.env | {"COBALTLIKE_SERVER": str(lab.work / "none")}
    done = nodes("import", SAMPLES / "powerman.conf", "--dry-run", "--json", env=away)
    assert json.loads(done.stdout)[0] == {
        "name": "n01",
        "mac": None,
        "address": None,
        "attributes": {"device": "pdu1", "plug": "8", "power": "pm"},
    }
    assert done.stderr == "cobaltlike nodes import: n[01-02,04]: no 'mac' in this file\n"
    assert "hunter" not in done.stdout


def test_a_dry_run_changes_nothing(lab, nodes):
    assert "3 nodes, read as dhcpd" in nodes("import", "-n", SAMPLES / "dhcpd.conf").stdout
    assert "n01" not in db(lab)


def test_files_add_up_and_undo_nothing_that_an_admin_did(lab, nodes):
    done = nodes("import", SAMPLES / "ethers")
    assert done.stdout == "3 nodes added: n[01-02,04]\n3 nodes out of service: n[01-02,04]\n"
    assert "n[01-02,04]: still no 'power'" in done.stderr
    lab.run("nodeadm", "--down", "n01")
    lab.run("nodeadm", "--queue", "short", "n01")
    done = nodes("import", "-", input="name,power\nn01,pdu1:91\nn02,\nn05,")
    assert done.stdout.startswith("1 node added: n05\n1 node updated: n01\n1 node unchanged: n02\n")
    assert "n05: still no 'mac'" in done.stderr
    assert "n[02,05]: still no 'power'" in done.stderr
    assert db(lab)["n01"] == {
        "status": "down",
        "queue": "short",
        "attributes": {"mac": "02:ab:00:00:00:01", "address": "10.0.0.1", "power": "pdu1:91"},
    }
    assert (db(lab)["n02"]["status"], db(lab)["n02"]["queue"]) == ("down", "default")


def wired(*numbers):
    rows = (f"n{n},02:ab:00:00:00:0{n},pdu1:9{n}\n" for n in numbers)
    return "name,mac,power\n" + "".join(rows)


@pytest.mark.parametrize("flags", [[], ["--down"]])
def test_new_nodes_stay_out_of_service_until_an_admin_puts_them_in(lab, nodes, flags):
    done = nodes("import", "-", *flags, input=wired(1, 2))
    assert [db(lab)[name]["status"] for name in ("n1", "n2")] == ["down", "down"]
    assert done.stdout.endswith("nodeadm --up 'n[1-2]'\n")
    lab.run("nodeadm", "--up", "n[1-2]")
    assert nodes("import", "-", *flags, input=wired(1, 2)).stdout == "2 nodes unchanged: n[1-2]\n"
    assert [db(lab)[name]["status"] for name in ("n1", "n2")] == ["idle", "idle"]


def test_flags_for_new_nodes_leave_known_ones_alone(lab, nodes):
    nodes("import", "-", input=wired(1))
    done = nodes("import", "--up", "--queue", "burn-in", "-", input=wired(1, 2))
    assert [(db(lab)[n]["status"], db(lab)[n]["queue"]) for n in ("n1", "n2")] == [
        ("down", "default"),
        ("idle", "burn-in"),
    ]
    assert "1 node out of service: n1\n" in done.stdout


def test_an_import_into_service_needs_every_mac_and_power(lab, nodes):
    before = db(lab)
    done = nodes("import", "--up", "-", input=wired(1) + "n2,,pdu1:92", check=False)
    assert (done.returncode, db(lab)) == (1, before)
    assert "line 3: n2 cannot be in service without 'mac'" in done.stderr


def test_a_plug_map_is_wired_to_the_named_controller(lab, nodes):
    # The lab's PDU takes a node's name for an outlet only if it is a number.
    refused = nodes("import", "-", input='node "91" "d" "1"', check=False)
    assert "line 1: 91: the settings have no power controller 'pm'" in refused.stderr
    assert "--power" in refused.stderr
    nodes("import", "-", "--power", "pdu1", input='node "91" "d" "1"')
    assert db(lab)["91"]["attributes"] == {"device": "d", "plug": "1", "power": "pdu1"}


@pytest.mark.parametrize(("mac", "message"), [("x", "not a MAC"), (None, "belongs to node01")])
def test_nothing_is_half_imported(lab, nodes, mac, message):
    before = db(lab)
    text = f"name,mac\nn1,\nn2,{mac or before['node01']['attributes']['mac']}"
    done = nodes("import", "-", "--json", input=text, check=False)
    assert (done.returncode, done.stdout, db(lab)) == (1, "", before)
    assert all(words in done.stderr for words in ("line 3", message, "nothing was imported"))


@pytest.mark.parametrize("flag", ["--format=csv", "--json"])
def test_an_export_brings_removed_nodes_back(lab, nodes, flag):
    nodes("import", SAMPLES / "rack.csv")
    lab.system.set_attributes([{"name": "n04"}], {"attributes": {"Sum": "=1+1"}})
    before, exported = db(lab), nodes("export", flag).stdout
    lab.system.remove_resources([{"name": name} for name in ("n01", "n02", "n04")])
    assert "4 nodes unchanged" in nodes("import", "-", input=exported).stdout
    assert db(lab) == before


def test_host_entries_say_what_they_leave_out(nodes):
    nodes("import", "-", input="name,mac,ip\nn1,020000aa0001,10.0.0.1\nn2,020000aa0002,n2.lab\nn3")
    done = nodes("export", "--format", "dnsmasq", "n[1-3]")
    assert (
        done.stdout == "dhcp-host=02:00:00:aa:00:01,10.0.0.1,n1\ndhcp-host=02:00:00:aa:00:02,n2\n"
    )
    assert "n2: written without 'address'" in done.stderr
    assert "n3: left out: no 'mac'" in done.stderr
    assert "fixed-address n2.lab;" in nodes("export", "--format", "dhcpd").stdout
