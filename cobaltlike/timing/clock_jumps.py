"""Noticing that the wall clock has been set."""

from cobaltlike.timing.waiting import Clock

_JUMP_S = 1


class ClockJumpDetector:
    """Notices restarts and clock jumps, so that deadlines can leave that time out."""

    def __init__(self, clock: Clock) -> None:
        #: The wall clock has run steadily from this time on: our start, or its last jump.
        self.steady_since = clock.seconds()
        self._clock = clock
        self._offset_s = self.steady_since - clock.monotonic()
        self._jumps = 0

    def jumps(self) -> int:
        """How often the clock has been seen to jump."""
        self.now()
        return self._jumps

    def now(self) -> float:
        """Read the wall clock, and note whether it has jumped."""
        # Between two readings, so that being held up here does not look like a jump.
        before, now, after = self._clock.monotonic(), self._clock.seconds(), self._clock.monotonic()
        if not before - _JUMP_S < now - self._offset_s < after + _JUMP_S:
            self.steady_since = now
            self._offset_s = now - after
            self._jumps += 1
        return now
