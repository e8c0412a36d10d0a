"""A damaged file in the image store is the site's trouble, so it fails no job and no node."""

import pytest

from cobaltlike.faults import Unavailable

DAMAGE = "the file of image debian@1 is damaged or missing in the image store"


@pytest.fixture
def world(make_world):
    world = make_world(settings="agent: {}")
    world.image_store.add("debian")
    world.image_store.add("fedora")
    world.agents.failures["debian@1", "write"] = "image", "its digest is wrong"
    return world


@pytest.mark.parametrize(
    "shape",
    [
        {"nodes": 1, "kernel": "debian"},
        {"nodes": 4, "kernel": "debian"},
        {
            "nodes": 2,
            "kernel": "fedora",
            "roles": [{"name": "a", "nodes": 1}, {"name": "b", "nodes": 1, "kernel": "debian"}],
        },
    ],
)
def test_a_job_is_held_until_the_file_is_mended(world, shape):
    world.image_store.damaged.add("debian@1")
    jobid = world.submit(**shape)
    held = world.reach(jobid, "admin_hold")
    assert held["reason"] == DAMAGE
    world.wait(600)
    assert (world.job(jobid), world.quarantined()) == (held, [])
    world.image_store.damaged.clear()
    world.agents.failures.clear()
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_a_file_that_was_mended_before_its_check_is_written_once_more(world):
    def mend(label):
        world.agents.failures.clear()
        return False

    world.image_store.is_image_damaged = mend
    job = world.reach(world.submit(kernel="debian"), "done")
    assert (job["outcome"], world.quarantined()) == ("completed", [])
    assert world.rack.story("n1").count("agent") <= 2  # For the job, and for the erase after it.


def test_nobody_is_blamed_while_the_store_cannot_be_asked(world):
    def go_down(label):
        world.image_store.down = True
        del world.image_store.is_image_damaged
        return False

    world.image_store.is_image_damaged = go_down
    jobid = world.submit(kernel="debian")
    world.until(lambda: world.image_store.down)
    world.image_store.damaged.add("debian@1")
    world.wait(1000)  # Longer than a write may go without progress.
    assert "no progress" not in str(world.timeline(jobid))
    world.image_store.down = False
    assert world.reach(jobid, "admin_hold")["reason"] == DAMAGE
    assert world.quarantined() == []


def test_nor_during_a_long_check_while_other_nodes_get_their_images(world):
    def still_reading(label):
        raise Unavailable("image-store gave no answer in 30 s")

    world.image_store.is_image_damaged = still_reading
    jobid = world.submit(kernel="debian")
    world.wait(100)
    world.reach(world.submit(kernel="fedora"), "done")
    world.wait(1000)
    assert "no progress" not in str(world.timeline(jobid))
    del world.image_store.is_image_damaged
    world.image_store.damaged.add("debian@1")
    assert world.reach(jobid, "admin_hold")["reason"] == DAMAGE
