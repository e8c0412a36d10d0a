import math
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cobaltlike.planner.backfill import Rules, Tier, plan
from cobaltlike.planner.equivalence import equivalence_classes
from cobaltlike.planner.masks import lowest
from cobaltlike.planner.placement import Layout, Request, by_loss
from cobaltlike.planner.prefilter import SortedJobs
from cobaltlike.planner.timeline import Span, Timeline

ALL = 0b1111
HALF_BUSY = 0b1100, [(100, 0b0011)]


def same(request):
    return request


def tier(requests, by_age):
    dues = dict(by_age)
    return Tier(SortedJobs(requests), SortedJobs(list(dues)), dues.get)


def starts(free, releases, requests, rules=None, layout=None, by_age=()):
    timeline, tiers = Timeline(0, free, releases), [tier(requests, by_age)]
    result = plan(timeline, tiers, same, rules or Rules(), layout or Layout())
    return {key: span.nodes for key, span in result.starts.items()}


def job(name, size, duration_s=9, **more):
    return Request(name, size, duration_s, ALL, **more)


def test_jobs_start_in_order_on_the_lowest_nodes():
    assert starts(ALL, [], [job("a", 1), job("b", 2)]) == {"a": 1, "b": 6}


def test_a_short_job_passes_a_waiting_one_and_a_long_job_does_not():
    requests = [job("wide", 4), job("long", 1, 101), job("short", 1, 100)]
    assert starts(*HALF_BUSY, requests) == {"short": 0b0100}
    assert starts(*HALF_BUSY, requests, Rules(backfill=False)) == {}


def test_a_long_job_may_have_only_what_the_waiting_job_does_not_need():
    assert list(starts(*HALF_BUSY, [job("wide", 3), job("a", 1, 999), job("b", 1, 999)])) == ["a"]


def test_a_second_job_is_protected_only_if_the_rules_say_so():
    requests = [job("first", 3), job("second", 4), job("long", 1, 999)]
    assert list(starts(*HALF_BUSY, requests)) == ["long"]
    assert starts(*HALF_BUSY, requests, Rules(protected=2)) == {}


def test_an_old_job_may_be_passed_until_it_is_due_and_no_longer():
    requests, rules = [job("a", 1, 501), job("b", 1, 500), old := job("old", 4)], Rules(aged_jobs=1)
    assert "b" in starts(*HALF_BUSY, requests[1:], rules, by_age=[(old, 500)])
    assert starts(*HALF_BUSY, [requests[0], old], rules, by_age=[(old, 500)]) == {}


def test_a_job_that_can_never_fit_blocks_nobody():
    assert starts(0b1100, [], [job("huge", 3), job("a", 2, 999)]) == {"a": 12}


def test_a_job_fits_a_gap_because_it_needs_no_build():
    requests = [job("wide", 4), job("a", 1, 150, holding=0b1000, saving_s=50)]
    assert starts(*HALF_BUSY, requests) == {"a": 0b1000}


def test_a_job_whose_image_is_ready_may_go_first():
    requests = [job("cold", 2), job("ready", 2, holding=0b1100, saving_s=5)]
    assert list(starts(*HALF_BUSY, requests, Rules(ready_first=True), Layout((), [ALL]))) == [
        "ready"
    ]


def test_the_disks_that_are_the_least_loss_are_overwritten():
    disks = {"wanted": 0b0000111, "rare": 0b0001000, "common": 0b0110000}
    layout = Layout(overwrite_order=by_loss(disks, ["wanted"], 0b1111111))
    taken = [
        starts(127, [], [Request("a", size, 9, 127)], layout=layout)["a"] for size in (1, 3, 4)
    ]
    assert taken == [0b1000000, 0b1110000, 0b1111000]


def test_sparing_scarce_nodes_counts_most_and_then_sparing_builds():
    assert starts(ALL, [], [job("a", 2, plain=0b0111, holding=0b1100)]) == {"a": 0b0101}


