"""Shared faults, flaky nodes and admins, each crossing a job's way."""

import pytest

from cobaltlike.config.settings import parse_settings
from cobaltlike.faults import Fault


def timeline(job):
    return "\n".join(event["reason"] for event in job["events"])


def finish(world, *arguments, **fields):
    return world.reach(world.submit(*arguments, **fields), "done", within_s=40_000)


def test_an_image_that_works_elsewhere_meanwhile_is_not_blamed(make_world):
    world = make_world(nodes=2)
    finish(world, kernel="experimental")
    world.rack.faults["n1"] = "no-callback"
    victim = world.submit()
    world.until(lambda: world.node("n1")["phase"] == "building")
    world.wait(550)
    other = world.submit(seconds=500)  # The same image, on n2.
    world.wait(45)
    world.rack.faults.clear()
    job = world.reach(victim, "done")
    assert world.job(other)["state"] in ("running", "done")
    assert job["exit_status"] == 0, job["reason"]


def test_a_flaky_node_on_a_full_machine_does_not_fail_the_job(make_world):
    world = make_world(nodes=2)
    finish(world, kernel="experimental")
    world.submit(seconds=1100)  # Runs happily on the same image.
    world.wait(200)
    world.rack.faults["n2"] = "dead"
    victim = world.submit()
    world.wait(590)
    world.rack.faults.clear()
    job = world.reach(victim, "done")
    assert job["exit_status"] == 0, job["reason"]


def test_min_nodes_starts_on_warm_nodes_beside_a_flaky_one(make_world):
    world = make_world(rebuild="image-change", pool="idle_time: 5000")
    finish(world, 3, kernel="experimental")
    world.rack.faults["n4"], world.rack.only_with["n4"] = "no-callback", "experimental"
    job = finish(world, 4, kernel="experimental", attrs={"min_nodes": 3})
    assert job["exit_status"] == 0, job["reason"]


def test_a_warm_node_that_is_down_is_not_switched(make_world):
    world = make_world(rebuild="image-change")
    finish(world)
    world.system.nodes_down(["n1"])
    world.wait(1)
    story = world.rack.story("n1")
    world.wait(1000)
    assert world.rack.story("n1") == story


def test_a_node_taken_down_in_a_build_is_not_cycled_or_tested(world):
    world.rack.faults["n1"] = "dead"
    world.submit(kernel="experimental")
    world.wait(100)
    world.system.nodes_down(["n1"])
    world.wait(1)
    seen = len(world.rack.story("n1"))
    world.wait(2000)
    assert "on" not in world.rack.story("n1")[seen:], timeline(world.job(1000))


@pytest.mark.real
def test_a_pardon_does_not_switch_a_node_that_is_down(make_world):
    world = make_world(nodes=8, images=["default"])
    world.rack.broken.add("default")
    jobid = world.submit()
    world.until(lambda: world.node("n1")["phase"] == "quarantined")
    world.system.nodes_down(["n1"])
    world.system.set_power(["n1"], "on")
    world.reach(jobid, "done")
    world.wait(10)
    assert "n1" in world.rack.on


@pytest.mark.real
def test_nodes_come_back_at_a_site_with_no_image_called_default(make_world):
    world = make_world(images=["experimental"])
    world.rack.broken.add("experimental")  # The boot server is not up yet.
    jobid = world.submit(kernel="experimental")
    world.until(lambda: len(world.quarantined()) == 4)
    world.rack.broken.clear()
    world.wait(20_000)
    assert (world.quarantined(), world.job(jobid)["state"]) == ([], "done")


def test_a_disk_that_was_never_built_is_not_taken_for_built(make_world):
    world = make_world(nodes=1, rebuild="never")
    finish(world, kernel="experimental")
    world.settings = parse_settings(
        "system: {pools: {default: {rebuild: image-change}}}", world.folder / "test.yaml"
    )
    world.restart("system")
    finish(world, kernel="experimental")
    assert "build-experimental" in world.rack.story("n1")


def test_a_node_cannot_be_rewired_while_its_link_is_at_a_build(world):
    world.rack.faults["n1"] = "no-callback"
    finish(world, 2)
    world.until(lambda: world.node("n1")["phase"] == "building")
    with pytest.raises(Fault, match="n1 is being tested"):
        world.system.set_attributes([{"name": "n1"}], {"attributes": {"mac": "02:00:00:00:09:09"}})


@pytest.mark.real
def test_a_script_is_not_started_on_a_node_that_is_known_to_be_silent(world):
    world.rack.faults["n2"] = "no-callback"  # Keeps the job waiting, while n1 is ready.
    jobid = world.submit(2, 1000, attrs={"on_node_loss": "fail"})
    world.wait(250)
    world.rack.faults["n1"] = "dead"
    world.rack.up.discard("n1")
    job = world.reach(jobid, "done")
    assert job["exit_status"] == 0, timeline(job)


def test_one_node_that_cannot_launch_is_no_black_hole(make_world):
    world = make_world(nodes=2)
    world.submit(seconds=1100)  # n1 is busy, so n2 is the only free node for a while.
    start = world.forker._start

    def sick_sshd_on_n2(task):
        world.forker.lose_launches = task.nodes[0] == "n2"
        return start(task)

    world.forker._start = sick_sshd_on_n2
    jobs = [finish(world) for _ in range(3)]
    assert [job["exit_status"] for job in jobs] == [0, 0, 0], timeline(jobs[-1])
