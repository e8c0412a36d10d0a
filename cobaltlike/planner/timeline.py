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
        # From times[i] until the next, masks[i] is free. Most passes never need these.
        self._times: list[float] = []
        self._masks: list[int] = []
        self._drops: list[float] = []  # At these times alone, a mask may lack a node of the last.
        self._drops_of: dict[int, list[float]] = {}  # The same times, by the nodes taken.
        self._returns: list[tuple[float, int]] = []  # The steps, were nothing taken.

    def free_for(self, duration_s: float) -> int:
        """The nodes that are free from now on, for so long."""
        return self.free & ~self._lost[bisect_left(self._deadlines, self.now + duration_s)]

    def spoken_for(self) -> int:
        """The nodes that are free now, but not for ever."""
        return self.free & ~self.free_for(float("inf"))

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
        if before < math.inf and (self._back_by(before) & eligible).bit_count() < size:
            return None
        index = self._cut(max(after, self._enough_back(size, eligible, suffice)))
        times = self._times
        masks = self._masks
        drops = self._drops_among(eligible)
        while index < len(times) and (start := times[index]) < before:
            if (masks[index] & eligible).bit_count() < size:
                index += 1
                continue
            nodes, retry = self._lasting(index, start + duration_s, size, eligible, drops, suffice)
            if retry is None:
                return Span(start, start + duration_s, nodes)
            index = retry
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

    def _back_by(self, time: float) -> int:
        """The nodes that would be free before this time if none were taken."""
        if not self._times:
            self._unfold()
        step = bisect_left(self._returns, (time,))
        return self._returns[step - 1][1] if step else 0

    def _enough_back(self, size: int, eligible: int, suffice: Suffice) -> float:
        """When there would be so many nodes if none were taken. Else, when the last is back."""
        if not self._times:
            self._unfold()
        returns = self._returns
        step = bisect_left(returns, size, key=lambda back: (back[1] & eligible).bit_count())
        if suffice:
            step = bisect_left(returns, True, step, key=lambda back: suffice(back[1] & eligible))
        return returns[min(step, len(returns) - 1)][0]

    def _drops_among(self, eligible: int) -> list[float]:
        """In order, at least all the times at which one of these nodes is taken."""
        if len(self._drops) < _MANY_DROPS:
            return self._drops
        found = [times for nodes, times in self._drops_of.items() if nodes & eligible]
        is_few = 4 * sum(map(len, found)) < len(self._drops)
        return sorted(chain.from_iterable(found)) if is_few else self._drops

    def _lasting(
        self, first: int, end: float, size: int, eligible: int, drops: list[float], suffice: Suffice
    ) -> tuple[int, int | None]:
        """The nodes that stay free from a step on; if too few, also the next step worth a try."""
        times = self._times
        masks = self._masks
        nodes = eligible
        # Backwards: once too few are left, no start up to that drop can do better.
        within = drops[bisect_right(drops, times[first]) : bisect_left(drops, end)]
        for index in (bisect_left(times, drop) for drop in reversed(within)):
            nodes = nodes & masks[index]
            if nodes.bit_count() < size or (suffice and not suffice(nodes)):
                return 0, index + 1
        nodes &= masks[first]
        would_do = nodes.bit_count() >= size and (suffice is None or suffice(nodes))
        return nodes, None if would_do else first + 1

    def _mark(self, span: Span, free: bool) -> None:
        masks = self._masks
        first = self._cut(span.start)
        if not free:
            insort(self._drops, span.start)
            self._drops_of.setdefault(span.nodes, []).append(span.start)
        last = len(masks) if span.end == float("inf") else self._cut(span.end)
        # With a mask that is not negative, `&` is several times as fast.
        others = self._returns[-1][1] & ~span.nodes
        change = span.nodes.__or__ if free else others.__and__
        masks[first:last] = map(change, masks[first:last])

    def _cut(self, time: float) -> int:
        """The index of the step that begins at this time."""
        if not self._times:
            self._unfold()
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
        self._times = times
        self._masks = masks
        self._returns = list(zip(times, masks, strict=True))
        for span in self._taken:
            self._mark(span, free=False)
