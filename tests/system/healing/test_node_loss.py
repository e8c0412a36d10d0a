"""Nodes that die under a job."""

import pytest


def running(world, seconds=1000, status=0, **fields):
    world.reach(jobid := world.submit(2, seconds, status, **fields), "running")
    return jobid


def kill(world, name, for_good=True):
    world.rack.up.discard(name)
    if for_good:
        world.rack.faults[name] = "dead"


def test_the_job_runs_again_elsewhere(world):
    jobid = running(world)
    kill(world, "n2")
    job = world.reach(jobid, "done")
    assert (job["exit_status"], job["location"], world.forker.signals) == (0, ["n3", "n4"], [15])
    assert "requeued: n2 stopped answering for 10m in job 1000" in str(job["events"])
    assert "killing" not in {event["state"] for event in job["events"]}
    assert world.quarantined() == ["n2"]


def test_a_script_that_fails_because_its_node_died_runs_again(world):
    jobid = running(world, seconds=5, status=1)
    kill(world, "n2")
    world.reach(jobid, "done")
    assert [task.nodes for task in world.forker.started] == [["n1", "n2"], ["n3", "n4"]]


def test_a_script_that_fails_while_a_node_reboots_has_simply_failed(world):
    jobid = running(world, seconds=5, status=1)
    kill(world, "n2", for_good=False)
    world.wait(100)
    world.rack.up.add("n2")
    assert world.reach(jobid, "done", within_s=3)["exit_status"] == 1
    assert (len(world.forker.started), world.quarantined()) == (1, [])


def test_a_reboot_is_not_a_death(world):
    jobid = running(world, seconds=1100)
    kill(world, "n2", for_good=False)
    world.wait(590)
    world.rack.up.add("n2")
    assert (world.reach(jobid, "done")["exit_status"], len(world.forker.started)) == (0, 1)


def test_a_script_that_succeeded_is_never_run_again(world):
    jobid = running(world, seconds=100)
    world.forker.down = True
    kill(world, "n2")
    world.until(world.quarantined)
    world.forker.down = False
    assert (world.reach(jobid, "done")["outcome"], len(world.forker.started)) == ("completed", 1)


def test_a_job_that_crashes_its_nodes_is_stopped_and_they_come_back(world):
    jobid = world.submit(seconds=1100)
    for runs in (1, 2):
        world.until(lambda runs=runs: len(world.forker.started) == runs)
        kill(world, world.forker.started[-1].nodes[0], for_good=False)
    job = world.reach(jobid, "done")
    assert (job["outcome"], job["exit_status"], len(world.forker.started)) == ("failed", 255, 2)
    assert "it may be the cause" in job["reason"]
    world.until(lambda: len(world.idle_nodes()) == 4, within_s=200)


@pytest.mark.parametrize(
    ("choice", "status", "quarantined"), [("fail", 255, ["n2"]), ("continue", 0, [])]
)
def test_a_job_may_choose_otherwise(world, choice, status, quarantined):
    jobid = running(world, attrs={"on_node_loss": choice})
    kill(world, "n2")
    assert world.reach(jobid, "done")["exit_status"] == status
    assert (len(world.forker.started), world.quarantined()) == (1, quarantined)


def test_a_job_that_is_deleted_as_its_node_dies_stays_deleted(world):
    jobid = running(world, command="stubborn")
    kill(world, "n2")
    world.until(lambda: world.forker.signals)
    world.queue_manager.del_jobs([{"jobid": jobid}])
    assert (world.reach(jobid, "done")["outcome"], len(world.forker.started)) == ("deleted", 1)


def test_a_node_that_dies_while_the_others_still_build_is_replaced(make_world):
    world = make_world(pool="lost_after: 60")
    world.rack.faults["n1"] = "no-callback"
    jobid = world.submit(2)
    world.until(lambda: world.node("n2")["phase"] == "ready")
    world.rack.faults.clear()
    kill(world, "n2")
    assert world.reach(jobid, "done")["location"] == ["n1", "n4"]
    assert len(world.forker.started) == 1


def test_a_launch_that_dies_half_way_frees_its_nodes_and_is_tried_once_more(world):
    world.forker.lose_launches = True
    job = world.reach(world.submit(2), "done")
    assert (job["exit_status"], len(world.forker.started)) == (255, 2)
    assert "connection closed" in job["reason"]
    assert (world.quarantined(), len(world.idle_nodes())) == (["n1"], 3)


def test_a_rerun_has_the_submitted_script_too(world):
    jobid = running(world, script="aWQK")
    kill(world, "n2")
    world.reach(jobid, "done")
    assert [task.contents for task in world.forker.started] == ["aWQK", "aWQK"]
