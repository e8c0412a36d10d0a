"""A disk that holds an image's old contents is written anew."""

import os

import pytest

from cobaltlike.faults import Fault


@pytest.fixture
def world(make_world):
    return make_world(nodes=1, rebuild="user-change")


def builds_after_a_job(world):
    world.reach(world.submit(seconds=1), "done")
    return world.rack.story("n1").count("build-default")


def edit_entry(world):
    (world.links / "build-default").write_text("LABEL x\n  KERNEL vmlinuz\n  APPEND v=2\n")


def replace_kernel(world):
    os.utime(world.folder / "vmlinuz", (0, 0))


def force(world):
    assert world.system.nodes_rebuild(["n1", "unknown"]) == ["n1"]


@pytest.mark.first_case
@pytest.mark.parametrize("change", [edit_entry, replace_kernel, force])
@pytest.mark.parametrize("when", ["idle", "building", "daemon down"])
def test_the_next_job_gets_the_new_contents(world, change, when):
    (world.folder / "vmlinuz").write_text("old")
    jobid = world.submit(seconds=1)
    world.wait(10)
    if when != "building":
        world.reach(jobid, "done")
        assert builds_after_a_job(world) == 1
    change(world)
    if when == "daemon down":
        world.restart("system")
    assert [builds_after_a_job(world), builds_after_a_job(world)] == [2, 2]


def test_an_image_that_comes_back_as_it_was_causes_no_build(world):
    assert builds_after_a_job(world) == 1
    text = (entry := world.links / "build-default").read_text()
    entry.unlink()
    world.wait(100)
    entry.write_text(text)
    assert builds_after_a_job(world) == 1


def test_a_disk_that_is_never_written_cannot_be_forced(make_world):
    with pytest.raises(Fault, match="n1 is in pool default, whose disks are never written"):
        make_world(rebuild="never").system.nodes_rebuild(["n1"])