def test_a_job_stays_in_one_rack_unless_that_costs_a_build():
    layout = Layout([0b0011, 0b1100])
    assert starts(0b1110, [], [job("a", 2)], layout=layout) == {"a": 0b1100}
    assert starts(0b1110, [], [job("a", 2, holding=0b0110)], layout=layout) == {"a": 0b0110}


@given(st.integers(0, 2**70), st.integers(0, 80))
def test_lowest_bits(mask, count):
    bits = [1 << bit for bit in range(71) if mask >> bit & 1]
    assert lowest(mask, count) == sum(bits[:count])


def meet(one, other):
    return one.nodes & other.nodes and one.start < other.end and other.start < one.end


def earliest(request, taken):
    """By brute force, node by node."""
    for time in sorted({0, *(span.end for span in taken)}):
        tries = (Span(time, time + request.duration_s, 1 << node) for node in range(8))
        usable = [
            s for s in tries if s.nodes & request.eligible and not any(meet(s, t) for t in taken)
        ]
        if len(usable) >= request.size:
            return time
    return math.inf


MASKS = st.just(255) | st.integers(0, 255)
BUSY = st.lists(st.sampled_from([0, 0, 10, 20, 30]), min_size=8, max_size=8)
JOBS = st.lists(st.tuples(st.integers(1, 6), st.integers(1, 40), MASKS, MASKS, MASKS), max_size=8)
WINDOWS = st.lists(st.tuples(st.integers(0, 50), st.integers(1, 30), MASKS), max_size=2)


def planned(busy, jobs, windows, rules, dues=()):
    requests = [Request(str(index), *shape) for index, shape in enumerate(jobs)]
    running = [Span(0, time, 1 << node) for node, time in enumerate(busy) if time]
    reserved = [Span(start, start + length, nodes) for start, length, nodes in windows]
    free = sum(1 << node for node, time in enumerate(busy) if not time)
    timeline = Timeline(0, free, [(span.end, span.nodes) for span in running])
    for span in reserved:
        timeline.take(span)
    tiers = [tier(requests, zip(reversed(requests), dues, strict=False))]
    return requests, running + reserved, plan(timeline, tiers, same, rules, Layout([15, 240]))


@pytest.mark.real
@settings(max_examples=400)
@given(BUSY, JOBS, WINDOWS, st.integers(1, 3), st.integers(0, 3), st.lists(st.integers(0, 60)))
def test_no_node_is_given_twice_or_against_a_reservation_or_a_promise(
    busy, jobs, windows, protected, aged_jobs, dues
):
    requests, taken, result = planned(busy, jobs, windows, Rules(protected, aged_jobs), dues)
    spans = result.starts | result.promises
    assert len(spans) == len(result.starts) + len(result.promises)
    assert not any(meet(*pair) for pair in combinations(spans.values(), 2))
    for key, span in spans.items():
        request = requests[int(key)]
        assert (span.nodes & request.eligible).bit_count() == request.size
        assert span.end - span.start == request.duration_s
        assert not any(meet(span, other) for other in taken)


@pytest.mark.real
@settings(max_examples=400)
@given(BUSY, JOBS, WINDOWS, st.integers(1, 3))
def test_backfill_never_delays_a_protected_job_and_leaves_no_job_that_could_run(
    busy, jobs, windows, protected
):
    requests, taken, result = planned(busy, jobs, windows, Rules(protected, thorough=True))
    for request in requests:
        time = earliest(request, taken)  # Given only the jobs that rank before it.
        span = result.starts.get(request.id) or result.promises.get(request.id)
        if time == 0 or (protected and time < math.inf):
            assert span.start == time
            protected -= time > 0
            taken.append(span)
        else:
            assert span is None


def test_classes_merge_by_way_of_a_third_queue_and_list_their_reservations():
    queues = {"a": 0b0001, "c": 0b0100, "far": 0b1000, "empty": 0, "b": 0b0101}
    assert equivalence_classes(queues, {"r": 0b0100, "other": 0b10000}) == [
        (["a", "b", "c"], ["r"]),
        (["far"], []),
    ]
