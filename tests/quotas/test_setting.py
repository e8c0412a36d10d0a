"""Setting quotas, and reading them back."""

import pytest
from support.quota_site import ANN, BOB

from cobaltlike.faults import Fault


def test_each_limit_follows_the_default_until_it_is_set(site):
    site.set_quota("*", max_nodes=4, max_jobs=10, node_hours=100, period="7d")
    site.set_quota(max_nodes=8, max_jobs="none")
    site.set_quota("*", node_hours=50)
    site.restart("queue-manager")
    own = site.set_quota()
    keys = "max_nodes", "max_jobs", "node_hours", "period"
    assert [own[key] for key in keys] == [8, None, 50, 7 * 86400]
    assert site.set_quota(max_nodes="default")["max_nodes"] == 4


@pytest.mark.parametrize(
    ("users", "updates", "message"),
    [
        ([ANN], {"max_nodes": -1}, "max_nodes: -1 is less than 0"),
        ([ANN], {"max_jobs": 1.5}, "max_jobs: 1.5 is not a whole number"),
        ([ANN], {"node_hours": "lots"}, "node_hours: 'lots' is not a number"),
        ([ANN], {"period": 0}, "period: 0 is not from a second"),
        ([ANN], {"max_node": 1}, "a quota has no 'max_node'.*max_nodes"),
        ([ANN, "no-such-user"], {"max_nodes": 1}, "there is no user 'no-such-user'"),
        ([ANN, "a b"], {"max_nodes": 1}, "'a b' is not a user name"),
    ],
)
def test_bad_input_changes_nothing(site, users, updates, message):
    with pytest.raises(Fault, match=message):
        site.queue_manager.set_quotas(users, {"max_preemptable_nodes": 1} | updates)
    assert site.queue_manager.get_quotas("*") == []


@pytest.mark.limit("A quota's period", "model.quotas.MAX_PERIOD_S")
def test_the_longest_period(site):
    assert site.set_quota(period="366d")["period"] == 366 * 86400
    with pytest.raises(Fault, match="limit of 366 days"):
        site.set_quota(period="366d1s")


def test_a_user_sees_their_own_and_their_projects(site):
    site.add_project("optics", ANN, BOB, node_hours=10, share=3)
    site.add_project("robots", BOB)
    site.set_quota(max_nodes=3)
    site.reach(site.qsub(1, seconds=900), "done")
    site.qsub(2, 60)
    site.qsub(1, 60, by=BOB, project="optics")
    site.wait(1)
    own, project = site.called_by(ANN).get_quotas()
    assert own["nodes"] == {"used": 2, "limit": 3, "left": 1}
    assert own["jobs"] == {"used": 1, "limit": None, "left": None}
    hours = project["node_hours"]
    assert (project["name"], hours["held"], hours["left"]) == ("optics", 3, 6.75)
    assert (project["fair_share"]["used"], project["fair_share"]["entitled"]) == (1, 0.75)
