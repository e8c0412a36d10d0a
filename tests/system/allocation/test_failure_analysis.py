"""Sick nodes and bad images, through all three daemons."""

import random

import pytest
from support.fakes import BOOT_S, BUILD_S, one_timer
from support.world import DAEMONS

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Fault

SICKNESSES = ["dead", "no-callback", "no-boot", "power-ignored", "refuses"]


def timeline(job):
    return "\n".join(event["reason"] for event in job["events"])


def finish(world, *arguments, **fields):
    return world.reach(world.submit(*arguments, **fields), "done", within_s=20_000)


@pytest.mark.first_case
@pytest.mark.parametrize("image", ["default", "experimental"])
@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize("sickness", SICKNESSES)
def test_a_spare_takes_the_place_of_a_sick_node(world, sickness, nodes, image):
    world.rack.faults["n1"] = sickness
    job = finish(world, nodes, kernel=image)
    assert (job["exit_status"], job["location"]) == (0, ["n4", "n2", "n3"][:nodes])
    assert "n1 is quarantined" in timeline(job) and "requeued" not in timeline(job)
    assert world.forker.started[0].nodes == job["location"]
    assert world.quarantined() == ["n1"]
    assert world.node("n1")["reason"].startswith(("did not", "cannot power"))


def test_a_node_that_misses_one_deadline_is_retried_and_keeps_its_place(world):
    world.rack.faults["n1"] = "no-callback"
    jobid = world.submit()
    world.wait(200)
    world.rack.faults.clear()
    job = world.reach(jobid, "done")
    assert (job["exit_status"], job["location"], world.quarantined()) == (0, ["n1"], [])
    assert "n1 did not finish build-default within 5m; trying again" in timeline(job)


def test_a_spare_has_what_the_job_asked_for(make_world):
    world = make_world(nodes=0)
    world.add_nodes(["g1", "g2", "g3"], gpu="yes")
    world.add_nodes(["plain"])
    world.system.set_queue_assignments("other", ["g3"])
    world.rack.faults["g1"] = "dead"
    assert finish(world, attrs={"gpu": "yes"})["location"] == ["g2"]


def test_a_node_that_comes_free_during_the_build_serves_as_the_spare(world):
    world.submit(seconds=0)
    world.rack.faults["n2"] = "power-ignored"
    world.wait(60)
    job = finish(world, 3)
    assert (job["location"], "requeued" in timeline(job)) == (["n1", "n3", "n4"], False)


def test_with_no_spare_the_job_is_requeued_and_keeps_its_rank(world):
    world.rack.faults["n4"] = "dead"
    _, unlucky, later = world.submit(2, 1000), world.submit(2), world.submit(2)
    world.until(lambda: "requeued: n4 is quarantined" in timeline(world.job(unlucky)))
    job = world.reach(unlucky, "done")
    assert job["exit_status"] == 0
    assert float(job["starttime"]) < float(world.reach(later, "done")["starttime"])


@pytest.mark.real
def test_requeues_are_bounded(make_world):
    world = make_world(nodes=2, pool="retest_after: 10")
    world.rack.faults["n2"] = "no-callback"
    world.rack.only_with["n2"] = "experimental"
    job = finish(world, 2, kernel="experimental")
    assert (job["outcome"], job["exit_status"], timeline(job).count("requeued:")) == (
        "failed",
        255,
        3,
    )
    assert job["reason"].endswith("no spare; it was requeued 3 times, which is the limit")


def test_min_nodes_lets_a_job_start_with_the_healthy_ones(world):
    world.rack.faults["n1"] = "dead"
    for _ in range(2):  # The second is placed while n1 is in quarantine.
        job = finish(world, 4, attrs={"min_nodes": "3"})
        assert (job["exit_status"], job["location"]) == (0, ["n2", "n3", "n4"])
        assert world.forker.started[-1].env["COBALT_PARTSIZE"] == "3"


