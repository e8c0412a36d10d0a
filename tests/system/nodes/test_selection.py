"""Finding nodes by an expression, and the kinds of hardware."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cobaltlike.faults import Fault
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.where import parse_where
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.node_types import expressions, node_types

XEON = "Intel(R) Xeon(R) Gold 6130 CPU @ 2.10GHz"
HOUR = 3600


@pytest.fixture
def world(make_world):
    world = make_world(nodes=0)
    world.add_nodes(["a1", "a2"], cpu=XEON, memory="64G", rack="r1")
    world.add_nodes(["a3"], cpu=XEON, memory="64 GiB", rack="r2")
    world.add_nodes(["b1"], cpu=XEON, memory="64G", gpu="a100")
    world.add_nodes(["c1"], cpu="epyc", memory=65536)
    for name in ("a1", "a2", "a3", "b1"):
        world.system.set_attributes([{"name": name}], {"attributes": {"asset": f"tag-{name}"}})
    return world


def test_any_user_finds_nodes_and_hears_of_those_left_out(world):
    find = world.called_by("bob", "system").find_nodes
    assert find("gpu != a100", ["a2", "b1"]) == {"nodes": ["a2"], "note": ""}
    found = find("memory >= 64G")
    assert found["nodes"] == ["a1", "a2", "a3", "b1"] and "c1 left out" in found["note"]
    found = find("cpu=epic")
    assert not found["nodes"] and found["note"].startswith("0 nodes with 'cpu=epic'; cpu is")
    with pytest.raises(Fault, match="did you mean 'memory'"):
        find("memroy != 64")


def test_kinds_leave_out_labels_and_places_and_each_has_an_expression(world):
    types = world.called_by("bob", "system").get_node_types()
    assert [(one["nodes"], one["where"]) for one in types] == [
        (["a1", "a2", "a3"], "memory=64G and gpu!=a100"),
        (["b1"], "gpu=a100"),
        (["c1"], "cpu=epyc"),
    ]
    assert types[0]["attributes"] == {"cpu": XEON, "memory": "64G"}
    assert [len(one["nodes"]) for one in world.system.get_node_types(["rack"])] == [2, 2, 1]
    with pytest.raises(Fault, match="did you mean 'rack'"):
        world.system.get_node_types(["rak"])


def test_a_node_is_free_after_its_job_and_its_reservation(world):
    now = world.clock.seconds()
    spec = {"name": "r", "start": now, "duration": 5 * HOUR, "partitions": "a1"}
    world.scheduler.add_reservations([spec])
    world.system.nodes_down(["c1"])
    job = world.reach(world.submit(1, 1000, walltime=60, attrs={"location": "a2"}), "running")
    common, gpu, down = world.system.get_node_types()
    assert (common["in_service"], common["free"]) == (3, 1)
    first, second = common["releases"]
    assert 0 <= first["time"] - (float(job["starttime"]) + HOUR) < 600 and first["nodes"] == 1
    assert second == {"time": now + 5 * HOUR, "nodes": 1}
    assert (gpu["free"], down["free"], down["in_service"], down["releases"]) == (1, 0, 0, [])


VALUES = st.sampled_from(
    [64, "64G", "1T", 1024, "a b", "a", "A", "or", 'it\'s "x"', "", True, "n[1]"]
)


@given(st.lists(st.dictionaries(st.sampled_from(["memory", "cpu", "x"]), VALUES), max_size=6))
def test_each_expression_selects_exactly_its_kind(attributes):
    machine = Machine(Node(f"n{number}", has) for number, has in enumerate(attributes))
    types = node_types(machine, ["memory", "cpu", "x"])
    assert sum(one.nodes for one in types) == 2 ** len(attributes) - 1
    for one, text in zip(types, expressions(machine, types), strict=True):
        matches = parse_where(text).matches
        selected = [node.name for node in machine.nodes if matches(node.name, node.attributes)]
        assert selected == machine.names(one.nodes)
