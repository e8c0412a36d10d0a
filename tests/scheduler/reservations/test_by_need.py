"""Reservations whose nodes are chosen by an expression."""

import pytest

from cobaltlike.faults import Fault


@pytest.fixture
def world(make_world):
    world = make_world(nodes=0)
    world.add_nodes(["a1", "a2"], memory="32G")
    world.add_nodes(["b1", "b2", "b3"], memory="1T")
    return world


def reserve(world, **fields):
    spec = {"name": "r", "start": world.clock.seconds() + 3600, "duration": 3600}
    world.scheduler.add_reservations([spec | fields])


def change(world, **fields):
    world.scheduler.set_reservations([{"name": "r"}], fields)


def shown(world):
    (found,) = world.scheduler.get_reservations([{"partitions": "*", "where": "*"}])
    return found["partitions"], found["where"]


def test_a_sick_node_is_replaced_only_by_one_that_matches(world):
    reserve(world, nodecount=2, where="memory>=64G")
    assert shown(world) == ("b1:b2", "memory>=64G")
    world.restart("scheduler")
    world.system.nodes_down(["b1"])
    world.until(lambda: shown(world)[0] == "b2:b3")
    world.system.nodes_down(["b2"])
    world.wait(120)
    assert shown(world)[0] == "b2:b3"


def test_a_node_that_no_longer_matches_is_replaced(world):
    reserve(world, nodecount=2, where="memory>=64G")
    world.system.set_attributes([{"name": "b1"}], {"attributes": {"memory": "16G"}})
    world.until(lambda: shown(world)[0] == "b2:b3")


def test_without_a_count_it_takes_all_that_match_when_it_is_set(world):
    world.system.nodes_down(["b3"])
    reserve(world, where="memory>=64G")
    world.add_nodes(["b4"], memory="1T")
    change(world, duration=60)
    assert shown(world)[0] == "b1:b2:b3"
    change(world, where="memory<64G")
    assert shown(world) == ("a1:a2", "memory<64G")
    change(world, partitions="b1")
    assert shown(world) == ("b1", None)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"where": "memory>="}, "at its end: expected a value"),
        ({"where": "memroy!=1"}, "did you mean 'memory'"),
        ({"where": "memory>2T"}, "0 nodes with 'memory>2T'; memory is '1T' .3 nodes."),
        ({"where": "memory>=1T", "nodecount": 4}, "3 nodes with 'memory>=1T', 4 asked for"),
        ({"where": "memory>=1T", "partitions": "a1"}, "but not both"),
        ({"where": " "}, "name the nodes"),
    ],
)
def test_refusals(world, fields, message):
    with pytest.raises(Fault, match=message):
        reserve(world, **fields)
    assert world.scheduler.get_reservations([{"name": "*"}]) == []
