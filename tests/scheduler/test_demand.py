"""The scheduler tells the system daemon which managed images the queue wants."""

import pytest

from cobaltlike.model.demand import ImageUse, QueueDemand
from cobaltlike.scheduler import demand

CALL = ("system", "set_queue_demand")


@pytest.fixture
def world(make_world):
    world = make_world(nodes=2, settings="agent: {}")
    world.image_store.shared |= {world.image_store.add(n).name for n in ("debian", "fedora")}
    return world


def told(world):
    return world.lives["system"].component._parts.standby.demand.queue


def occupy(world, nodes):
    return world.submit(nodes, 3000, walltime=60)


@pytest.mark.real
def test_a_node_that_is_kept_for_a_job_is_woken_and_written_ahead(world):
    occupy(world, 1)
    jobid = world.submit(2, kernel="fedora")
    assert {name: one.image for name, one in told(world).planned.items()} == {"n2": "fedora@1"}
    assert told(world).waiting == ()
    world.wait(200)
    before = len(world.rack.story("n2"))
    world.reach(jobid, "running")
    assert world.rack.story("n2")[before:] == ["configure", "start"]
    assert told(world) == QueueDemand()


def test_jobs_are_told_in_their_order_and_those_that_wait_for_a_parent_last(world):
    parent = occupy(world, 2)
    world.submit(1, kernel="debian", all_dependencies=str(parent))
    world.submit(2, kernel="debian")
    world.submit(1)
    world.submit(1, kernel="debian", user_hold=True)
    best = world.submit(1, kernel="fedora")
    world.queue_manager.adjust_job_scores([{"jobid": best}], "5", "root")
    uses = ImageUse("fedora@1", 1), ImageUse("debian@1", 2), ImageUse("debian@1", 1)
    assert told(world) == QueueDemand(waiting=uses)


def test_a_job_that_waits_for_its_parent_is_told_of_though_none_is_queued(world):
    world.submit(1, kernel="debian", all_dependencies=str(occupy(world, 1)))
    assert told(world) == QueueDemand(waiting=(ImageUse("debian@1", 1),))


def test_only_the_front_of_the_queue_is_told(world, monkeypatch):
    monkeypatch.setattr(demand, "_TOLD", 2)
    occupy(world, 2)
    for _ in range(3):
        world.submit(kernel="debian")
    assert len(told(world).waiting) == 2


def test_it_is_repeated_before_it_expires_and_withdrawn_when_scheduling_stops(world, monkeypatch):
    world.reach(occupy(world, 2), "running")
    world.submit(kernel="debian")
    monkeypatch.setattr(world.lives["scheduler"].component._cycle, "poke", lambda: None)
    before = world.calls.count(CALL)
    for _ in range(30):
        world.wait(10)
        assert told(world).waiting
    assert world.calls.count(CALL) - before <= 300 / 20
    world.scheduler.disable()
    assert told(world) == QueueDemand()


@pytest.mark.real
def test_a_site_without_managed_images_is_told_nothing(world):
    occupy(world, 1)
    world.reach(world.submit(2), "done")
    assert CALL not in world.calls