@pytest.mark.real
def test_min_nodes_takes_neither_fewer_than_it_could_nor_fewer_than_it_said(world):
    world.submit(1, 500)
    assert len(finish(world, 4, attrs={"min_nodes": 2})["location"]) == 4
    world.rack.faults.update(n1="dead", n2="dead")
    jobid = world.submit(4, attrs={"min_nodes": 3})
    world.wait(5000)
    assert world.job(jobid)["state"] == "queued"


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"min_nodes": 3}, "min_nodes is more than the 2 nodes asked for"),
        ({"min_nodes": "some"}, "min_nodes: 'some' is not a whole number"),
        ({"on_node_loss": "requeu"}, "did you mean 'requeue'"),
    ],
)
def test_a_wrong_tolerance_is_refused(world, attrs, message):
    with pytest.raises(Fault, match=message):
        world.submit(2, attrs=attrs)


@pytest.mark.parametrize("nodes", [1, 4])
def test_a_broken_image_fails_its_job_and_no_node_is_ever_out_of_service(world, nodes):
    jobid = world.submit(nodes, kernel="broken")
    world.until(lambda: world.quarantined() or world.job(jobid)["state"] == "done")
    job = world.job(jobid)
    assert (job["outcome"], job["exit_status"]) == ("failed", 255)
    assert job["reason"].startswith("image broken does not work: n")
    assert "did not finish build-broken within 5m" in job["reason"]
    assert {node for node, _ in world.rack.log} == set(job["location"])
    world.until(lambda: len(world.idle_nodes()) == 4)


def test_an_image_that_used_to_work_is_blamed_after_a_second_node(world):
    finish(world, kernel="experimental")
    finish(world)
    world.rack.broken.add("default")
    job = finish(world)
    assert job["reason"].endswith("(n[1,4] passed a test afterwards)")
    assert world.quarantined() == []
    record = next(image for image in world.system.get_images() if image["name"] == "default")
    assert record["last_failed"] > record["last_worked"]


def test_a_flaky_node_does_not_put_the_blame_on_a_good_image(world):
    finish(world, kernel="experimental")
    world.rack.faults["n1"], world.rack.only_with["n1"] = "no-callback", "experimental"
    assert finish(world, kernel="experimental")["exit_status"] == 0


@pytest.mark.first_case
@pytest.mark.parametrize("nodes", [1, 6])
def test_the_only_image_is_blamed_once_several_nodes_have_failed_it(make_world, nodes):
    world = make_world(nodes=20, images=["default"])
    world.rack.broken.add("default")
    job = finish(world, nodes)
    assert "image default does not work" in job["reason"] and "boot servers" in job["reason"]
    assert len({node for node, _ in world.rack.log}) == max(5, 2 * nodes)
    world.until(lambda: len(world.idle_nodes()) == 20, within_s=10)


def test_a_row_of_dead_nodes_is_not_taken_for_a_bad_image(make_world):
    world = make_world(nodes=12, images=["default"])
    world.rack.faults.update({f"n{number}": "dead" for number in range(1, 7)})
    assert finish(world, 6)["exit_status"] == 0
    assert len(world.quarantined()) == 6


def test_kernel_options_that_do_not_boot_are_blamed_and_not_the_image(world):
    job = finish(world, kerneloptions="mem=1 hang")
    assert "image default does not work with these kernel options" in job["reason"]
    assert world.quarantined() == []
    assert not any(image["last_failed"] for image in world.system.get_images())


@pytest.mark.real
@pytest.mark.parametrize("sickness", ["no-boot", "power-ignored"])
def test_a_quarantined_node_comes_back_once_it_is_well(world, sickness):
    world.rack.faults["n1"] = sickness
    finish(world, 2)
    end = world.clock.seconds() + 20_000
    world.until(lambda: not world.quarantined() or world.clock.seconds() >= end, within_s=20_000)
    assert world.quarantined() == ["n1"]
    assert world.rack.story("n1").count("on") < 7  # The pauses grow.
    world.rack.faults.clear()
    world.until(lambda: not world.quarantined(), within_s=8000)
    assert world.rack.story("n1")[-4:] == ["on", "build-default", "boot-default", "off"]
    assert finish(world, 4)["exit_status"] == 0


