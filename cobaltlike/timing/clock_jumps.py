"""Waits that began at a stored time, on a wall clock that may be set."""

from cobaltlike.timing.waiting import Clock

_JUMP_S = 1


class ClockJumpDetector:
    """Time in which we were down, or that the clock skipped, counts against nobody."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._since = clock.seconds()
        self._offset_s = self._since - clock.monotonic()
        self._jumps = 0

    def jumps(self) -> int:
        """How often the clock has been seen to jump."""
        self._look()
        return self._jumps

    def counted_from(self, began: float) -> float:
        """When a wait began. After a start or a jump, it begins again."""
        now = self._look()
        return began if self._since <= began <= now else self._since

    def has_jumped_since(self, began: float) -> bool:
        return self.counted_from(began) != began and self._jumps > 0

    def _look(self) -> float:
        before, now, after = self._clock.monotonic(), self._clock.seconds(), self._clock.monotonic()
        # Between two readings, so that being held up here does not look like a jump.
        if before - _JUMP_S < now - self._offset_s < after + _JUMP_S:
            return now
        self._since, self._offset_s, self._jumps = now, now - after, self._jumps + 1
        return now
