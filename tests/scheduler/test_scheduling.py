import pytest

from cobaltlike.faults import Fault


def started(world):
    return [
        job["jobid"] for job in world.queue_manager.get_jobs([{"jobid": "*", "is_active": True}])
    ]


def test_a_short_job_is_backfilled_and_a_long_one_is_not(world):
    running = world.submit(nodes=2, seconds=3000, walltime=60)
    wide, long = world.submit(nodes=4), world.submit(walltime=120)
    short = world.submit(walltime=20)
    assert started(world) == [running, short]
    world.reach(running, "done")
    assert (started(world), world.job(long)["state"]) == ([wide], "queued")


def test_the_highest_score_goes_first_and_a_queues_priority_counts(world):
    world.scheduler.disable()
    world.queue_manager.add_queues([{"name": "urgent", "state": "running", "priority": "5"}])
    world.system.set_queue_assignments("default:urgent", ["n1", "n2", "n3", "n4"])
    plain, urgent, boosted = world.submit(4), world.submit(4, queue="urgent"), world.submit(4)
    world.queue_manager.set_jobs([{"jobid": boosted}], {"score": 9})
    world.scheduler.enable()
    world.reach(plain, "done")
    assert [int(task.env["COBALT_JOBID"]) for task in world.forker.started] == [
        boosted,
        urgent,
        plain,
    ]


def test_disabling_is_for_admins_and_outlasts_a_restart(world):
    with pytest.raises(Fault, match="permission denied"):
        world.called_by("bob", "scheduler").disable("bob")
    world.scheduler.disable()
    world.restart("scheduler")
    jobid = world.submit()
    world.wait(100)
    assert (world.scheduler.sched_status(), started(world)) == (False, [])
    world.scheduler.enable()
    assert (world.scheduler.sched_status(), started(world)) == (True, [jobid])


def test_a_stopped_queue_keeps_its_jobs_and_a_draining_one_runs_them(world):
    world.queue_manager.set_queues([{}], {"state": "stopped"})
    jobid = world.submit()
    assert started(world) == []
    world.queue_manager.set_queues([{}], {"state": "draining"})
    assert started(world) == [jobid]


def test_maxrunning_counts_for_each_user(world):
    world.queue_manager.set_queues([{}], {"maxrunning": 1})
    first, _, other = world.submit(), world.submit(), world.submit(by="bob")
    assert started(world) == [first, other]


def test_a_job_that_lacks_nodes_blocks_nobody_and_starts_when_they_return(world):
    wide = world.submit(4, user_hold=True)
    world.system.nodes_down(["n4"])
    world.queue_manager.set_jobs([{}], {"user_hold": False})
    world.reach(world.submit(walltime=600), "done")
    world.system.nodes_up(["n4"])
    assert started(world) == [wide]


def test_a_warm_node_with_the_image_is_preferred(make_world):
    world = make_world(rebuild="image-change")
    world.submit()
    where = world.reach(world.submit(kernel="experimental"), "done")["location"]
    assert world.job(world.submit(kernel="experimental"))["location"] == where == ["n2"]


def test_a_hold_left_by_a_dead_scheduler_is_taken_up(world):
    world.kill("scheduler")
    jobid = world.submit(2)
    world.system.find_job_location(
        [{"jobid": str(jobid), "nodes": 2, "required": ["n2", "n4"]}], []
    )
    world.start("scheduler")
    assert world.job(jobid)["location"] == ["n2", "n4"]


@pytest.mark.parametrize(
    "order", [("scheduler", "queue-manager", "system"), ("system", "scheduler", "queue-manager")]
)
def test_daemons_start_in_any_order(world, order):
    world.kill("scheduler")
    jobid = world.submit()
    world.close()
    for name in order:
        world.start(name)
        world.wait(100)
    assert world.reach(jobid, "done")["exit_status"] == 0


def test_a_job_may_name_its_nodes_with_the_location_attribute(world):
    jobid = world.submit(2, attrs={"location": "n[3-4]"})
    assert world.reach(jobid, "running")["location"] == ["n3", "n4"]
    for names, words in {"n1": "Not enough", "n[1-9]": r"no node n\[5-9]", "n[": "range"}.items():
        with pytest.raises(Fault, match=words):
            world.submit(2, attrs={"location": names})
