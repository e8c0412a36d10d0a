import pytest


@pytest.mark.first_case
@pytest.mark.parametrize("limited", ["project", "queue"])
def test_a_job_does_not_wait_for_one_that_is_behind_it_in_line(make_world, limited):
    world = make_world(nodes=7)
    if limited == "project":
        world.queue_manager.add_project("fusion", {"members": ["alice", "bob"], "max_nodes": 7})
    else:
        world.queue_manager.set_queues([{"name": "default"}], {"totalnodes": 7})
    world.reach(world.submit(5, 600), "done")
    world.reach(world.submit(5, 9000, walltime=120), "running")
    world.wait(3000)
    large = world.submit(5, walltime=15)
    first = world.submit(1, walltime=15, by="bob")  # Fair share puts it ahead.
    world.wait(3)
    assert [world.job(jobid)["state"] for jobid in (first, large)] == ["starting", "queued"]
