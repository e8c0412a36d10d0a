"""A running job switches and rebuilds its own nodes."""

import pytest

from cobaltlike.faults import Fault


def hold(world, nodes=2):
    world.reach(jobid := world.submit(nodes, 4000, walltime=100), "running")
    world.rack.log.clear()
    return jobid, world.called_by("alice", "system")


def reach(world, name, phase):
    world.until(lambda: world.node(name)["phase"] == phase, 1000)


def is_unharmed(world, jobid):
    return world.job(jobid)["state"] == "running" and not (
        world.quarantined() or world.forker.signals
    )


def test_a_node_may_stay_off_for_longer_than_a_lost_one(world):
    jobid, system = hold(world)
    system.set_job_power(jobid, ["n2"], "off")
    world.wait(1500)
    assert (world.node("n2")["phase"], world.rack.story("n2")) == ("paused", ["off"])
    system.set_job_power(jobid, ["n1", "n2"], "on")
    reach(world, "n2", "ready")
    assert (world.rack.story("n1"), world.rack.story("n2")) == ([], ["off", "on", "boot-default"])
    assert is_unharmed(world, jobid)
    assert "power off of n2 by alice" in str(world.job(jobid)["events"])


def test_a_node_is_watched_again_once_it_is_back(world):
    jobid, system = hold(world)
    system.set_job_power(jobid, ["n2"], "cycle")
    reach(world, "n2", "ready")
    world.rack.up.discard("n2")
    world.until(lambda: world.quarantined() == ["n2"], 1000)


def test_a_new_image_is_built_once_through_repeated_calls_and_a_restart(world):
    jobid, system = hold(world)
    for _ in range(2):
        system.reimage_job_nodes(jobid, ["n1"], "experimental")
        world.wait(30)
    world.restart("system")
    reach(world, "n1", "ready")
    assert world.rack.story("n1") == ["off", "on", "build-experimental", "boot-experimental"]
    assert world.system.get_resources([{"name": "n1", "image": "*"}])[0]["image"] == "experimental"
    assert is_unharmed(world, jobid)


def test_a_broken_image_costs_neither_the_job_nor_the_node(world):
    jobid, system = hold(world)
    system.reimage_job_nodes(jobid, ["n1"], "broken")
    reach(world, "n1", "failed")
    world.wait(1000)
    assert world.node("n1")["reason"] == "did not finish build-broken within 5m"
    system.reimage_job_nodes(jobid, ["n1"], "default")
    reach(world, "n1", "ready")
    assert is_unharmed(world, jobid)


def test_a_boot_that_fails_never_overwrites_the_disk(world):
    jobid, system = hold(world)
    world.rack.faults["n1"] = "no-boot"
    system.set_job_power(jobid, ["n1"], "cycle")
    reach(world, "n1", "failed")
    assert world.rack.story("n1") == ["off", "on", "boot-default"]


@pytest.mark.parametrize("left", ["off", "building", "booted after half a build"])
def test_the_next_job_gets_a_whole_image(make_world, left):
    world = make_world(nodes=1, rebuild="image-change")
    jobid, system = hold(world, 1)
    if left != "off":
        system.reimage_job_nodes(jobid, ["n1"])
        reach(world, "n1", "building")
    if left != "building":
        system.set_job_power(jobid, ["n1"], "off" if left == "off" else "cycle")
        world.wait(50)
    world.queue_manager.del_jobs([{"jobid": jobid}])
    world.until(world.idle_nodes)
    assert world.rack.link("n1") == "boot-default"
    world.rack.log.clear()
    assert world.reach(world.submit(), "done")["exit_status"] == 0
    assert "build-default" in world.rack.story("n1")


def test_a_node_that_cannot_get_power_stays_the_jobs_and_can_be_asked_again(world):
    jobid, system = hold(world)
    world.rack.faults["n2"] = "refuses"
    system.set_job_power(jobid, ["n2"], "cycle")
    world.until(lambda: world.node("n2")["phase"] == "failed")
    assert world.node("n2")["reason"].startswith("cannot power off")
    world.rack.faults.clear()
    system.set_job_power(jobid, ["n2"], "cycle")
    world.until(lambda: world.node("n2")["phase"] == "ready")
    assert (world.forker.signals, world.quarantined()) == ([], [])


def test_a_refusal_changes_no_node(world):
    jobid, system = hold(world)
    bob = world.called_by("bob", "system")
    for call, arguments, message in [
        (system.set_job_power, (jobid, ["n1", "n3"], "off"), "has no node 'n3'"),
        (system.set_job_power, (jobid, ["n1"], "of"), "did you mean 'off'"),
        (system.set_job_power, (jobid + 1, ["n1"], "off"), "is not running"),
        (system.reimage_job_nodes, (jobid, ["n1"], "../x"), "does not exist"),
        (bob.reimage_job_nodes, (jobid, ["n1"]), "belongs to alice"),
        (bob.get_access, (jobid,), "belongs to alice"),
    ]:
        with pytest.raises(Fault, match=message):
            call(*arguments)
    world.wait(10)
    assert world.rack.log == []


def test_only_a_loopback_address_is_taken_for_the_head_node(make_world):
    world = make_world(nodes=0, rebuild="never")
    world.add_nodes(["n1"], address="127.0.0.9")
    world.add_nodes(["n2"], address="192.0.2.9")
    world.rack.answers = lambda address, image: _is_up(world, address)
    jobid, system = hold(world)
    access = system.get_access(jobid)
    assert access["hosts"] == [["n1", "127.0.0.9", None], ["n2", "192.0.2.9", 0]]
    assert access["logins"][0]["ssh"][0] == "ssh"


async def _is_up(world, address):
    return {"127.0.0.9": "n1", "192.0.2.9": "n2"}[address] in world.rack.up
