"""The timeline's short cuts, against the plain meaning of its spans."""

import random

import pytest

from cobaltlike.planner import timeline as module
from cobaltlike.planner.masks import lowest
from cobaltlike.planner.timeline import Span, Timeline

NODES = 24
ALL = 2**NODES - 1


def free_during(spans, start, end):
    nodes = ALL
    for span in spans:
        if span.start < end and start < span.end:
            nodes &= ~span.nodes
    return nodes


@pytest.mark.parametrize("seed", range(20))
def test_takings_and_returns_in_any_order_give_the_plain_answers(seed, monkeypatch):
    monkeypatch.setattr(module, "_MANY_DROPS", 10)
    pick, timeline, promised = random.Random(seed), Timeline(0, ALL, []), []

    def some_nodes(count):
        return sum(1 << bit for bit in pick.sample(range(NODES), count))

    starts = [pick.randint(1, 500) for _ in range(60)]
    reserved = [Span(start, start + pick.randint(1, 40), some_nodes(1)) for start in starts]
    for span in reserved:
        timeline.take(span)
    for _ in range(60):
        if promised and pick.random() < 0.3:
            timeline.give_back(promised.pop(pick.randrange(len(promised))))
        spans, length, eligible = reserved + promised, pick.randint(1, 200), some_nodes(2)
        assert timeline.free_for(length) == free_during(spans, 0, length)
        times = sorted({1, *(span.end for span in spans)})
        start = next(t for t in times if free_during(spans, t, t + length) & eligible == eligible)
        found = timeline.earliest(2, length, eligible, 1)
        assert found == Span(start, start + length, eligible)
        timeline.take(found)
        promised.append(found)


def test_nodes_that_come_back_and_are_taken_meanwhile_give_the_plain_answers():
    for seed in range(100):
        pick = random.Random(seed)
        spans = [Span(0, pick.randint(1, 300), 1 << bit) for bit in range(4, NODES)]
        timeline = Timeline(0, 0b1111, [(span.end, span.nodes) for span in spans])
        for _ in range(15):
            size, length, after = pick.randint(1, 12), pick.randint(1, 90), pick.randint(1, 200)
            eligible = pick.getrandbits(NODES)
            times = sorted({after, *(span.end for span in spans if span.end > after)})
            tries = (
                Span(t, t + length, free_during(spans, t, t + length) & eligible) for t in times
            )
            plain = next((span for span in tries if span.nodes.bit_count() >= size), None)
            assert timeline.earliest(size, length, eligible, after) == plain
            if plain:
                spans.append(plain._replace(nodes=lowest(plain.nodes, size)))
                timeline.take(spans[-1])
