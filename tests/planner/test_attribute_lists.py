"""Attributes that are lists."""

import pytest

from cobaltlike.faults import Fault


@pytest.fixture
def world(make_world):
    world = make_world(nodes=1)
    world.add_nodes(["full"], filesystems="home,scratch, project")
    world.add_nodes(["other"], filesystems="homes,scratch")
    return world


@pytest.mark.parametrize("asked", ["home", "home,scratch", "project,home"])
def test_a_node_suits_if_its_list_holds_all_that_is_asked(world, asked):
    job = world.reach(world.submit(attrs={"filesystems": asked}), "done")
    assert (job["location"], job["exit_status"]) == (["full"], 0)


@pytest.mark.parametrize("asked", ["hom", "home,homes", ","])
def test_no_part_of_an_item_suits_and_no_two_lists_add_up(world, asked):
    with pytest.raises(Fault, match="0 nodes with"):
        world.submit(attrs={"filesystems": asked})
