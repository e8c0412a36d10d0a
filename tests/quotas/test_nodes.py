"""The quota on nodes at once."""

import pytest
from support.quota_site import ANN, BOB, CAT

from cobaltlike.faults import Fault


def test_it_holds_over_all_queues_and_leases(site):
    site.set_quota(max_nodes=3)
    first, second = site.qsub(2), site.qsub(1, queue="far")
    waiting = [site.qsub(1, queue=queue) for queue in ("default", "other", "far")]
    others = site.qsub(4, by=BOB)
    assert site.active() == [first, second, others]
    for jobid in waiting:
        assert f"the quota of user {ANN} is 3 nodes at once, with 3 taken" in site.why(jobid)
    assert site.used("nodes") == 3


def test_the_default_is_for_each_user_and_yields_to_their_own(site):
    site.set_quota("*", max_nodes=1)
    site.set_quota(BOB, max_nodes=2)
    site.set_quota(CAT, max_nodes=None)
    for user in (ANN, "alice", BOB, CAT):
        site.qsub(by=user, array="1-3")
    assert site.active() == [1000, 1003, 1006, 1007, 1009, 1010, 1011]


def test_a_projects_is_shared_by_its_members(site):
    site.add_project("optics", ANN, BOB, max_nodes=3)
    site.add_project("robots", BOB)
    first, second = site.qsub(2), site.qsub(2, by=BOB, project="optics")
    assert site.active() == [first]
    assert "the quota of project optics is 3 nodes at once" in site.why(second)
    site.alter(second, by=BOB, project="robots")
    assert site.active() == [first, second]


def test_a_job_that_could_never_fit_is_refused_however_it_comes_about(site):
    site.add_project("optics", ANN)
    site.add_project("robots", ANN, max_nodes=1)
    site.set_quota(max_nodes=3)
    jobid = site.qsub(3, project="optics", user_hold=True)
    with pytest.raises(Fault, match=f"needs 4 nodes, and the quota of user {ANN} is 3 nodes"):
        site.qsub(4, project="optics")
    with pytest.raises(Fault, match="needs 4 nodes"):
        site.alter(jobid, nodes=4)
    with pytest.raises(Fault, match="the quota of project robots is 1 node at once"):
        site.alter(jobid, project="robots")


def test_a_lowered_quota_ends_nothing_and_a_raised_one_starts_jobs(site):
    running = site.qsub(3)
    site.scheduler.disable()
    large, small = site.qsub(3), site.qsub(1)
    site.set_quota(max_nodes=2)
    site.scheduler.enable()
    assert site.active() == [running]
    assert f"cannot start: the quota of user {ANN} is 2 nodes" in site.why(large)
    site.set_quota(max_nodes=4)
    site.called_by(ANN).del_jobs([{"jobid": large}])
    assert site.active() == [running, small]


def test_small_jobs_do_not_starve_a_large_one(site):
    site.set_quota(max_nodes=3)
    site.qsub(1, seconds=300)
    large = site.qsub(3)
    for _ in range(6):
        site.wait(150)
        site.qsub(1, seconds=300)
    assert site.job(large)["state"] in ("starting", "running")


def test_estimates_line_the_jobs_up_and_come_true(site):
    site.set_quota(max_nodes=2)
    site.reach(site.qsub(2), "running")
    second, third = site.qsub(2), site.qsub(2)
    starts = site.scheduler.get_estimates()
    trial = site.called_by(ANN, "scheduler").test_job(site.spec(2, walltime=30))
    assert "the quota of user" in trial["reason"] and "it should start at about" in trial["reason"]
    assert site.now + 1700 < starts[str(second)] < starts[str(third)] - 1800 < trial["start"] - 3600
    assert site.scheduler.explain_job(third)["start"] == starts[str(third)]
    assert starts[str(second)] - 120 < site.placed(second) <= starts[str(second)] + 5


def test_a_job_that_must_run_now_is_declined(site):
    site.set_quota(max_nodes=1)
    site.qsub()
    job = site.reach(site.qsub(immediate=True), "done", 5)
    assert job["outcome"] == "declined" and "the quota of user" in str(job["events"])


def test_another_scheduler_is_held_to_it_and_gets_no_nodes(site):
    site.scheduler.disable()
    site.set_quota(max_nodes=3)
    first, second = site.qsub(2), site.qsub(2, queue="other")
    site.queue_manager.run_jobs([{"jobid": first}], ["n1", "n2"])
    with pytest.raises(Fault, match=r"cannot start: the quota .* 2 taken.* it has room at"):
        site.queue_manager.run_jobs([{"jobid": second}], ["n3", "n4"])
    assert site.active() == [first] and len(site.idle_nodes()) == 6


def test_a_spare_takes_the_place_of_a_lost_node(site):
    site.set_quota(max_nodes=2)
    site.rack.faults["n1"] = "dead"
    first, second = site.qsub(2), site.qsub(1)
    assert "n1" in site.job(first)["location"]
    assert "n1" not in site.reach(first, "running")["location"]
    assert site.active() == [first] and site.used("nodes") == 2
    assert "with 2 taken" in site.why(second)


@pytest.mark.real
def test_preemptable_jobs_count_apart(site):
    site.set_quota(max_nodes=1, node_hours=1, max_preemptable_nodes=4)
    filler, more = site.qsub(4, 60, preemptable=True), site.qsub(1, preemptable=True)
    ordinary = site.qsub(1)
    assert site.active() == [filler, ordinary]
    assert "is 4 nodes for pre-emptable jobs" in site.why(more)
    assert (site.used("nodes"), site.used("preemptable_nodes")) == (1, 4)
    site.reach(filler, "done")
    assert (site.used("node_hours"), site.used("preemptable_node_hours") >= 4) == (0.5, True)


def test_a_job_cannot_slip_in_as_preemptable(site):
    site.set_quota(max_nodes=1)
    jobid = site.qsub(2, preemptable=True, user_hold=True)
    with pytest.raises(Fault, match="needs 2 nodes"):
        site.alter(jobid, preemptable=False)
    with pytest.raises(Fault):  # Nothing would end a lease.
        site.alter(jobid, queue="far")


def test_preemptable_jobs_do_not_use_up_a_queues_limits(site):
    site.queue_manager.set_queues([{"name": "default"}], {"maxrunning": 1})
    jobids = [site.qsub(preemptable=flag) for flag in (True, True, False, False)]
    assert site.active() == [jobids[0], jobids[2]]


def test_preemptable_jobs_on_leases_use_up_a_queues_limits(site):
    site.queue_manager.set_queues([{"name": "far"}], {"maxrunning": 1})
    for flags in ((False, True), (True, False)):
        first, second = (site.qsub(queue="far", seconds=100, preemptable=flag) for flag in flags)
        assert site.active() == [first] and "(maxrunning)" in site.why(second)
        (shown,) = site.queue_manager.get_jobs([{"jobid": second, "state": "*"}])
        assert shown["state"] == "maxrun_hold"
        site.reach(second, "done")


def test_a_job_whose_queue_is_closed_keeps_no_place_in_line(site):
    site.add_project("optics", ANN, BOB, max_nodes=4)
    site.queue_manager.set_queues([{"name": "other"}], {"cron": "* 3 1 6 *"})
    site.reach(running := site.qsub(1, 600), "running")
    site.qsub(4, 10, queue="other")
    site.wait(600)
    small = site.qsub(1, 10, by=BOB)
    assert site.active() == [running, small]
