"""Users' reservations count against the quotas, and the jobs inside them do not count again."""

import pytest
from support.quota_site import ANN, BOB, HOUR

from cobaltlike.faults import Fault


def test_a_reservation_must_fit_beside_jobs_and_other_reservations(site):
    site.set_quota(max_nodes=3)
    site.reach(site.qsub(2, 60), "running")
    with pytest.raises(Fault, match="is 3 nodes at once, with 2 taken, and it needs 2 nodes"):
        site.reserve("soon", 2, 600, HOUR)
    site.reserve("later", 2, 2 * HOUR, HOUR)
    with pytest.raises(Fault, match="reservation later has 2 from"):
        site.reserve("more", 2, 2.5 * HOUR, HOUR)
    with pytest.raises(Fault, match="3 nodes at once"):
        site.change_reservation("later", nodecount=4)
    site.change_reservation("later", nodecount=3)


def test_a_job_that_would_run_into_its_owners_reservation_waits(site):
    site.set_quota(max_nodes=3)
    site.reserve("demo", 2, 1500, 300)
    long, short = site.qsub(2, 90), site.qsub(2, 5)
    assert site.active() == [short]
    site.reach(short, "running")
    with pytest.raises(Fault, match="reservation demo has 2"):
        site.extend(short, 90)
    assert site.extend(short, 6) == 6
    site.reach(short, "done")
    answer = site.scheduler.explain_job(long)
    assert "reservation demo has 2 from" in answer["reason"]
    assert answer["start"] == site.placed(long)


def test_another_scheduler_must_respect_it_even_while_ours_is_down(site):
    site.set_quota(max_nodes=3)
    site.reserve("demo", 2, 600, HOUR)
    site.kill("scheduler")
    site.restart("queue-manager")
    with pytest.raises(Fault, match="reservation demo has 2"):
        site.queue_manager.run_jobs([{"jobid": site.qsub(2)}], ["n4", "n5"])


@pytest.mark.parametrize(("released_after_s", "hours"), [(None, 2), (900, 0.5)])
def test_a_job_inside_is_not_counted_twice(site, released_after_s, hours):
    site.set_quota(max_nodes=2, node_hours=2)
    site.reserve("demo", 2, 0, HOUR)
    jobid = site.qsub(2, 20, seconds=300, queue="R.demo")
    assert site.active() == [jobid]
    assert (site.used("nodes"), site.used("node_hours")) == (2, 2)
    site.wait(released_after_s or HOUR + 60)
    site.release("demo")
    assert site.used("nodes") == 0
    assert site.used("node_hours") == pytest.approx(hours, abs=0.002)


def test_a_job_that_outlives_its_reservation_counts_again_from_then_on(site):
    site.set_quota(max_nodes=2)
    site.reserve("demo", 2, 0, HOUR)
    began = site.now
    jobid = site.qsub(1, 30, queue="R.demo")
    site.wait(900)
    site.scheduler.release_reservations([{"name": "demo"}])
    held_s = site.now - began
    assert site.used("nodes") == 1
    ended = site.reach(jobid, "done")["events"][-1]["time"]
    hours = (held_s + ended - began) / HOUR
    assert site.used("node_hours") == pytest.approx(hours, abs=0.002)


def test_hours_are_held_from_the_booking_and_come_back_if_it_is_cancelled(site):
    site.set_quota(node_hours=4)
    site.reserve("demo", 2, 24 * HOUR, 2 * HOUR)
    jobid = site.qsub(1)
    assert site.active() == [] and "with 0 node hours left" in site.why(jobid)
    with pytest.raises(Fault, match="with 0 node hours left"):
        site.reserve("more", 1, HOUR, HOUR)
    site.release("demo")
    assert site.active() == [jobid] and site.used("node_hours") == 0.5


def test_nodes_that_are_given_back_stay_charged_for_their_time(site):
    site.set_quota(node_hours=4)
    site.reserve("demo", 4, 0, HOUR)
    site.wait(HOUR / 2)
    site.set_quota(node_hours=1)  # To give some back is allowed even now.
    site.change_reservation("demo", nodecount=1)
    assert site.used("node_hours") == pytest.approx(2.5, abs=0.002)


def test_a_colleagues_job_inside_counts_for_them_but_not_again_for_the_project(site):
    site.add_project("optics", ANN, BOB, max_nodes=2)
    site.set_quota(BOB, max_nodes=1)
    site.reserve("class", 2, 0, HOUR, project="optics")
    first, _ = (site.qsub(1, 10, by=BOB, queue="R.class") for _ in range(2))
    assert site.active() == [first]
    assert [site.used("nodes", name) for name in (ANN, BOB, "optics")] == [2, 1, 2]


def test_an_admins_reservation_counts_against_nobody(site):
    site.set_quota(max_nodes=1)
    spec = {"name": "gift", "nodecount": 4, "start": site.now, "duration": HOUR, "users": ANN}
    site.scheduler.add_reservations([spec])
    assert site.used("nodes") == 0
    first, _ = (site.qsub(1, 10, queue="R.gift") for _ in range(2))
    assert site.active() == [first]


def test_a_job_of_a_later_reservation_holds_no_job_back_today(site):
    site.set_quota(max_nodes=2)
    spec = {"name": "gift", "nodecount": 2, "start": site.now + 9 * HOUR, "duration": HOUR}
    site.scheduler.add_reservations([spec])
    first = site.qsub(1)
    site.qsub(2, queue="R.gift")
    second = site.qsub(1)
    assert site.active() == [first, second]


def test_a_reservation_counts_as_a_job_in_its_queue(site):
    site.queue_manager.set_queues([{"name": "default"}], {"maxusernodes": 3})
    site.reserve("demo", 2, 1200, HOUR)
    long, elsewhere = site.qsub(2, 60), site.qsub(2, 60, queue="other")
    assert site.active() == [elsewhere]
    assert "(maxusernodes), with reservation demo counted" in site.why(long)
    site.reach(short := site.qsub(2, 5), "running")
    with pytest.raises(Fault, match=r"\(maxusernodes\), with reservations counted"):
        site.extend(short, 60)
    assert site.extend(short, 6) == 6


@pytest.mark.parametrize("limit", ["quota", "maxusernodes"])
def test_no_filler_is_ended_for_a_start_that_the_owners_reservation_rules_out(site, limit):
    if limit == "quota":
        site.set_quota(max_nodes=4)
    else:
        site.queue_manager.set_queues([{"name": "default"}], {"maxusernodes": 4})
    site.reserve("demo", 1, 2400, 300)
    site.reach(first := site.qsub(5, 15, by=BOB, queue="other"), "running")
    site.reach(filler := site.qsub(2, 15, by=BOB, queue="other", preemptable=True), "running")
    site.extend(filler, 60, by=BOB)
    jobid = site.qsub(4, 25)
    answer = site.scheduler.explain_job(jobid)
    assert limit in answer["reason"] and "reservation demo" in answer["reason"]
    site.reach(first, "done")
    assert "pre-empted" not in site.timeline(filler)
    assert answer["start"] == (site.placed(jobid) if limit == "quota" else None)
