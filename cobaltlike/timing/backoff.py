"""How long to wait before trying again.

backoff = Backoff(first_s=0.1, longest_s=5)
backoff.failed()    # 0.1, then 0.2, 0.4, ... and never more than 5
backoff.reset()     # after a success
"""


class Backoff:
    """A delay that doubles with each failure in a row. Without `longest_s`, it is constant."""

    def __init__(self, first_s: float, longest_s: float | None = None) -> None:
        #: Whether the last try failed. Callers log only the first failure of a series.
        self.is_failing = False
        self._first_s = first_s
        self._longest_s = first_s if longest_s is None else longest_s
        self._next_s = first_s

    def failed(self) -> float:
        """Count a failure, and return the seconds to wait."""
        delay_s = self._next_s
        self._next_s = self.delay_after(2 * delay_s)
        self.is_failing = True
        return delay_s

    def reset(self) -> None:
        self.is_failing = False
        self._next_s = self._first_s

    def delay_after(self, failing_s: float) -> float:
        """The seconds to wait, for a caller that knows how long it has failed but not how often."""
        return min(max(failing_s, self._first_s), self._longest_s)
