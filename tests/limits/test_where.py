"""The limits of --where, and of the list of node types."""

import pytest
from support.world import user

from cobaltlike.faults import Fault
from cobaltlike.model.nodes import Node
from cobaltlike.model.requests import CheckedRequest, ResourceRequest
from cobaltlike.parsing.where import parse_where
from cobaltlike.planner import explain
from cobaltlike.planner.explain import WhereBudget
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.node_types import node_types
from cobaltlike.queue_manager.jobs.specs import read_submissions
from cobaltlike.validation.nodes import require_nodes


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(
            lambda size: "a=" + "b" * (size - 2),
            marks=pytest.mark.limit("Characters in a ``--where``", "parsing.where.MAX_LENGTH"),
        ),
        pytest.param(
            lambda count: " or ".join(["a=1"] * count),
            marks=pytest.mark.limit("Comparisons in a ``--where``", "parsing.where.MAX_TERMS"),
        ),
        pytest.param(
            lambda count: "b=1 or a in " + ",".join("1" * (count - 1)),
            marks=pytest.mark.limit("Values in a ``--where``", "parsing.where.MAX_VALUES"),
        ),
        pytest.param(
            lambda depth: "not " * 5 + "(" * (depth - 5) + "a=1" + ")" * (depth - 5),
            marks=pytest.mark.limit("Nesting of a ``--where``", "parsing.where.MAX_DEPTH"),
        ),
        pytest.param(
            lambda count: f"name in a[1-9] or name in b[10-{count}]",
            marks=pytest.mark.limit("Names in a ``--where``'s ranges", "parsing.where.MAX_NAMES"),
        ),
    ],
)
def test_expressions(both_sides, most, make):
    assert both_sides(lambda size: parse_where(make(size)), f"limit of {most:,}").terms


@pytest.mark.limit("Kinds in ``nodes types``", "planner.node_types.MAX_TYPES")
def test_node_types(both_sides, most):
    def types(count):
        return node_types(Machine(Node(f"n{n}", {"cores": n}) for n in range(count)), ["cores"])

    assert len(both_sides(types, "limit of 200 kinds")) == most


def test_names_that_a_range_repeats_count_too():
    with pytest.raises(ValueError, match="limit of 10,000 names"):
        parse_where("name in n" + "[1,1,1,1,1,1,1,1,1,1]" * 5)


@pytest.mark.limit("Values in one call's expressions", "queue_manager.jobs.specs.MAX_BATCH_VALUES")
def test_the_expressions_of_one_call(both_sides):
    def read(count):
        wheres = [f"name in {stem}[1-10000]" for stem in "abcd"] * 2  # The same counts once.
        role = {"name": "a", "nodes": 1, "where": f"name in e[1-{count - 40_001}]"}
        specs = [{"where": where} for where in wheres] + [{"where": "a=b", "roles": [role]}]
        job = {"nodes": 1, "walltime": 1, "command": "/bin/true"}
        return read_submissions([job | spec for spec in specs], user("ann"))

    assert len(both_sides(read, "limit of 50,000 values")) == 9


@pytest.mark.limit("Node values that one call compares", "planner.explain.MAX_COMPARED")
def test_the_node_values_that_one_call_compares(both_sides):
    machine = Machine(Node(f"n{n}", {"serial": n, "one": 1}) for n in range(1000))

    def spend(count):
        budget = WhereBudget()
        for n in [*range(count // 1000), 0]:
            budget.spend(machine, f"serial > {n} and name != n{n}")
        for n in range(count % 1000):
            budget.spend(machine, f"one > {n}")
        return True

    assert both_sides(spend, "limit of 250,000")


def test_costly_expressions_are_refused_by_each_daemon(make_world, monkeypatch):
    monkeypatch.setattr(explain, "MAX_COMPARED", 3)
    world = make_world(nodes=0)
    world.add_nodes(["n1"], serial=1)
    world.add_nodes(["n2"], serial=2)
    roles = [{"name": "a", "nodes": 1, "where": "serial < 9"}]
    assert world.submit(1, roles=roles)
    for attempt in (
        lambda: world.submit(1, where="serial > 0", roles=roles),
        lambda: world.system.find_nodes("serial > 0 and serial < 9"),
    ):
        with pytest.raises(Fault, match="limit of 3"):
            attempt()


@pytest.mark.limit("Groups of alike nodes for a job", "validation.nodes.MAX_ALIKE_GROUPS")
def test_groups_of_alike_nodes(both_sides):
    def check(count, nodes=2):
        machine = Machine(Node(f"n{n}", {"pair": n // 2}) for n in range(2 * count + 1))
        request = ResourceRequest(nodes, 60, "ann", alike=("pair",))
        require_nodes(machine, request, CheckedRequest(nodes))
        return True

    assert both_sides(check, "limit of 1,000 groups")
    assert check(1001, nodes=1)  # Any node is like itself, so the plan needs no groups.
