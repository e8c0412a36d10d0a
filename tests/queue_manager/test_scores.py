"""The score that qstat shows, and the order that projects' shares give."""

import pytest


def shown(world):
    (block,) = world.called_by("bob").get_job_columns([{"jobid": "*", "score": "*"}])
    return dict(zip(block["jobid"], block["score"], strict=True))


def start_order(world, jobids):
    return sorted(jobids, key=lambda jobid: float(world.reach(jobid, "done")["starttime"]))


def test_jobs_start_in_the_order_of_the_scores_that_qstat_shows(world):
    world.reach(world.submit(4, 100), "done")
    formula = {"priority": 5, "policy": "wall_time / 60 - 100 * user_share"}
    world.queue_manager.set_queues([{"name": "default"}], formula)
    world.scheduler.disable()
    asked = [("alice", 50), ("bob", 30), ("bob", 40), ("carol", 20)]
    jobids = [world.submit(4, 1, by=user, walltime=minutes) for user, minutes in asked]
    world.queue_manager.adjust_job_scores([{"jobid": jobids[-1]}], 50)
    scores = shown(world)
    assert list(scores.values()) == [-45, 35, 45, 75]
    cobalts = world.queue_manager.get_jobs([{"score": "*", "timeremaining": "*"}])
    assert [job["score"] for job in cobalts] == list(scores.values())
    assert [job["score"] for job in world.queue_manager.get_jobs([{"score": "*"}])] == [0, 0, 0, 50]
    world.scheduler.enable()
    assert start_order(world, jobids) == sorted(jobids, key=scores.get, reverse=True)


def test_a_score_grows_only_while_the_job_waits(world):
    world.queue_manager.set_queues([{"name": "default"}], {"policy": "queued_time"})
    running, waiting = world.submit(4, 1000), world.submit(4)
    world.wait(300)
    assert shown(world) == pytest.approx({running: 0, waiting: 300}, abs=1)


@pytest.mark.parametrize("policy", ["default", "-project_share"])
def test_a_made_up_project_does_not_jump_the_queue(world, policy):
    world.queue_manager.set_queues([{"name": "default"}], {"policy": policy})
    for user, nodes in (("alice", 4), ("bob", 3)):
        world.reach(world.submit(nodes, 100, by=user), "done")
    world.scheduler.disable()
    heavy, light = world.submit(2, project="made-up"), world.submit(2, by="bob")
    world.submit(2, 1000, by="carol")
    world.scheduler.enable()
    assert start_order(world, [heavy, light]) == [light, heavy]


@pytest.mark.parametrize(("share", "first"), [(1, "bob"), (3, "alice")])
def test_a_larger_share_outweighs_more_usage(world, share, first):
    world.queue_manager.add_project("big", {"members": ["alice"], "share": share})
    world.queue_manager.add_project("small", {"members": ["bob"]})
    for user, nodes in (("alice", 4), ("bob", 2)):
        world.reach(world.submit(nodes, 100, by=user), "done")
    world.scheduler.disable()
    users = {world.submit(3, by=user): user for user in ("alice", "bob")}
    world.scheduler.enable()
    assert users[start_order(world, users)[0]] == first
