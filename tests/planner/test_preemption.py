"""Claims, the choice of victims and the times at which they end, in one plan."""

import math
from itertools import combinations

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from cobaltlike.planner import preemption
from cobaltlike.planner.backfill import Rules, Tier, plan
from cobaltlike.planner.masks import union
from cobaltlike.planner.placement import Request
from cobaltlike.planner.preemption import MARGIN_S, Need, PreemptableRun, Victims, endings
from cobaltlike.planner.prefilter import SortedJobs
from cobaltlike.planner.timeline import Timeline
from cobaltlike.planner.vlans import VlanTimeline

GRACE_S = 60
DAY_S = 86400


def run(name, nodes, age_s=100, due=DAY_S, notice_s=GRACE_S, **more):
    return PreemptableRun(name, nodes, -age_s, due, notice_s, **more)


def job(name, size, duration_s=1000, eligible=-1, **more):
    return Request(name, size, duration_s, eligible, **more)


def planned(free, busy, runs, requests, rules=None, ids=0, claims=()):
    """The plan, and when each run is told to end."""
    releases = [*busy, *((one.back(0), one.nodes) for one in runs)]
    vlans = VlanTimeline(0, ids, [(one.back(0), one.vlans) for one in runs])
    made = plan(
        *(Timeline(0, free, releases), [Tier(SortedJobs(requests))], lambda request: request),
        rules=rules or Rules(),
        vlans=vlans,
        victims=Victims(0, runs, releases),
        claims=claims,
    )
    needs = [Need(span, key, has_vlans=bool(ids)) for key, span in made.promises.items()]
    return made, {ending.id: ending.time for ending in endings(0, runs, needs, vlans)}


def ended(*arguments, **more):
    return {key for key, time in planned(*arguments, **more)[1].items() if time <= 0}


def test_idle_nodes_are_taken_before_any_job_is_ended():
    made, ends = planned(0b10, [], [run("f", 0b01)], [job("a", 1)])
    assert (made.starts["a"].nodes, ends) == (0b10, {})


def test_one_old_run_is_ended_if_two_young_ones_have_more_to_lose():
    runs = [run("one", 0b00011, 300), run("two", 0b01100, 250), run("small", 0b10000, 400)]
    assert ended(0, [], runs, [job("a", 1)]) == {"small"}
    assert ended(0, [], runs, [job("a", 2)]) == {"two"}
    assert ended(0, [], runs, [job("a", 3)]) == {"two", "small"}


def test_two_jobs_share_the_nodes_of_one_victim():
    runs = [run("wide", 0b011, 10), run("other", 0b100, 100)]
    assert ended(0, [], runs, [job("a", 1), job("b", 1)]) == {"wide"}


def test_a_large_job_ends_the_youngest_runs_and_no_more():
    runs = [run(str(n), 1 << n, age_s=1000 - n) for n in range(300)]
    assert ended(0, [], runs, [job("a", 200)]) == set(map(str, range(100, 300)))


@pytest.mark.parametrize(("due", "victims"), [(59, set()), (61, {"f"}), (-31, {"f"})])
def test_a_job_waits_for_a_node_that_is_back_sooner_unless_that_is_long_overdue(due, victims):
    assert ended(0, [(due, 0b10)], [run("f", 0b01)], [job("a", 1)]) == victims


def test_a_run_that_ends_by_itself_in_time_is_left_alone():
    assert planned(0, [(500, 0b10)], [run("f", 0b01, due=500)], [job("a", 2)])[1] == {}


def test_a_run_on_promised_nodes_ends_as_late_as_its_notice_and_the_erase_allow():
    made, ends = planned(0, [(500, 0b10)], [run("f", 0b01, erase_s=100)], [job("a", 2)])
    assert (made.promises["a"].start, ends) == (500, {"f": 500 - 100 - GRACE_S - MARGIN_S})


def test_a_job_is_backfilled_over_a_run_only_if_the_grace_fits_too():
    state = 0, [(500, 0b10)], [run("f", 0b01)]
    assert ended(*state, [job("wide", 2), job("short", 1, 500 - GRACE_S)]) == {"f"}
    assert ended(*state, [job("wide", 2), job("short", 1, 501 - GRACE_S)]) == set()


def test_a_promise_takes_the_nodes_of_ordinary_jobs_first_so_that_others_can_claim_the_rest():
    state = 0, [(500, 0b1100)], [run("f", 0b01, due=400), run("g", 0b10, due=400)]
    assert list(planned(*state, [job("wide", 3), job("long", 1, DAY_S)])[0].claims) == ["long"]


def test_a_claim_takes_no_protected_jobs_place():
    requests = [job("a", 1, 100), job("wide", 2)]
    made, _ = planned(0, [(500, 0b10)], [run("f", 0b01)], requests, Rules(thorough=True))
    assert (list(made.claims), made.promises["wide"].start) == (["a"], 500)


