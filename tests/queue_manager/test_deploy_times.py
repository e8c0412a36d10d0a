"""What a run keeps of where the time before its start went."""

import pytest


@pytest.fixture
def world(make_world):
    world = make_world(nodes=1, settings="agent: {}")
    world.image_store.shared |= {world.image_store.add(name).name for name in ("debian", "fedora")}
    world.reach(world.submit(by="bob", kernel="fedora"), "done")
    return world


def run_of(world, jobid):
    world.reach(jobid, "done")
    return world.queue_manager.get_timelines([jobid])[0]["intervals"][-1]


def test_an_entry_image_is_written_and_booted_and_that_outlasts_a_restart(make_world):
    world = make_world(nodes=2)
    run = run_of(world, jobid := world.submit(2))
    assert run["deploy_s"].keys() == {"write", "boot"}
    assert sum(run["deploy_s"].values()) == pytest.approx(run["started"] - run["placed"], abs=2)
    world.restart("queue-manager")
    assert run_of(world, jobid) == run


def test_what_a_node_did_before_the_job_had_it_does_not_count(world):
    world.wait(300)
    assert world.node("n1")["phase"] == "standby"
    assert run_of(world, world.submit(kernel="debian"))["deploy_s"] == {"write": 20, "boot": 4}


def test_an_erase_under_way_counts_from_the_placement(world):
    world.agents.seconds["erase"] = 20
    world.until(lambda: world.agents.tasks["n1"][-1].action == "erase")
    world.wait(15)
    run = run_of(world, world.submit(kernel="debian"))
    assert run["deploy_s"] == pytest.approx({"erase": 5, "write": 20, "boot": 4}, abs=1.5)
