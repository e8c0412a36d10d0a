"""Where limits, reservations, spares and explanations meet."""

import pytest

from cobaltlike.faults import Fault

HOUR = 3600
DAY = 24 * HOUR


def reserve(world, name="r", in_s=HOUR, duration=HOUR, **fields):
    spec = {"name": name, "start": world.clock.seconds() + in_s, "duration": duration, **fields}
    where = {} if "nodecount" in fields else {"partitions": "n1:n2"}
    world.scheduler.add_reservations([where | spec])
    return spec["start"]


def setq(world, name="default", **fields):
    world.queue_manager.set_queues([{"name": name}], fields)


def why(world, jobid):
    return world.scheduler.explain_job(jobid)["reason"]


def state(world, jobid):
    return world.job(jobid)["state"]


def stream(world, big, rounds=36):
    """One-node jobs of 15 minutes, one every 10."""
    for _ in range(rounds):
        world.wait(600)
        if state(world, big) != "queued":
            return
        world.submit(1, 890, walltime=15, by="bob", attrs={"kind": "cpu"})


@pytest.mark.first_case
@pytest.mark.parametrize("policy", ["default", "easy"])
@pytest.mark.parametrize("waiting", [0, 5])
def test_jobs_waiting_for_other_nodes_do_not_use_up_all_protection(make_world, policy, waiting):
    world = make_world(nodes=0, scheduler=f"policy: {policy}")
    world.add_nodes(["c1", "c2", "c3", "c4"], kind="cpu")
    world.add_nodes(["g1"], kind="gpu")
    world.submit(1, DAY, walltime=24 * 60, attrs={"kind": "gpu"})
    for _ in range(waiting):
        world.submit(1, 50, walltime=15, attrs={"kind": "gpu"})
    world.submit(1, 890, walltime=15, by="bob", attrs={"kind": "cpu"})
    big = world.submit(4, walltime=60, by="carol", attrs={"kind": "cpu"})
    said = why(world, big)
    stream(world, big)
    assert state(world, big) != "queued", said


@pytest.mark.real
def test_a_big_job_in_a_cron_queue_is_not_starved(make_world):
    world = make_world(nodes=0)
    world.add_nodes(["c1", "c2"], kind="cpu")
    world.queue_manager.add_queues([{"name": "q", "state": "running", "cron": "0-4 * * * *"}])
    world.system.set_attributes([{"name": "*"}], {"queue": "default:q"})
    world.submit(1, 890, walltime=15, by="bob")
    big = world.submit(2, queue="q")
    said = why(world, big)
    stream(world, big, 40)
    assert state(world, big) != "queued", said


def test_a_spare_is_not_taken_from_another_users_reservation(world):
    reserve(world, in_s=0, partitions="n2:n3:n4", queue="default", users="bob")
    world.rack.faults["n1"] = "power-ignored"
    jobid = world.submit(by="alice")
    world.wait(400)
    assert not set(world.job(jobid)["location"] or ()) & {"n2", "n3", "n4"}


def test_a_spare_in_the_queues_reservation_does_not_run_into_maintenance(world):
    reserve(world, in_s=0, partitions="n2:n3:n4", queue="default")
    reserve(world, "m", in_s=HOUR, partitions="n2:n3:n4", maintenance=True)
    world.rack.faults["n1"] = "power-ignored"
    jobid = world.submit(1, 5 * HOUR, walltime=600)
    world.wait(HOUR + 60)
    assert not set(world.job(jobid)["location"] or ()) & {"n2", "n3", "n4"}


def test_a_limit_holds_when_a_reply_is_lost(world):
    setq(world, maxrunning=1)
    world.scheduler.disable()
    jobs = [world.submit(), world.submit()]
    world.lose_reply_to = "find_job_location"
    world.scheduler.enable()
    world.wait(10)
    assert sorted(state(world, j) for j in jobs) == ["queued", "starting"]


