import random

import pytest
from support.fakes import one_timer
from support.world import DAEMONS

from cobaltlike.faults import Fault


def states(job):
    return list(dict.fromkeys(event["state"] for event in job["events"]))


def test_a_jobs_way_is_on_record(world):
    jobid = world.submit(nodes=2, status=3)
    job = world.reach(jobid, "done")
    assert (job["exit_status"], job["outcome"], job["location"]) == (3, "failed", ["n1", "n2"])
    assert states(job) == ["queued", "starting", "running", "exiting", "done"]
    times = [event["time"] for event in job["events"]]
    assert times == sorted(times)
    assert all(event["reason"] for event in job["events"])
    assert world.queue_manager.get_jobs([{}]) == world.system.get_process_groups([{}]) == []


def test_nothing_on_a_jobs_way_waits_for_a_timer(make_world):
    world = make_world(rebuild="never", nodes=1)
    world.reach(world.submit(), "done")
    jobids = [world.submit(seconds=0) for _ in range(5)]
    assert [world.job(jobid)["outcome"] for jobid in jobids] == ["completed"] * 5


def test_holds(world):
    jobid, alice = world.submit(user_hold=True), world.called_by("alice")
    world.queue_manager.set_jobs([{"jobid": jobid}], {"admin_hold": True})
    assert world.job(jobid)["state"] == "user_hold"
    alice.set_jobs([{"jobid": jobid}], {"user_hold": False})
    with pytest.raises(Fault, match="only admins"):
        alice.set_jobs([{"jobid": jobid}], {"admin_hold": False})
    assert world.job(jobid)["state"] == "admin_hold"
    world.queue_manager.set_jobs([{"jobid": jobid}], {"admin_hold": False})
    spec = {"jobid": jobid, "user_hold": "*", "is_active": "*"}
    assert alice.set_jobs([spec], {"user_hold": True}) == [
        spec | {"user_hold": False, "is_active": True}
    ]


def test_a_job_waits_for_all_its_parents_and_a_hold_does_not_hide_their_end(world):
    first, second = world.submit(seconds=10), world.submit(seconds=200)
    child = world.submit(all_dependencies=f"{first}:{second}", user_hold=True)
    world.reach(first, "done")
    world.queue_manager.set_jobs([{"jobid": child}], {"user_hold": False})
    (job,) = world.queue_manager.get_jobs([{"jobid": child, "state": "*", "dependencies": "*"}])
    assert (job["state"], job["dependencies"]) == ("dep_hold", f"{first}*, {second}")
    assert world.reach(child, "done")["outcome"] == "completed"
    assert world.job(world.submit(all_dependencies=[first]))["state"] == "starting"


def test_a_failed_deleted_or_unknown_parent_keeps_its_child_until_released(world):
    failed, deleted = world.submit(status=1), world.submit(user_hold=True)
    children = [world.submit(all_dependencies=[parent]) for parent in (failed, deleted, 5)]
    world.queue_manager.del_jobs([{"jobid": deleted}])
    world.reach(failed, "done")
    assert [world.job(child)["state"] for child in children] == ["dep_fail"] * 3
    assert world.job(children[2])["reason"] == "depends on job 5, which does not exist"
    world.called_by("alice").set_jobs([{"jobid": children[0]}], {"all_dependencies": []})
    assert world.job(children[0])["state"] == "starting"


def test_dependencies_cannot_form_a_circle(world):
    first = world.submit(user_hold=True)
    second = world.submit(all_dependencies=[first])
    with pytest.raises(Fault, match="would depend on itself"):
        world.queue_manager.set_jobs([{"jobid": first}], {"all_dependencies": [second]})


@pytest.mark.parametrize(("state", "status", "runs"), [("starting", 143, 0), ("running", 143, 1)])
def test_deleting_a_job_that_has_nodes_gives_them_back(world, state, status, runs):
    world.reach(jobid := world.submit(nodes=4, seconds=500), state)
    world.called_by("alice").del_jobs([{"jobid": jobid}])
    job = world.reach(jobid, "done", within_s=0)
    assert (job["outcome"], job["exit_status"]) == ("deleted", status)
    assert job["reason"].startswith("deleted by alice")
    assert (len(world.forker.started), len(world.idle_nodes())) == (runs, 4)


