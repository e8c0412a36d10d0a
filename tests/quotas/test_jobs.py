"""The quota on jobs in the queue."""

import pytest
from support.quota_site import ANN, BOB

from cobaltlike.faults import Fault, FaultCause


def test_jobs_of_every_queue_and_state_count(site):
    site.set_quota(max_jobs=3)
    running = site.qsub(seconds=60)
    site.qsub(queue="other", user_hold=True)
    site.qsub(queue="far")
    with pytest.raises(Fault, match="is 3 jobs in the queue, and this would make 4") as refusal:
        site.qsub()
    assert refusal.value.cause == FaultCause.QUEUE_FULL  # So a sweep waits, and tries again.
    assert site.qsub(by=BOB) and site.qsub(preemptable=True)
    site.reach(running, "done")
    assert site.qsub()


def test_an_array_or_a_batch_is_taken_whole_or_not_at_all(site):
    site.set_quota(max_jobs=3)
    with pytest.raises(Fault, match="would make 4") as refusal:
        site.qsub(array="1-4")
    assert not refusal.value.cause  # To wait would not help.
    with pytest.raises(Fault, match="would make 4"):
        site.called_by(ANN).add_jobs([site.spec(array="1-2"), site.spec(), site.spec()])
    assert site.used("jobs") == 0
    site.qsub(array="1-3")
    assert site.used("jobs") == 3


def test_a_job_that_is_counted_may_be_changed_even_over_the_quota(site):
    jobid = site.qsub(array="1-3", user_hold=True)
    site.set_quota(max_jobs=1)
    assert site.alter(jobid, queue="other", nodes=2)


def test_a_job_cannot_move_into_a_full_project_or_out_of_the_preemptable_ones(site):
    site.add_project("optics", ANN, max_jobs=1)
    site.add_project("robots", ANN)
    site.qsub(project="optics")
    for fields, change in [
        ({"project": "robots"}, {"project": "optics"}),
        ({"project": "optics", "preemptable": True}, {"preemptable": False}),
    ]:
        jobid = site.qsub(user_hold=True, **fields)
        with pytest.raises(Fault, match="the quota of project optics is 1 job in the queue"):
            site.alter(jobid, **change)


def test_a_resubmission_and_a_trial_count_as_new_jobs(site):
    site.reach(ended := site.qsub(seconds=5), "done")
    site.set_quota(max_jobs=0)
    with pytest.raises(Fault, match="0 jobs in the queue"):
        site.called_by(ANN).resubmit_job(ended, "key")
    with pytest.raises(Fault, match="0 jobs in the queue"):
        site.called_by(ANN, "scheduler").test_job(site.spec())
