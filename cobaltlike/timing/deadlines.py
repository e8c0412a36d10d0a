"""Waits that began at a stored time, on a wall clock that may be set.

deadline = deadlines.after(node.since, pool.boot_timeout_s)
if not deadline.has_passed:
    return deadline.at  # The reconciler calls again then.
"""

from typing import NamedTuple

from cobaltlike.timing.clock_jumps import ClockJumpDetector
from cobaltlike.timing.waiting import Clock


class Deadline(NamedTuple):
    """The end of a wait, as it stands at this moment."""

    at: float
    waited_s: float
    has_passed: bool


class Deadlines:
    """Works out a daemon's deadlines. No other code needs to know that the clock can jump."""

    def __init__(self, clock: Clock) -> None:
        self._detector = ClockJumpDetector(clock)
        self._reported_jumps = 0

    def after(self, began: float, length_s: float) -> Deadline:
        """For work that must be done in time. A restart or a jump gives it all its time again."""
        now = self._detector.now()
        since = began if self._is_steady(began, now) else self._detector.steady_since
        return Deadline(since + length_s, now - since, now >= since + length_s)

    def after_pause(self, began: float, length_s: float) -> Deadline:
        """For a pause, which goes on while we are down, and may end early after a jump."""
        now = self._detector.now()
        if began > now:
            return self.after(began, length_s)
        return Deadline(began + length_s, now - began, now >= began + length_s)

    def is_due(self, time: float, longest_s: float) -> bool:
        """Whether a stored time has come. One that is too far off is from before a jump back."""
        now = self._detector.now()
        return not now < time <= now + longest_s

    def can_measure_from(self, began: float) -> bool:
        """Whether the clock tells truly how much time has passed since then."""
        now = self._detector.now()
        return self._is_steady(began, now) or (began <= now and not self._detector.jumps())

    def have_moved(self) -> bool:
        """Whether the clock has jumped since the last call, which moves every deadline."""
        reported, self._reported_jumps = self._reported_jumps, self._detector.jumps()
        return reported != self._reported_jumps

    def _is_steady(self, began: float, now: float) -> bool:
        return self._detector.steady_since <= began <= now
