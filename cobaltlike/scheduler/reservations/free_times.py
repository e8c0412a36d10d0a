"""At which times enough nodes are free for a reservation, given what is in its way."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from cobaltlike.model.reservations import Reservation
from cobaltlike.planner.masks import union
from cobaltlike.scheduler.reservations.overlap import COMPARED_WINDOWS, SHIFT_S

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


def obstacles_of(
    other: Reservation, nodes: int, wanted: Reservation, since: float, until: float
) -> Iterator[Obstacle]:
    """Another reservation's windows that end after `since`. Both take their nodes ahead.

    A recurring one is in the way for good if its gaps are too short, or after very many windows.
    """
    kind = "maintenance" if other.is_maintenance else "reservation"
    reason = f"{kind} {other.name} is in the way"
    gap_s = (other.cycle_s or math.inf) - other.duration_s + SHIFT_S * other.keeps_local_time
    has_gaps = other.lead_s + wanted.lead_s + wanted.duration_s <= gap_s
    for number, (start, end) in enumerate(other.windows(since), 1):
        after = start - other.lead_s - wanted.duration_s
        if after >= until:
            return
        if not has_gaps or number == COMPARED_WINDOWS:
            yield Obstacle(after, math.inf, nodes, reason)
            return
        yield Obstacle(after, end + wanted.lead_s, nodes, reason)


def advice(wanted: Reservation, starts: Sequence[Starts], until: float) -> str:
    """For a refusal, from the starts that fit after the wanted one."""
    if not starts:
        return f"no start fits up to {wanted.shown(until)}"
    return f"the earliest start that fits from then on is '{wanted.shown(starts[0].first)}'"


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