@pytest.mark.real
def test_a_node_that_an_admin_took_down_is_not_tested_and_does_not_come_back(world):
    world.rack.faults["n1"] = "dead"
    finish(world, 2)
    world.rack.faults.clear()
    world.until(lambda: world.node("n1")["phase"] == "building")
    with pytest.raises(Fault, match="n1 is being tested"):
        world.system.remove_resources([{"name": "n1"}])
    world.system.nodes_down(["n1"])
    story = world.rack.story("n1")
    world.wait(20_000)
    assert (world.node("n1")["status"], world.rack.story("n1")) == ("down", story)
    assert story[-2:] == ["build-default", "off"]
    world.system.nodes_up(["n1"])
    assert world.node("n1")["status"] == "idle"


def test_a_late_callback_does_not_count_for_the_next_attempt(world):
    world.rack.faults["n1"] = "no-callback"
    world.submit()
    world.wait(299)
    world.rack.faults["n1"] = "power-ignored"
    world.wait(2)
    world.called_by(Caller.node("n1"), "system").node_done_building("n1")
    assert (world.node("n1")["phase"], world.rack.link("n1")) == ("cycling", "build-default")


def test_a_node_is_never_left_pointing_at_a_build(world):
    jobid = world.submit()
    world.wait(10)
    world.queue_manager.del_jobs([{"jobid": jobid}])
    world.reach(jobid, "done")
    assert world.rack.link("n1") == "boot-default"


def test_the_build_image_answering_the_probe_is_not_readiness(world):
    world.rack.build_answers = True
    start = world.clock.seconds()
    assert float(finish(world)["starttime"]) >= start + BUILD_S + 5 + BOOT_S
    assert world.rack.story("n1") == ["on", "build-default", "boot-default", "off"]


def test_a_build_image_that_answers_and_never_reboots_is_cycled(world):
    world.rack.build_answers, world.rack.faults["n1"] = True, "no-reboot"
    assert finish(world)["location"] == ["n1"]
    assert world.rack.story("n1") == ["on", "build-default", "off", "on", "boot-default", "off"]


@pytest.mark.real
def test_a_timeline_that_overflows_still_ends_its_job(make_world):
    world = make_world(nodes=1, pool="attempts: 210")
    world.rack.faults["n1"] = "no-callback"
    jobid = world.submit()
    world.wait(205 * 300)
    world.rack.faults.clear()
    assert world.reach(jobid, "done")["exit_status"] == 0


@pytest.mark.first_case
@pytest.mark.parametrize("seed", range(8))
def test_healing_survives_daemons_that_die_between_any_two_steps(make_world, seed):
    world, dice = (
        make_world(nodes=7, rebuild=["always", "image-change"][seed % 2]),
        random.Random(seed),
    )
    world.rack.faults.update(
        {name: dice.choice(SICKNESSES) for name in dice.sample(sorted(world.rack.macs), 2)}
    )
    images = ["default", "experimental"] * 3 + ["broken"]
    specs = [world.spec(dice.randint(1, 5), 5, kernel=image) for image in images]
    jobids = [job["jobid"] for job in world.queue_manager.add_jobs(specs)]
    kills = 0
    while world.lives["queue-manager"].component._db.jobs:
        if one_timer(world.clock) and kills < 40 and dice.random() < 0.04:
            world.kill(name := dice.choice(DAEMONS))
            world.start(name, settle=False)
            kills += 1
    assert kills > 5
    assert [world.job(jobid)["exit_status"] for jobid in jobids] == [0] * 6 + [255]
    assert sorted(int(task.env["COBALT_JOBID"]) for task in world.forker.started) == jobids[:6]
    assert set(world.quarantined()) <= set(world.rack.faults)
    world.until(lambda: len(world.idle_nodes()) + len(world.quarantined()) == 7)
