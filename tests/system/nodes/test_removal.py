"""A node that we have left on is powered off before it leaves the inventory."""

import pytest
from support.fakes import finish
from support.standby import on_standby, run, writes

from cobaltlike.faults import Fault

N1 = [{"name": "n1"}]


@pytest.fixture
def world(make_world):
    world = make_world(nodes=1, settings="agent: {}")
    world.image_store.add("debian")
    run(world)
    return world


@pytest.mark.parametrize("has_got_there", [writes, on_standby], ids=["in a write", "after it"])
def test_a_standby_node(world, has_got_there):
    world.agents.tasks.clear()
    world.until(lambda: has_got_there(world))
    assert world.system.remove_resources(N1) == N1
    assert (world.rack.on, world.system.get_resources(N1)) == ({}, [])


def test_a_node_that_was_left_up_after_a_job(make_world):
    world = make_world(nodes=1, rebuild="image-change")
    run(world, "default")
    assert list(world.rack.on) == ["n1"]
    assert world.system.remove_resources(N1) == N1
    assert world.rack.on == {}


def test_a_refusal_switches_nothing(make_world):
    world = make_world(nodes=2, rebuild="image-change")
    run(world, "default", nodes=2)
    world.reach(world.submit(attrs={"location": "n2"}), "running")
    with pytest.raises(Fault, match="n2 cannot be removed"):
        world.system.remove_resources([{"name": "*"}])
    assert (sorted(world.rack.on), world.idle_nodes()) == (["n1", "n2"], ["n1"])


def test_an_outlet_that_fails_is_reported_and_does_not_keep_the_node_for_ever(world):
    world.until(lambda: on_standby(world))
    world.rack.faults["n1"] = "refuses"
    with pytest.raises(Fault, match=r"n1 cannot power off: .*remove it again"):
        finish(world.clock, world.system.call("remove_resources", N1), within_s=300)
    assert world.system.remove_resources(N1) == N1