def test_force_cuts_the_grace_short(world):
    world.reach(jobid := world.submit(seconds=500, command="stubborn"), "running")
    world.queue_manager.del_jobs([{"jobid": jobid}])
    assert world.job(jobid)["state"] == "killing"
    world.queue_manager.del_jobs([{"jobid": jobid}], True)
    assert world.job(jobid)["exit_status"] == 137


def test_a_job_over_its_walltime_times_out(world):
    job = world.reach(world.submit(seconds=9999), "done")
    assert (job["outcome"], job["exit_status"]) == ("timeout", 143)
    assert states(job)[-3:] == ["killing", "exiting", "done"]


def test_run_jobs_checks_what_it_is_told_and_can_be_repeated(world):
    world.scheduler.disable()
    jobid, other, held = world.submit(nodes=2), world.submit(), world.submit(user_hold=True)
    run = world.queue_manager.run_jobs
    for _ in range(2):
        assert run([{"jobid": jobid}], ["n3", "n4"], None, None, 20) == [{"jobid": jobid}]
    for spec, nodes, code in [
        ({"jobid": held}, ["n1"], 1008),
        ({"jobid": jobid}, ["n1", "n2"], 1008),
        ({"jobid": other}, ["n1", "n2"], 1008),
        ({"jobid": other}, ["n3"], 1016),
        ({"jobid": other}, ["nope"], 1016),
        ({}, ["n1"], 1008),
    ]:
        with pytest.raises(Fault) as caught:
            run([spec], nodes)
        assert caught.value.code == code
    assert world.idle_nodes() == ["n1", "n2"]


@pytest.mark.parametrize(
    "method",
    [
        "allocate_nodes",
        "start_jobs",
        "start_run",
        "reap_run",
    ],
)
def test_a_lost_reply_runs_nothing_twice(world, method):
    world.lose_reply_to = method
    assert world.reach(world.submit(nodes=2), "done", within_s=200)["exit_status"] == 0
    assert (world.lose_reply_to, len(world.forker.started), len(world.idle_nodes())) == (None, 1, 4)


def test_a_job_deleted_before_we_learn_of_its_group_leaks_nothing(world):
    world.lose_reply_to = "start_run"
    jobid = world.submit()
    world.queue_manager.del_jobs([{"jobid": jobid}])
    assert world.reach(jobid, "done", within_s=1)["outcome"] == "deleted"
    assert (world.forker.started, len(world.idle_nodes())) == ([], 4)


def test_the_exit_status_survives_an_admin_who_reaps_the_group_first(world):
    world.reach(jobid := world.submit(status=9), "running")
    world.kill("queue-manager")
    world.wait(100)
    assert world.system.wait_process_groups([{"state": "terminated"}])
    world.start("queue-manager")
    assert (world.job(jobid)["exit_status"], len(world.forker.started)) == (9, 1)


def test_a_system_daemon_that_has_lost_its_books_does_not_run_a_job_again(world):
    world.reach(jobid := world.submit(), "running")
    world.kill("system")
    for path in world.folder.glob("system.db*"):
        path.unlink()
    world.start("system")
    assert "lost its record" in world.reach(jobid, "done")["reason"]
    assert len(world.forker.started) == 1


@pytest.mark.first_case
@pytest.mark.parametrize("seed", range(6))
def test_daemons_may_die_between_any_two_steps(make_world, seed):
    world, dice = make_world(rebuild="image-change"), random.Random(seed)
    specs = [
        world.spec(
            dice.randint(1, 4),
            dice.randint(0, 9),
            status,
            kernel=dice.choice(["default", "experimental"]),
        )
        for status in range(8)
    ]
    jobids = [job["jobid"] for job in world.queue_manager.add_jobs(specs)]
    kills = 0
    while world.lives["queue-manager"].component._db.jobs:
        if one_timer(world.clock) and dice.random() < 0.05:
            world.kill(name := dice.choice(DAEMONS))
            world.start(name, settle=False)
            kills += 1
    assert kills > 5
    assert [world.job(jobid)["exit_status"] for jobid in jobids] == list(range(8))
    assert sorted(int(task.env["COBALT_JOBID"]) for task in world.forker.started) == jobids
    world.until(lambda: not world.rack.on and len(world.idle_nodes()) == 4)