def test_a_job_promised_for_next_week_does_not_use_up_a_limit_today(world):
    setq(world, maxrunning=1)
    reserve(world, in_s=0, duration=7 * DAY, partitions="n4", maintenance=True)
    world.submit(4)
    small = world.submit(1, walltime=15)
    world.wait(60)
    assert state(world, small) != "queued", why(world, small)


def test_why_under_fcfs(make_world):
    world = make_world(scheduler="policy: fcfs")
    world.submit(3, 3000, walltime=60)
    world.submit(4)
    small = world.submit(1, walltime=15)
    world.wait(200)
    assert state(world, small) == "queued"
    assert "waits for job 1001, which ranks before it" in why(world, small)


def test_a_job_far_behind_a_limit_gets_no_estimate(world):
    setq(world, maxrunning=1)
    jobs = [world.submit(1, 3500, walltime=60) for _ in range(5)]
    assert why(world, jobs[-1]).endswith(f"(maxrunning), and job {jobs[1]} is next.")


def test_the_estimate_is_within_the_cron(world):
    setq(world, cron="0-4 * * * *")
    world.submit(4, 1700, walltime=30)
    jobid = world.submit(4)
    assert world.scheduler.explain_job(jobid)["start"] % HOUR < 300, why(world, jobid)


def test_why_behind_a_long_job_with_a_frequent_reservation(world):
    world.submit(4, 2 * DAY, walltime=48 * 60)
    reserve(world, duration=300, cycle=HOUR, partitions="n1")
    assert "waits for job 1000 to end" in why(world, world.submit(4, walltime=15))


def test_why_when_an_outsider_has_the_reserved_nodes(world):
    outsider = world.submit(4, DAY, walltime=24 * 60, by="bob")
    reserve(world, in_s=0)
    assert str(outsider) in why(world, world.submit(1, queue="R.r", walltime=15))


def test_why_for_a_job_larger_than_its_queue_and_than_its_reservation(world):
    world.queue_manager.add_queues([{"name": "q", "state": "running"}])
    world.system.set_attributes([{"name": "n3"}, {"name": "n4"}], {"queue": "q"})
    reserve(world, queue="q")
    assert "it needs 3 nodes, and reservation r has 2" in why(world, world.submit(3, queue="q"))


@pytest.mark.real
def test_why_for_a_job_that_fits_because_its_nodes_are_built_ahead(world):
    world.reach(world.submit(4), "done")
    reserve(world, kernel="default")
    jobid = world.submit(2, queue="R.r", walltime=59)
    said = why(world, jobid)
    world.reach(jobid, "running")
    assert "waits for reservation r to begin" in said


def test_a_reservation_whose_queue_was_given_a_node_runs_jobs(world):
    reserve(world, in_s=0)
    world.system.set_attributes([{"name": "n1"}], {"queue": "default:R.r"})
    jobid = world.submit(2, queue="R.r")
    world.wait(100)
    assert state(world, jobid) != "queued", why(world, jobid)


def test_a_job_of_a_shared_queue_may_be_extended_beyond_the_reservation(world):
    jobid = world.submit(1, DAY, walltime=120)
    world.reach(jobid, "running")
    reserve(world, in_s=0, duration=600, queue="default")
    assert world.scheduler.extend_job(jobid, 130) == 130


def test_by_count_replaces_a_node_that_lost_its_attribute(make_world):
    world = make_world(nodes=0)
    world.add_nodes(["g1", "g2", "g3", "g4"], gpu="yes")
    reserve(world, nodecount=2, attrs={"gpu": "yes"})
    world.system.set_attributes([{"name": "g1"}], {"attributes": {"gpu": "no"}})
    world.wait(60)
    assert (
        "g1"
        not in world.scheduler.get_reservations([{"name": "r", "partitions": "*"}])[0]["partitions"]
    )


def test_users_in_any_order_make_no_loop(world):
    reserve(world, users="u10:u2:Zed:ann")
    world.wait(5)
    assert world.calls.count(("queue-manager", "set_queues")) < 3


def test_a_cycle_of_years_is_refused(world):
    with pytest.raises(Fault, match="366 days at most"):
        reserve(world, cycle=3650 * DAY)
