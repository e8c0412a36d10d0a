"""--where in nodelist, nodeadm and setres, and the list of node types, against a lab."""

import json
import shlex

import pytest


@pytest.fixture(scope="module", autouse=True)
def hardware(lab):
    for names, memory in (("12", "32G"), ("34", "1T")):
        specs = [{"name": f"node0{number}"} for number in names]
        lab.system.set_attributes(specs, {"attributes": {"memory": memory}})


def names(done):
    return [node["name"] for node in json.loads(done.stdout)]


def test_names_and_each_expression_narrow_the_list(lab):
    words = ["--json", "node0[2-4]", "--where", "memory>=64", "--where", "name!=node04"]
    assert names(lab.run("nodelist", *words)) == ["node03"]
    none = lab.run("nodelist", "--json", "--where", "memory>1T")
    assert names(none) == [] and "memory is '32G' (2 nodes), '1T' (2 nodes)" in none.stderr


@pytest.mark.parametrize(
    ("where", "complaint"),
    [("", "is empty"), ("memory>1T", "0 nodes with"), ("name!=node1", "did you mean 'node01'")],
)
def test_a_doubtful_expression_changes_no_node(lab, where, complaint):
    done = lab.run("nodeadm", "--down", "--where", where, check=False)
    assert done.returncode and complaint in done.stderr
    assert {status for _, status, _ in lab.system.get_node_status()} == {"idle"}


def test_the_expression_of_a_kind_can_be_pasted(lab):
    assert lab.run("nodeadm", "--down", "--where", "name=node04").stdout == "node04: down\n"
    header, _, _, big = lab.run("cobaltlike", "nodes", "types").stdout.splitlines()
    lab.system.nodes_up(["node04"])
    assert header.split() == ["Nodes", "Free", "Down", "Next", "free", "memory", "Where"]
    assert big.split()[:3] == ["2", "1", "1"]
    where = shlex.split(big)[-1]
    made = lab.run("setres", "-n", "r", "-s", "+1d", "-d", "5", "--where", where, "--json")
    lab.scheduler.del_reservations([{"name": "r"}])
    assert json.loads(made.stdout)[0]["partitions"] == "node03:node04"
