"""The quota on node hours in a period."""

import pytest
from support.fakes import finish
from support.quota_site import ANN, HOUR

from cobaltlike.faults import Fault
from cobaltlike.model.quotas import MAX_PERIOD_S, Charge
from cobaltlike.queue_manager.quotas.charges import merged
from cobaltlike.timing.waiting import together


def test_a_running_job_counts_for_its_walltime_and_an_ended_one_for_what_it_ran(site):
    site.set_quota(node_hours=2)
    first, second = site.qsub(2, 45, seconds=900), site.qsub(2, 45)
    assert site.active() == [first] and site.used("node_hours") == 1.5
    assert "2 node hours in 30d, with 0.5 node hours left, and it needs 1.5" in site.why(second)
    site.reach(first, "done")
    assert site.active() == [second]
    assert site.used("node_hours") == pytest.approx(2)


@pytest.mark.real
def test_hours_free_one_period_after_the_run_and_survive_restarts(site):
    site.set_quota(node_hours=0.5, period="1h")
    ended = site.reach(site.qsub(1, 20), "done")["events"][-1]["time"]
    waiting = site.qsub(1, 20)
    for daemon in ("queue-manager", "scheduler"):
        site.restart(daemon)
    site.wait(5)
    hours = site.queue_manager.get_quotas(ANN)[0]["node_hours"]
    assert hours["used"] == hours["next_freed"] == pytest.approx(1 / 3, abs=1e-5)
    frees = hours["next_freed_at"]
    assert frees == pytest.approx(ended + HOUR, abs=1)
    assert site.scheduler.explain_job(waiting)["start"] == frees
    assert frees <= site.placed(waiting) <= frees + 30


def test_a_job_that_waits_for_hours_lets_smaller_ones_pass(site):
    site.set_quota(node_hours=2)
    first, _, small = site.qsub(1, 60), site.qsub(2, 60), site.qsub(1, 60)
    assert site.active() == [first, small]


def test_what_was_used_before_a_quota_was_set_counts(site):
    site.reach(site.qsub(2, 30), "done")
    site.set_quota(node_hours=1)
    assert "with 0 node hours left" in site.why(site.qsub(1, 1))


def test_a_job_that_could_never_fit_is_refused(site):
    site.set_quota(node_hours=1)
    jobid = site.qsub(2, 30, user_hold=True)
    with pytest.raises(Fault, match=r"needs 1.5 node hours, and the quota .* 1 node hour in 30d"):
        site.qsub(3, 30)
    with pytest.raises(Fault, match=r"needs 1.03 node hours"):
        site.alter(jobid, walltime=31)


@pytest.mark.parametrize("queue", ["default", "far"])
def test_an_extension_gets_only_what_is_left(site, queue):
    site.set_quota(node_hours=2)
    jobid, other = site.qsub(2, 30, queue=queue), site.qsub(1, 30)
    site.reach(jobid, "running")
    site.reach(other, "running")
    with pytest.raises(Fault, match=r"0.5 node hours left, and it needs 0.53"):
        site.extend(jobid, 46)
    with pytest.raises(Fault, match=r"0.5 node hours left"):
        site.queue_manager.set_jobs([{"jobid": jobid}], {"walltime": 46})
    assert site.extend(jobid, 45) == 45
    assert site.used("node_hours") == 2


def test_two_extensions_at_once_cannot_both_have_the_last_hours(site):
    site.set_quota(node_hours=1.5)
    jobids = [site.qsub(1, 30, queue="far") for _ in range(2)]
    site.reach(jobids[1], "running")
    site.allocator.slow_s = {"extend": 3}

    async def attempt(jobid):
        try:
            return await site.called_by(ANN, "scheduler").call("extend_job", jobid, 60)
        except Fault as fault:
            return str(fault)

    granted, refused = finish(site.clock, together(map(attempt, jobids)), 30)
    assert granted == 60 and "with 0 node hours left" in refused


def test_a_requeued_run_is_charged_and_the_next_must_fit_too(site):
    site.set_quota(node_hours=1)
    site.reach(jobid := site.qsub(1, 50), "running")
    site.wait(1200)
    site.queue_manager.requeue_jobs([{"jobid": jobid}])
    site.reach(jobid, "queued")
    assert site.used("node_hours") == pytest.approx(1 / 3, abs=0.01)
    assert site.active() == [] and "node hours left" in site.why(jobid)


def test_a_label_is_charged_nothing(site):
    site.reach(site.qsub(seconds=60, project="made-up"), "done")
    assert list(site.lives["queue-manager"].component._db.charges) == [f"user {ANN}"]


@pytest.mark.parametrize("period_s", [60, 86400, 30 * 86400, MAX_PERIOD_S])
def test_merged_charges_are_few_and_free_late_rather_than_early(period_s):
    now = 1_800_000_000
    ages = [n * period_s / 1000 for n in range(1000)] + list(range(0, 400 * 86400, 40_000))
    charges = [Charge(now - age, 1) for age in ages]
    few = merged(charges, period_s, now)
    assert len(few) < 120

    def since(some, time):
        return sum(charge.hours for charge in some if charge.time > time)

    for time in (now - period_s * part / 7 for part in range(8)):
        assert since(charges, time) <= since(few, time) <= since(charges, time - period_s / 60)
