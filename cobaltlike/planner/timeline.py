"""Which nodes are free when."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

#: A node that is overdue is expected back this soon.
MOMENT_S = 0.001

#: From so many drops on, it pays to pick out those that concern a job's nodes.
_MANY_DROPS = 1000


#: Whether some nodes would do, besides being enough. If they would, so must any more.
Suffice = Callable[[int], bool] | None


class Span(NamedTuple):
    """A set of nodes during a period of time."""

    start: float
    end: float
    nodes: int


class _Wanted(NamedTuple):
    size: int
    suffice: Suffice

    def is_met_by(self, nodes: int) -> bool:
        return nodes.bit_count() >= self.size and (self.suffice is None or self.suffice(nodes))


class Timeline:
    """The free nodes from now on, as a step function of time.

    `releases` says when busy nodes come back. A node that is neither free nor listed never does.
    """

    def __init__(self, now: float, free: int, releases: Iterable[tuple[float, int]]) -> None:
        self.now = now
        self.free = free
        self._idle = free
        self._releases = releases
        self._taken: list[Span] = []
        self._ahead: list[Span] = []  # Those taken later that have a node that is free now.
        # By _deadlines[i], the spans ahead have taken the nodes _lost[i + 1].
        self._deadlines: list[float] = []
        self._lost = [0]
        # Most passes never need the rest. A node is free if it is back and not taken.
        self._returns: list[float] = []  # From _returns[i] on, the nodes _back[i] are back.
        self._back: list[int] = []
        self._times: list[float] = []  # From _times[i] until the next, _masks[i] is not taken.
        self._masks: list[int] = []
        self._drops: list[float] = []  # At these times alone, a mask may lack a node of the last.
        self._drops_of: dict[int, list[float]] = {}  # The same times, by the nodes taken.

    def free_for(self, duration_s: float) -> int:
        """The nodes that are free from now on, for so long."""
        return self.free & ~self._lost[bisect_left(self._deadlines, self.now + duration_s)]

    def spoken_for(self) -> int:
        """The nodes that are free now, but not for ever."""
        return self.free & ~self.free_for(float("inf"))

    def taken_at(self, time: float) -> int:
        """The nodes that spans have taken at a time that `earliest` has found."""
        return self._back[-1] & ~self._masks[bisect_right(self._times, time) - 1]

    def earliest(
        self,
        size: int,
        duration_s: float,
        eligible: int,
        after: float,
        suffice: Suffice = None,
        before: float = math.inf,
    ) -> Span | None:
        """The first time with enough nodes, and all the nodes that would do then."""
        if not self._times:
            self._unfold()
        wanted = _Wanted(size, suffice)
        if before < math.inf and not wanted.is_met_by(self._back_before(before) & eligible):
            return None
        start = self._when_back(eligible, wanted, max(after, self.now))
        drops = self._drops_among(eligible)
        while (start := self._when_not_taken(eligible, size, start, before)) < before:
            nodes, retry = self._lasting(start, start + duration_s, eligible, wanted, drops)
            if retry is None:
                return Span(start, start + duration_s, nodes)
            start = retry
        return None

    def take(self, span: Span) -> None:
        if span.end <= self.now and span.start < self.now:
            return
        if span.start <= self.now:
            span = Span(self.now, max(span.end, self.now + MOMENT_S), span.nodes)
            self.free &= ~span.nodes
        elif span.nodes & self.free:
            self._ahead.append(span)
            self._note_loss(span)
        self._taken.append(span)
        if self._times:
            self._mark(span, free=False)

    def give_back(self, span: Span) -> None:
        """Undo the taking of a span that was found by `earliest`, and starts later."""
        if span in self._ahead:
            self._ahead.remove(span)
            self._lost = [nodes & ~span.nodes for nodes in self._lost]
            for other in [other for other in self._ahead if other.nodes & span.nodes]:
                self._note_loss(other)
        self._mark(span, free=True)

    def _note_loss(self, span: Span) -> None:
        lost = self._lost
        nodes = span.nodes & self.free
        step = bisect_right(self._deadlines, span.start)
        if not nodes & ~lost[step]:
            return
        self._deadlines.insert(step, span.start)
        lost.insert(step + 1, lost[step])
        for later in range(step + 1, len(lost)):
            if not nodes & ~lost[later]:
                break
            lost[later] |= nodes

    def _back_before(self, time: float) -> int:
        step = bisect_left(self._returns, time)
        return self._back[step - 1] if step else 0

    def _when_back(self, nodes: int, wanted: _Wanted, after: float) -> float:
        """The first time from `after` on with enough of these nodes back. It may be never."""
        first = bisect_right(self._returns, after) - 1
        if wanted.is_met_by(self._back[first] & nodes):
            return after
        step = bisect_left(self._back, True, first + 1, key=lambda b: wanted.is_met_by(b & nodes))
        return self._returns[step] if step < len(self._returns) else math.inf

    def _when_not_taken(self, nodes: int, size: int, after: float, before: float) -> float:
        """The first time in that period at which so many of these nodes are not taken, if any."""
        masks = self._masks
        for step in range(bisect_right(self._times, after) - 1, bisect_left(self._times, before)):
            if (masks[step] & nodes).bit_count() >= size:
                return max(after, self._times[step])
        return math.inf

    def _drops_among(self, eligible: int) -> list[float]:
        """In order, at least all the times at which one of these nodes is taken."""
        if len(self._drops) < _MANY_DROPS:
            return self._drops
        found = [times for nodes, times in self._drops_of.items() if nodes & eligible]
        is_few = 4 * sum(map(len, found)) < len(self._drops)
        return sorted(chain.from_iterable(found)) if is_few else self._drops

    def _lasting(
        self, start: float, end: float, eligible: int, wanted: _Wanted, drops: list[float]
    ) -> tuple[int, float | None]:
        """The nodes that stay free for a period; if too few, also the next start worth a try."""
        times = self._times
        nodes = eligible
        # Backwards: once too few are left, no start before the end of that step can do better.
        within = drops[bisect_right(drops, start) : bisect_left(drops, end)]
        for time in (*reversed(within), start):
            step = bisect_right(times, time)
            nodes &= self._masks[step - 1]
            step_ends = times[step] if step < len(times) else math.inf
            if not wanted.is_met_by(nodes & self._back_before(step_ends)):
                return 0, step_ends
        ready = self._when_back(nodes, wanted, start)
        if ready > start:
            return 0, ready
        return nodes & self._back[bisect_right(self._returns, start) - 1], None

    def _mark(self, span: Span, free: bool) -> None:
        masks = self._masks
        first = self._cut(span.start)
        if not free:
            insort(self._drops, span.start)
            self._drops_of.setdefault(span.nodes, []).append(span.start)
        last = len(masks) if span.end == float("inf") else self._cut(span.end)
        # With a mask that is not negative, `&` is several times as fast.
        others = self._back[-1] & ~span.nodes
        change = span.nodes.__or__ if free else others.__and__
        masks[first:last] = map(change, masks[first:last])

    def _cut(self, time: float) -> int:
        """The index of the step that begins at this time."""
        index = bisect_right(self._times, time)
        if self._times[index - 1] == time:
            return index - 1
        self._times.insert(index, time)
        self._masks.insert(index, self._masks[index - 1])
        return index

    def _unfold(self) -> None:
        times = [self.now]
        masks = [self._idle]
        soonest = self.now + MOMENT_S
        for time, nodes in sorted(self._releases):
            time = max(time, soonest)
            if time > times[-1]:
                times.append(time)
                masks.append(masks[-1] | nodes)
            else:
                masks[-1] |= nodes
        self._returns = times
        self._back = masks
        self._times = [self.now]
        self._masks = [masks[-1]]
        for span in self._taken:
            self._mark(span, free=False)
