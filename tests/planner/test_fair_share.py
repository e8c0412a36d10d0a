import pytest
from hypothesis import given
from hypothesis import strategies as st

from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.model.projects import Project
from cobaltlike.model.quotas import Holder
from cobaltlike.planner.usage_history import UsageHistory

HOUR = 3600


def job(user, project=None, preemptable=False):
    shape = 1, 100 * HOUR, 0
    fields = {"project": project, "preemptable": preemptable}
    return JobSummary(1, user, "default", JobState.QUEUED, *shape, **fields)


def history_after(runs, **shares):
    """Each run is its hours, and the arguments of `job`."""
    usage = {}
    history = UsageHistory(
        usage, HOUR, {name: Project(name, share=n) for name, n in shares.items()}
    )
    for hours, *owner in runs:
        usage.update(history.learn(job(*owner), hours * HOUR, hours * HOUR, 0))
    return history


@pytest.mark.parametrize("shares", [{}, {"real": 1}])
def test_a_label_gains_and_loses_nothing(shares):
    history = history_after([(3, "ann", "used"), (1, "bob")], **shares)
    for label in (None, "used", "fresh"):
        for share_of in (history.job_share, history.project_share):
            assert (share_of("ann", label), share_of("bob", label)) == (0.75, 0.25)


def test_projects_that_have_used_their_shares_stand_alike():
    history = history_after([(3, "ann", "big"), (1, "bob", "small")], big=300, small=100)
    assert history.job_share("ann", "big") == pytest.approx(history.job_share("bob", "small"))
    big = history.standing(Holder("project", "big"), HOUR)
    assert big == pytest.approx((1.5, 0.75, 0.75, 0.5))
    assert history.standing(Holder("user", "bob"), 0) == (1, 0.25, None, 0.25)


def test_within_a_project_the_lighter_user_goes_first():
    history = history_after([(3, "ann", "p"), (1, "bob", "p"), (4, "cat", "q")], p=1, q=1)
    assert [history.job_share(user, "p") for user in ("ann", "bob")] == [0.4375, 0.3125]


def test_preemptable_jobs_count_only_against_each_other():
    ordinary = [(1, "ann", "p"), (3, "bob", "q")]
    before = history_after(ordinary, p=1, q=1)
    after = history_after([*ordinary, (90, "ann", "p", True), (10, "bob", "q", True)], p=1, q=1)
    for history in (before, after):
        assert history.job_share("ann", "p") == 0.25
        assert history.run_time_s(job("ann")) == pytest.approx(HOUR)
        assert history.longest_run_and_wait_s(0) == (3 * HOUR, 3 * HOUR)
    assert after.of(True).job_share("ann", "p") == 0.9


def test_a_run_that_was_cut_short_is_charged_and_predicts_nothing():
    usage = {}
    history = UsageHistory(usage, HOUR)
    usage.update(history.charge(job("ann"), HOUR, 0))
    assert (history.user_share("ann"), history.run_time_s(job("ann"))) == (1, 100 * HOUR)


SHARES = st.floats(0.001, 1e6)
RUN = st.tuples(st.floats(0.01, 1e4), st.sampled_from("xy"), st.sampled_from([*"abc", None]))


@given(st.lists(RUN, max_size=8), SHARES, SHARES)
def test_a_larger_share_never_makes_a_job_later(runs, share, other):
    less, more = (history_after(runs, a=one, b=other) for one in (share, 2 * share))
    assert 0 <= more.project_share("x", "a") <= less.project_share("x", "a") + 1e-9
    assert 0 <= more.job_share("x", "a") <= less.job_share("x", "a") + 1e-9 <= 1 + 1e-9
