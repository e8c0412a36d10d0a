import pytest

from cobaltlike.faults import Fault


@pytest.fixture
def jobid(world):
    jobid = world.submit(mode="interactive", command=None, keepalive=100)
    while renew(world, jobid)[0]["state"] != "running":
        world.wait(10)
    return jobid


def renew(world, jobid, by="alice"):
    return world.called_by(by).renew_jobs([{"jobid": jobid, "state": "*"}])


def test_a_job_lives_while_it_is_renewed_and_no_longer(world, jobid):
    cursor = world.queue_manager.get_changes()["cursor"]
    for _ in range(5):
        world.wait(99)
        assert renew(world, jobid) == [{"jobid": jobid, "state": "running"}]
    assert world.queue_manager.get_changes(cursor)["changes"] == []
    job = world.reach(jobid, "done", within_s=103)
    assert job["outcome"] == "deleted"
    assert "keepalive was not renewed for 1m40s" in job["reason"]
    assert renew(world, jobid) == []
    world.until(lambda: len(world.idle_nodes()) == 4)


def test_time_while_the_daemon_is_down_does_not_count(world, jobid):
    world.wait(50)
    world.restart("queue-manager", after_s=300)
    world.wait(49)
    assert world.job(jobid)["state"] == "running"
    world.reach(jobid, "done", within_s=55)


def test_time_while_the_daemon_is_frozen_does_not_count(world, jobid):
    world.clock.advance(300)
    world.wait(90)
    assert world.job(jobid)["state"] == "running"


def test_a_waiting_job_lapses_too_and_others_are_left_alone(world):
    kept, plain = world.submit(user_hold=True, keepalive="30s"), world.submit(user_hold=True)
    with pytest.raises(Fault, match="belongs to alice"):
        renew(world, kept, by="bob")
    assert world.reach(kept, "done", within_s=33)["outcome"] == "deleted"
    assert renew(world, plain)[0]["state"] == "user_hold"


def test_an_interactive_job_that_is_kept_alive_ends_with_its_walltime(world):
    jobid = world.submit(mode="interactive", command=None, keepalive=5000)
    assert world.reach(jobid, "done")["outcome"] == "timeout"


def test_a_keepalive_is_at_least_a_second(world):
    with pytest.raises(Fault, match="keepalive: 0 is less than a second"):
        world.submit(keepalive=0)


def test_an_interactive_job_that_loses_a_node_is_not_run_again(world):
    jobid = world.submit(mode="interactive", command=None)
    world.forker.lose_launches = True
    assert "an interactive job is not run again" in world.reach(jobid, "done")["reason"]