def test_a_claim_holds_against_a_job_that_now_ranks_higher_and_lapses_if_its_nodes_are_taken():
    first = job("first", 1)
    claims = [(first, planned(0, [], [run("f", 1)], [first])[0].claims["first"])]
    made, _ = planned(1, [], [], [job("urgent", 1), first], claims=claims)
    assert list(made.starts) == ["first"]
    assert not planned(0, [(5000, 1)], [], [first], claims=claims)[0].claims


def test_victims_are_chosen_for_each_role_and_from_one_group_of_alike_nodes():
    runs = [run(str(n), 1 << n, age_s) for n, age_s in enumerate([1, 900, 50, 60])]
    roles = job("server", 1, eligible=0b0010), job("client", 1)
    assert ended(0, [], runs, [job("a", 2, roles=roles)]) == {"0", "1"}
    assert ended(0, [], runs, [job("a", 2, alike=[0b0011, 0b1100])]) == {"2", "3"}


def test_a_run_is_ended_for_its_vlan_id_alone():
    runs = [run("old", 0b001, 900, vlans=1), run("young", 0b010, 10, vlans=1)]
    assert ended(0b100, [], runs, [job("a", 1, vlans=1)], ids=2) == {"young"}
    assert ended(0b100, [], runs, [job("a", 1, vlans=1)], ids=3) == set()


#: For each of 8 nodes: idle, when an ordinary job gives it back, or the run that has it.
NODES = st.lists(st.sampled_from([0, 40, 300, 900, *"abcde"]), min_size=8, max_size=8)
RUN = st.tuples(st.integers(0, 999), st.sampled_from([20, 500, DAY_S]), st.sampled_from([60, 200]))
RUNS = st.fixed_dictionaries(dict.fromkeys("abcde", RUN))
MASKS = st.just(255) | st.integers(0, 255)
JOBS = st.lists(st.tuples(st.integers(1, 8), st.integers(1, 1200), MASKS), min_size=1, max_size=6)


def state_of(nodes, shapes):
    def having(holder):
        return sum(1 << bit for bit, each in enumerate(nodes) if each == holder)

    busy = [(time, having(time)) for time in (40, 300, 900) if having(time)]
    return having(0), busy, [run(k, having(k), *shapes[k]) for k in shapes if having(k)]


def check_plan(nodes, shapes, jobs, protected):
    free, busy, runs = state_of(nodes, shapes)
    requests = [job(str(index), *shape) for index, shape in enumerate(jobs)]
    made, ends = planned(free, busy, runs, requests, Rules(protected))
    spans = [*made.starts.values(), *made.promises.values()]
    for one, other in combinations(spans, 2):
        assert not (one.nodes & other.nodes and one.start < other.end and other.start < one.end)
    backs = [(min(r.due, max(ends.get(r.id, math.inf), 0) + r.notice_s), r.nodes) for r in runs]
    for span in spans:
        on_time = free | union(nodes for time, nodes in busy + backs if time <= span.start)
        assert not span.nodes & ~on_time, "a promise would not be kept"
    for one in (one for one in runs if one.id in ends):
        assert any(span.nodes & one.nodes and span.start < one.due for span in spans)
    first = requests[0]
    if (first.eligible & (free | union(r.nodes for r in runs))).bit_count() >= first.size:
        start = (made.starts.get("0") or made.promises["0"]).start
        assert start <= max((one.notice_s for one in runs), default=0), "it waits for filler"


def check_least_loss(nodes, shapes, size):
    free, _, runs = state_of(nodes, {key: (shapes[key][0], DAY_S, GRACE_S) for key in shapes})
    victims = ended(free, [], runs, [job("a", size)])
    sets = (some for count in range(len(runs) + 1) for some in combinations(runs, count))
    enough = [some for some in sets if (free | union(r.nodes for r in some)).bit_count() >= size]
    least = min((sum(one.loss(0) for one in some) for some in enough), default=0)
    assert sum(one.loss(0) for one in runs if one.id in victims) == pytest.approx(least)


PLANS = given(NODES, RUNS, JOBS, st.integers(1, 3))
CHOICES = given(NODES, RUNS, st.integers(1, 8))
SEARCH = settings(max_examples=200, phases=[Phase.generate], report_multiple_bugs=False)


def test_every_promise_has_its_nodes_in_time_and_no_run_is_ended_in_vain():
    SEARCH(PLANS(check_plan))()


def test_no_other_victims_would_lose_less():
    SEARCH(CHOICES(check_least_loss))()


def test_the_properties_catch_a_late_order_and_a_greedy_choice(monkeypatch):
    monkeypatch.setattr(preemption, "MARGIN_S", -1)
    with pytest.raises(AssertionError, match="a promise would not be kept"):
        SEARCH(PLANS(check_plan))()
    monkeypatch.undo()
    monkeypatch.setattr(preemption, "_SEARCHED", 0)
    with pytest.raises(AssertionError):
        SEARCH(CHOICES(check_least_loss))()
