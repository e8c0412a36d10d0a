"""What the shepherd tells its follower: a signal's number, or "walltime SECONDS", on each line."""

import os
import select
import signal
import time
from collections import deque


class Orders:
    """The signals that have yet to reach the node, and the time that the script has left."""

    def __init__(self, pipe: int, walltime_s: float, ran_s: float) -> None:
        self.walltime_s = walltime_s
        #: Each with a key, by which the node knows one that it has had before.
        self.signals: deque[tuple[str, int]] = deque()
        self.is_ending = False
        self.is_killed = False
        self._pipe = pipe
        self._began = time.monotonic() - ran_s

    @property
    def left_s(self) -> float:
        return self._began + self.walltime_s - time.monotonic()

    def wait(self, timeout_s: float) -> None:
        """Take in what comes within this time. It returns as soon as anything has."""
        if not select.select([self._pipe], [], [], timeout_s)[0]:
            return
        if not (text := os.read(self._pipe, 65536).decode()):
            os._exit(0)  # The shepherd is gone, and the next one will have its own follower.
        for line in text.splitlines():
            word, _, value = line.partition(" ")
            if word == "walltime":
                self.walltime_s = float(value)
            else:
                self._add(int(word))

    def _add(self, number: int) -> None:
        # The first SIGTERM is repeated to each new follower, and the node may send it by itself.
        is_first_term = number == signal.SIGTERM and not self.is_ending
        self.signals.append(("term" if is_first_term else os.urandom(6).hex(), number))
        self.is_ending |= number in (signal.SIGTERM, signal.SIGKILL)
        self.is_killed |= number == signal.SIGKILL
