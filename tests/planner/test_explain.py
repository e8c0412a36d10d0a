"""What a user is told about a request that no nodes can meet."""

import pytest

from cobaltlike.model.nodes import Node
from cobaltlike.planner.explain import LONGEST, check_where, left_out, why_too_few
from cobaltlike.planner.machine import Machine

XEON = "Intel(R) Xeon(R) Gold 6130 CPU @ 2.10GHz"
MACHINE = Machine(
    [
        Node("n01", {"memory": "64G", "cpu": XEON, "disk": "2T", "rack": "r10"}),
        Node("n02", {"memory": "64G", "cpu": XEON, "speed": 10}),
        Node("n03", {"memory": "1T", "cpu": "epyc"}),
        Node("n04", {"memory": 65536}),
    ]
)


@pytest.mark.parametrize(
    ("attrs", "where", "count", "words"),
    [
        ({"memroy": "64"}, "", 1, ["0 nodes with 'memroy=64'", "did you mean 'memory'?"]),
        ({}, "cpu=epyc and memroy=64", 1, ["'memroy=64'", "cpu, disk, memory, name"]),
        ({"cpu": "Xeon"}, "", 1, [f"'{XEON}' (2 nodes)", '--where "cpu contains Xeon"']),
        ({"memory": "64"}, "", 1, ["did you mean --where 'memory=64'?"]),
        ({"name": "n01"}, "", 1, ["location=NAMES", "n[01-04]"]),
        ({}, "cpu=Xeon", 1, ['did you mean "cpu contains Xeon"?']),
        ({}, "cpu=epic", 1, ["did you mean 'epyc'?"]),
        ({}, "name=n3", 1, ["did you mean 'n03'?"]),
        ({}, "memory>=64G", 4, ["3 nodes with 'memory>=64G', 4 asked for", "n04 left out"]),
        ({"cpu": "epyc"}, "memory<1T", 1, ["0 nodes with all", "1 with 'cpu=epyc', 2 with"]),
        ({}, "", 5, ["4 nodes to choose from, 5 asked for"]),
    ],
)
def test_names_the_term_that_fails(attrs, where, count, words):
    said = why_too_few(MACHINE, attrs, where, count)
    assert [word for word in words if word not in said] == [], said


def test_says_nothing_if_enough_match():
    assert why_too_few(MACHINE, {"memory": "64G"}, "cpu contains xeon", 2) == ""


def test_names_matching_nodes_that_are_out_of_reach():
    said = why_too_few(MACHINE, {}, "cpu=epyc", 1, MACHINE.mask(["n01", "n02"]))
    assert "0 nodes with 'cpu=epyc', 1 asked for; the request cannot use n03" in said


@pytest.mark.parametrize(
    ("where", "complaint"),
    [
        ("memroy != 64", "did you mean 'memory'"),
        ("cpu != Xeon", "cpu contains Xeon"),
        ("cpu in (xeon, epyc)", "cpu contains xeon"),
        ("cpu != EPYC", "did you mean 'epyc'"),
        ("name not in (n01, n2)", "no node is named 'n2'; did you mean 'n02'"),
        ("name not in n[1-2]", r"no node is named 'n\[1-2\]'"),
        ("memory > 64", "is ambiguous: .*; give the number a unit"),
        ("disk >= 2", "give the number a unit"),
        ("speed >= 10G", "write a plain number"),
        ("not cpu > 3", "use = or 'contains'"),
    ],
)
def test_expression_that_would_match_the_wrong_nodes_is_refused(where, complaint):
    with pytest.raises(ValueError, match=complaint):
        check_where(MACHINE, where)


@pytest.mark.parametrize(
    "where", ["cpu in (epyc, power9)", "rack != r1", "name in n[01-99]", "pool=default", "memory>0"]
)
def test_values_that_are_merely_absent_are_accepted(where):
    check_where(MACHINE, where)
    assert why_too_few(MACHINE, {}, where, 1) == left_out(MACHINE, where) == ""


def test_message_is_short_and_printable():
    nodes = (Node(f"n{n}", {f"k{n}": 1, "note": f"{n}\x1b" + "x" * 500}) for n in range(300))
    machine = Machine(nodes)
    for where in ("note=a or k1=2 or zz=3", "zz=1", "name=" + "y" * 1000):
        said = why_too_few(machine, {}, where, 1)
        assert said.isprintable() and 0 < len(said) <= LONGEST + 3
