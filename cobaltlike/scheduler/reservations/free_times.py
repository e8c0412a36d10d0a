"""At which times enough nodes are free for a reservation, given what is in its way."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from cobaltlike.planner.masks import union

ALL_NODES = -1


class Obstacle(NamedTuple):
    """What keeps a reservation off some nodes if it starts between two times, both left out."""

    after: float
    before: float
    nodes: int
    reason: str

    def holds_at(self, start: float) -> bool:
        return self.after < start < self.before


class Starts(NamedTuple):
    """A reservation may start at `first`, and at each whole minute up to `last`."""

    first: float
    last: float


def taken_at(obstacles: Iterable[Obstacle], start: float) -> int:
    return union(one.nodes for one in obstacles if one.holds_at(start))


def free_starts(
    obstacles: Sequence[Obstacle], eligible: int, count: int, since: float, until: float
) -> list[Starts]:
    """The starts at which `count` eligible nodes are free. It tries `since`, and whole minutes."""
    end = _minute_after(until)
    periods = [
        (
            since if one.after < since else min(_minute_after(one.after), end),
            end if one.before > end else 60 * math.ceil(one.before / 60),
            one.nodes,
        )
        for one in obstacles
        if one.before > since and one.after < until
    ]
    times = sorted({since, end, *(time for period in periods for time in period[:2])})
    steps = [(bisect_left(times, a), bisect_left(times, b), nodes) for a, b, nodes in periods]
    taken = _unions(steps, len(times) - 1)
    found = []
    for fits, run in groupby(
        range(len(taken)), key=lambda step: (eligible & ~taken[step]).bit_count() >= count
    ):
        if fits and since <= until:
            numbers = list(run)
            first = times[numbers[0]]
            found.append(Starts(first, max(first, times[numbers[-1] + 1] - 60)))
    return found


def _minute_after(time: float) -> float:
    return 60 * (time // 60 + 1)


def _unions(ranges: Iterable[tuple[int, int, int]], size: int) -> list[int]:
    """For each of `size` steps, the union of the masks whose ranges hold it, by a segment tree."""
    tree = [0] * (2 * size)
    for first, end, mask in ranges:
        low = first + size
        high = end + size
        while low < high:
            if low % 2:
                tree[low] |= mask
            if high % 2:
                tree[high - 1] |= mask
            low = (low + 1) // 2
            high //= 2
    for index in range(2, 2 * size):
        tree[index] |= tree[index // 2]
    return tree[size:]
