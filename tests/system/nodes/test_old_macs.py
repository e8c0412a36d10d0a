"""A machine that is no longer a node no longer boots our images."""

import os

import pytest

MAC = "02:00:00:00:00:99"


@pytest.fixture
def world(make_world):
    world = make_world(nodes=2)
    world.reach(world.submit(nodes=2), "done")
    world.until(lambda: len(world.idle_nodes()) == 2)
    return world


def linked(world):
    world.wait(10)
    return {path.name[3:].replace("-", ":"): os.readlink(path) for path in world.links.glob("01-*")}


def test_the_link_goes_with_the_node_or_its_mac_and_no_other_does(world):
    (world.links / "01-02-00-00-00-00-77").symlink_to("boot-default")
    assert len(linked(world)) == 3
    world.system.remove_resources([{"name": "n1"}])
    world.system.set_attributes([{"name": "n2"}], {"attributes": {"mac": MAC}})
    assert linked(world).keys() - {MAC} == {"02:00:00:00:00:77"}


def test_nodes_that_trade_their_macs_get_their_own_entries(world):
    first, second = world.rack.macs.values()
    world.system.put_resources(
        [
            {"name": "n1", "attributes": {"mac": second, "action": "boot-experimental"}},
            {"name": "n2", "attributes": {"mac": first, "action": "boot-my-build-2"}},
        ]
    )
    assert linked(world) == {second: "boot-experimental", first: "boot-my-build-2"}


def test_a_removal_outlasts_a_folder_that_is_away_and_a_restart(world):
    world.links.rename(away := world.folder / "away")
    world.system.remove_resources([{"name": "n1"}])
    world.kill("system")
    away.rename(world.links)
    world.start("system")
    assert list(linked(world)) == [world.rack.macs["n2"]]
