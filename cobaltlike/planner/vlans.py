"""How many VLAN ids are free when. Any id is as good as another, so they are only counted."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set

from cobaltlike.planner.requests import RequestBuilder
from cobaltlike.planner.timeline import MOMENT_S, Span


class VlanTimeline:
    """The number of free ids from now on, as a step function of time.

    `in_use` says when the ids that are in use come back, and how many. That may be never.
    """

    def __init__(self, now: float, total: int, in_use: Iterable[tuple[float, int]] = ()) -> None:
        returns = sorted(in_use)
        free = total - sum(count for _, count in returns)
        steps = {now: free}
        for time, count in returns:
            free += count
            steps[max(time, now + MOMENT_S)] = free
        steps.pop(math.inf, None)
        self._times = list(steps)
        self._free = list(steps.values())

    def free_at(self, time: float) -> int:
        return max(self._free[bisect_right(self._times, time) - 1], 0)

    def has(self, count: int, start: float, end: float) -> bool:
        """Whether so many ids are free throughout."""
        first = bisect_right(self._times, start) - 1
        return min(self._free[first : max(bisect_left(self._times, end), first + 1)]) >= count

    def earliest(self, count: int, duration_s: float, after: float) -> float | None:
        start = after
        for step in range(bisect_right(self._times, after) - 1, len(self._times)):
            if self._times[step] > start and self._times[step] >= start + duration_s:
                break
            if self._free[step] < count:
                if step + 1 == len(self._times):
                    return None
                start = self._times[step + 1]
        return start

    def first_lack(self, count: int, start: float, end: float) -> float | None:
        """The first time in a period at which fewer ids are free."""
        steps = range(bisect_right(self._times, start) - 1, bisect_left(self._times, end))
        return next((max(self._times[i], start) for i in steps if self._free[i] < count), None)

    def take(self, count: int, span: Span) -> None:
        first = self._cut(span.start)
        last = self._cut(max(span.end, span.start + MOMENT_S))
        self._free[first:last] = [free - count for free in self._free[first:last]]

    def give_back(self, count: int, span: Span) -> None:
        self.take(-count, span)

    def _cut(self, time: float) -> int:
        """The index of the step that begins at this time."""
        index = bisect_left(self._times, time)
        if index == len(self._times) or self._times[index] != time:
            self._times.insert(index, time)
            self._free.insert(index, self._free[index - 1])
        return index


def vlans_in_use(
    builder: RequestBuilder,
    ids: Set[int],
    needed_by: Callable[[str], int],
    extensions: Sequence[Span] = (),
    known: Mapping[str, float] | None = None,
) -> Iterator[tuple[float, int]]:
    """When ids come back, and how many. A job has its ids from the moment that it has nodes.

    `known` overrides the allocations of some jobs.
    """
    job_ends: dict[str, float] = {}
    for node, nodes in builder.machine.uses():
        if node.allocation:
            ends = [builder.due_back(node), job_ends.get(node.allocation.jobid, 0)]
            ends += [span.end for span in extensions if span.nodes & nodes]
            job_ends[node.allocation.jobid] = max(ends)
    job_ends |= known or {}
    held: dict[str, set[int]] = defaultdict(set)
    due: dict[int, float] = {}
    for node in (node for node in builder.machine.nodes if node.attachments):
        vlans = {attachment.vlan for attachment in node.attachments}
        if node.allocation:
            held[node.allocation.jobid] |= vlans
            time = job_ends[node.allocation.jobid]
        else:
            time = builder.due_back(node) if node.in_service else math.inf
        due |= {vlan: max(time, due.get(vlan, 0)) for vlan in vlans & ids}
    yield from ((time, 1) for time in due.values())
    for jobid, time in job_ends.items():
        if (missing := needed_by(jobid) - len(held.get(jobid, ()))) > 0:
            yield time, missing
