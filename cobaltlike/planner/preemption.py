"""Which pre-emptable jobs must end for a plan, and when.

Ordinary jobs are planned as if every pre-emptable job had been told to end now. Only those whose
nodes or VLAN ids the plan then uses are ended, and each as late as it can be.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from operator import or_
from typing import NamedTuple

from cobaltlike.planner.masks import union
from cobaltlike.planner.timeline import MOMENT_S, Span
from cobaltlike.planner.vlans import VlanTimeline

#: A job is ended this much early, for the calls between the daemons.
MARGIN_S = 3
#: A node that is due back within this time, or is no longer overdue, is about to be free.
SOON_S = 30

#: The least loss is searched for this many nodes. A larger job first takes the youngest runs.
_SEARCHED = 64


class PreemptableRun(NamedTuple):
    """A pre-emptable job that has nodes."""

    id: str
    nodes: int
    since: float  # Its work from this time on is lost if it is ended.
    due: float  # When its nodes are back if it is left alone.
    notice_s: float  # From the order to end it, until they are back.
    erase_s: float = 0  # From then until they are as ready for a job as idle nodes are.
    vlans: int = 0

    def back(self, now: float) -> float:
        """When its nodes are back at the soonest."""
        return min(self.due, now + self.notice_s)

    def loss(self, now: float) -> float:
        """The node time that is lost if it is ended now."""
        return self.nodes.bit_count() * (max(now - self.since, 0) + self.notice_s + MOMENT_S)


class Claim(NamedTuple):
    """The nodes that are being emptied for a job, which would have started if they were idle."""

    start: float
    nodes: int
    wait_s: float  # How far off its start was when it was made.

    def lapses(self, now: float) -> float:
        """If its nodes cannot be had by this time, something else has taken them."""
        return now + self.wait_s + SOON_S


class Need(NamedTuple):
    """The nodes that a promise or a reservation takes, and which one that is."""

    span: Span
    reason: str
    has_vlans: bool = False
    spares: Callable[[str], bool] = lambda run: False  # A reservation lets its own jobs stay.


class Ending(NamedTuple):
    """When a run must be told to end, and for what."""

    time: float
    id: str
    reason: str


class Victims:
    """Chooses among the pre-emptable runs, so that little work is lost.

    `releases` are those of the timeline, with each run's nodes back at the soonest.
    """

    def __init__(
        self, now: float, runs: Sequence[PreemptableRun], releases: Sequence[tuple[float, int]]
    ) -> None:
        self._nodes = union(run.nodes for run in runs)
        #: The nodes that are not worth waiting for, where a job could pre-empt instead.
        self.overdue = union(nodes for time, nodes in releases if time < now - SOON_S)
        soon = union(nodes for time, nodes in releases if time <= now + SOON_S)
        #: The busy nodes that a job may claim. All of them can be back by the `horizon`.
        self.claimable = (self._nodes | soon) & ~self.overdue
        self.horizon = max([now + SOON_S, *(run.back(now) for run in runs)])
        self._near = self.horizon + max((run.erase_s for run in runs), default=0) + 2 * MARGIN_S
        self._by_loss = sorted((run.loss(now), run.nodes) for run in runs)
        by_due = sorted(runs, key=lambda run: run.due)
        self._dues = [max(run.due, now + MOMENT_S) for run in by_due]
        self._first_due = _unions(by_due)
        self._youngest = _unions(sorted(runs, key=lambda run: -run.since))

    def narrow(
        self, span: Span, size: int, suffice: Callable[[int], bool] | None, doomed: int
    ) -> tuple[float, int]:
        """The least loss with which the span's nodes give `size`, and those that are then empty.

        The runs on the nodes `doomed` end anyway. A start that is far off gets a rough choice,
        since it will be made again.
        """
        ended = self._first_due[bisect_right(self._dues, span.start)]
        empty = span.nodes & (~self._nodes | ended | doomed)

        def is_met_by(nodes: int) -> bool:
            return nodes.bit_count() >= size and (suffice is None or suffice(nodes))

        def with_youngest(is_enough: Callable[[int], bool]) -> int:
            sets = self._youngest
            count = bisect_left(sets, True, key=lambda some: is_enough(empty | span.nodes & some))
            return span.nodes & sets[count]

        if is_met_by(empty):
            return 0, empty
        if span.start > self._near:
            return 0, empty | with_youngest(is_met_by)
        if doomed & self._nodes:
            empty |= span.nodes & union(nodes for _, nodes in self._by_loss if nodes & doomed)
        chosen = with_youngest(lambda nodes: nodes.bit_count() >= size - _SEARCHED)
        missing = size - (empty | chosen).bit_count()
        chosen |= _cheapest_cover(self._by_loss, span.nodes & ~empty & ~chosen, missing)
        if not is_met_by(empty | chosen):  # Its roles need certain nodes.
            chosen |= with_youngest(is_met_by)
        return self._without_needless(empty, chosen & ~empty, is_met_by)

    def _without_needless(
        self, empty: int, chosen: int, is_met_by: Callable[[int], bool]
    ) -> tuple[float, int]:
        total = 0.0
        for loss, nodes in reversed(self._by_loss):
            if nodes & chosen and is_met_by(empty | chosen & ~nodes):
                chosen &= ~nodes
            elif nodes & chosen:
                total += loss
        return total, empty | chosen


def endings(
    now: float,
    runs: Sequence[PreemptableRun],
    needs: Iterable[Need],
    vlans: VlanTimeline | None = None,
) -> list[Ending]:
    """The runs whose nodes or VLAN ids are needed before they would end by themselves.

    `vlans` has the ids of each run back at the soonest. They are taken again for as long as it may
    stay, first for the runs that have the most to lose.
    """
    in_order = sorted(needs, key=lambda need: need.span.start)
    taken = list(accumulate((need.span.nodes for need in in_order), or_))
    found = []
    for run in sorted(runs, key=lambda run: -run.loss(now)):
        first = bisect_left(taken, True, key=lambda nodes: bool(nodes & run.nodes))
        later = (in_order[index] for index in range(first, len(in_order)))
        need = next((n for n in later if n.span.nodes & run.nodes and not n.spares(run.id)), None)
        until = min(run.due, need.span.start) if need else run.due
        if run.vlans and vlans and (back := max(run.back(now), now + MOMENT_S)) < until:
            if (lack := vlans.first_lack(run.vlans, back, until)) is not None:
                until = lack
                begun = (n for n in reversed(in_order) if n.has_vlans and n.span.start <= lack)
                need = next(begun, need)
            if back < until:
                vlans.take(run.vlans, Span(back, until, run.nodes))
        if need and run.due > max(until, run.back(now), now + MOMENT_S):
            time = until - run.erase_s - run.notice_s - MARGIN_S
            found.append(Ending(time, run.id, need.reason))
    return found


def _unions(runs: Iterable[PreemptableRun]) -> list[int]:
    """The nodes of none of these runs, of the first, of the first two, and so on."""
    return list(accumulate((run.nodes for run in runs), or_, initial=0))


def _cheapest_cover(by_loss: Iterable[tuple[float, int]], usable: int, missing: int) -> int:
    """The usable nodes of the runs that have `missing` of them at the least loss: a knapsack."""
    if missing <= 0:
        return 0
    best = {0: (0.0, 0)}  # By the number of nodes.
    seen: Counter[int] = Counter()
    for loss, nodes in by_loss:
        if missing in best and loss >= best[missing][0]:
            break
        count = min((nodes & usable).bit_count(), missing)
        if not count or seen[count] * count >= missing:  # Cheaper ones of its size would do.
            continue
        seen[count] += 1
        for have, (lost, chosen) in list(best.items()):
            reached = min(have + count, missing)
            if lost + loss < best.get(reached, (math.inf, 0))[0]:
                best[reached] = lost + loss, chosen | nodes & usable
    return best[missing][1]
