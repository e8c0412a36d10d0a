"""A pre-emptable job counts apart in fair share only where others could have had its nodes."""

import pytest
from support.quota_site import ANN, HOUR


@pytest.mark.parametrize(("queue", "share"), [("default", 0), ("far", 1), ("R.demo", 1)])
@pytest.mark.parametrize("is_requeued", [False, True])
def test_a_lease_or_a_users_reservation_counts_as_usual(site, queue, share, is_requeued):
    site.reserve("demo", 2, 0, HOUR)
    jobid = site.qsub(2, seconds=100, queue=queue, preemptable=True)
    site.reach(jobid, "running")
    if is_requeued:
        site.wait(50)
        site.queue_manager.requeue_jobs([{"jobid": jobid}], None, False, None, True)
    site.reach(jobid, "admin_hold" if is_requeued else "done")
    assert site.queue_manager.get_quotas(ANN)[0]["fair_share"]["used"] == share
