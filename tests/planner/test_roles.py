"""Roles are placed exactly when some assignment exists, and else the cause is named."""

import random
from itertools import permutations

import pytest
from msgspec.structs import replace

from cobaltlike.model.networks import Port
from cobaltlike.model.nodes import Node
from cobaltlike.model.roles import NodeRole
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.masks import union
from cobaltlike.planner.matching import can_match, match
from cobaltlike.planner.roles import JobNeeds, in_role_order, why_no_assignment


def node(name, ports=0, **attributes):
    cabled = tuple(Port(f"{name}{number}", "sw", f"{name}{number}") for number in range(ports))
    return Node(name, attributes, functional=True, scheduled=True, ports=cabled)


MACHINE = Machine(
    [
        node("n1", 2, cpu="xeon", memory="128G"),
        node("n2", 1, cpu="xeon", memory="64G"),
        node("n3", 1, cpu="epyc", memory="1T"),
        node("n4", 0, memory="16G"),
    ]
)


def needs(*roles, **more):
    return JobNeeds(sum(role.nodes for role in roles), roles=roles, **more)


def test_a_matching_is_found_exactly_when_brute_force_finds_one():
    outcomes = set()
    for seed in range(600):
        pick = random.Random(seed)
        sizes = [pick.randint(1, 2) for _ in range(pick.randint(1, 4))]
        usable = [pick.getrandbits(6) for _ in sizes]
        places = [nodes for nodes, size in zip(usable, sizes, strict=True) for _ in range(size)]
        exists = any(
            all(nodes >> bit & 1 for nodes, bit in zip(places, bits, strict=True))
            for bits in permutations(range(6), len(places))
        )
        found = match(sizes, usable, favoured=[pick.getrandbits(6) for _ in sizes])
        assert can_match(sizes, usable) == bool(found.nodes) == exists, seed
        if exists:
            got = [(mine & may).bit_count() for mine, may in zip(found.nodes, usable, strict=True)]
            assert got == sizes and union(found.nodes).bit_count() == sum(sizes)
        else:
            shared = union(usable[role] for role in found.competing)
            assert shared.bit_count() < sum(sizes[role] for role in found.competing)
        outcomes.add(exists)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("where", "names"),
    [
        ("", "n1 n2 n3 n4"),
        ("memory >= 128G", "n1 n3"),
        ("cpu != xeon", "n3 n4"),
        ("name in n[2-3] and not cpu = epyc", "n2"),
        ("pool = default and memory < 64G", "n4"),
    ],
)
def test_the_nodes_that_meet_an_expression(where, names):
    assert MACHINE.names(MACHINE.meeting(where)) == names.split()


def test_what_is_remembered_follows_a_change_of_attributes_or_ports():
    nodes = {one.name: one for one in MACHINE.nodes}
    assert (MACHINE.meeting("cpu = xeon"), MACHINE.with_ports(1)) == (0b0011, 0b0111)
    cabled = MACHINE.updated(nodes | {"n4": replace(nodes["n4"], ports=nodes["n1"].ports)})
    assert cabled.with_ports(1) == 0b1111
    assert MACHINE.updated(nodes | {"n4": node("n4", cpu="xeon")}).meeting("cpu = xeon") == 0b1011


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (needs(NodeRole("any", 3), NodeRole("big", 1, "memory > 500G")), None),
        (JobNeeds(2, alike=("cpu", "pool"), networks=("a",)), None),
        (JobNeeds(1, where="memroy = 64"), "no node has the attribute 'memroy'"),
        (needs(NodeRole("a", 1), NodeRole("b", 2, "cpu = epyc")), "role b: 1 node with 'cpu = ep"),
        (
            needs(NodeRole("a", 2, "cpu = xeon"), NodeRole("b", 1), NodeRole("c", 1, "name = n1")),
            "roles a and c need 3 nodes together, and can have only 2 (n[1-2])",
        ),
        (
            needs(NodeRole("router", 2, networks=("b",)), networks=("a",)),
            "role router: 1 suitable node with 2 ports for private networks, 2 asked for",
        ),
        (
            needs(NodeRole("a", 1, image="x@1", boot_methods=("agent",))),
            "role a: 0 suitable nodes can start image x@1, 1 asked for",
        ),
        (JobNeeds(3, alike=("cpu",)), "at most 2 suitable nodes with the same cpu, 3 asked for"),
        (JobNeeds(1, alike=("cpus",)), "no node has the attribute 'cpus'"),
        (
            needs(NodeRole("a", 1), NodeRole("b", 1, "memory > 500G"), alike=("cpu",)),
            "no nodes with the same cpu fill all roles; among n[1-2], role b: 0 nodes with",
        ),
    ],
)
def test_the_cause_is_named(job, reason):
    said = why_no_assignment(MACHINE, job)
    assert said is None if reason is None else reason in said


def test_nodes_are_put_in_the_order_of_the_roles():
    job = needs(NodeRole("any", 1), NodeRole("xeon", 1, "cpu = xeon"))
    assert in_role_order(MACHINE, job, ["n1", "n3"]) == ["n3", "n1"]
    assert in_role_order(MACHINE, job, ["n3", "n4"]) == ["n3", "n4"]
