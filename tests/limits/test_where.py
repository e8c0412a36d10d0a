"""The limits of --where, and of the list of node types."""

import pytest

from cobaltlike.model.nodes import Node
from cobaltlike.parsing.where import parse_where
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.node_types import node_types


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
