"""How much of something is held at each time from now on."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

_ROUNDING = 1e-7


class Hold(NamedTuple):
    """An amount that is held from `start` until just before `end`."""

    start: float
    end: float
    amount: float


class Tally:
    """The sum of some holds, as a step function of time."""

    def __init__(self, holds: Iterable[Hold] = ()) -> None:
        steps = defaultdict(float, {-math.inf: 0.0})
        for start, end, amount in holds:
            if start < end:
                steps[start] += amount
                steps[end] -= amount
        self._times = sorted(steps)
        self._levels = list(accumulate(map(steps.__getitem__, self._times)))

    def add(self, hold: Hold) -> None:
        first = self._step_at(hold.start)
        last = self._step_at(hold.end)
        self._levels[first:last] = [level + hold.amount for level in self._levels[first:last]]

    def at(self, time: float) -> float:
        return self._levels[bisect_right(self._times, time) - 1]

    def peak(self, start: float, end: float) -> float:
        first = bisect_right(self._times, start) - 1
        return max(self._levels[first : max(bisect_left(self._times, end), first + 1)])

    def has_room(self, hold: Hold, most: float) -> bool:
        return fits(self.peak(hold.start, hold.end) + hold.amount, most)

    def earliest(self, hold: Hold, most: float) -> float:
        """The first start, from its own on, with which there is room for a hold. It may be inf."""
        start, length = hold.start, hold.end - hold.start
        for step in range(bisect_right(self._times, start) - 1, len(self._times)):
            if self._times[step] >= start + length:
                break
            if not fits(self._levels[step] + hold.amount, most):
                start = self._times[step + 1] if step + 1 < len(self._times) else math.inf
        return start

    def shortages(self, amount: float, most: float) -> list[tuple[float, float]]:
        """The start and the end of each step in which there is no room for this amount."""
        steps = zip(self._times, [*self._times[1:], math.inf], self._levels, strict=True)
        return [(start, end) for start, end, level in steps if not fits(level + amount, most)]

    def _step_at(self, time: float) -> int:
        step = bisect_left(self._times, time)
        if self._times[step : step + 1] != [time]:
            self._times.insert(step, time)
            self._levels.insert(step, self._levels[step - 1])
        return step


def fits(amount: float, most: float) -> bool:
    return amount <= most + _ROUNDING
