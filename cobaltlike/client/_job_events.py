"""Waits for changes of jobs on the queue-manager's change feed."""

import math
import time
from collections.abc import Container
from numbers import Real

from cobaltlike.client._connection import Connection
from cobaltlike.faults import Unavailable
from cobaltlike.parsing.text import quoted

LONGEST_POLL_S = 20
#: Every job's changes are on the feed. This pause lets a busy site's add up between two polls.
_POLL_PAUSE_S = 0.005
RETRY_S = 0.1


def check_timeout(timeout: object) -> None:
    """Refuse a time-out that is no number. Users try text, since a walltime may be text."""
    if not isinstance(timeout, Real | None):
        raise TypeError(f"timeout is a number of seconds, not {quoted(timeout)}")


class Deadline:
    """The moment at which a time-out runs out. A time-out of None never does."""

    def __init__(self, timeout_s: float | None) -> None:
        self._at = math.inf if timeout_s is None else time.monotonic() + timeout_s

    @property
    def left_s(self) -> float:
        return max(self._at - time.monotonic(), 0)


class JobEvents:
    """A position in the queue-manager's change feed, from which to wait for changes."""

    def __init__(self, server: str | None, cursor: str | None = None) -> None:
        self._server = server
        self.cursor = cursor

    def listen(self, jobids: Container[int], wait_s: float) -> dict[int, str] | None:
        """Wait for these jobs to change. Returns their new states, or None if some were missed."""
        deadline = Deadline(min(wait_s, LONGEST_POLL_S))
        states: dict[int, str] = {}
        has_gap = False
        while True:
            left_s = deadline.left_s
            feed = Connection("queue-manager", self._server, patience_s=0, timeout_s=left_s + 10)
            try:
                page = feed.call("get_changes", self.cursor, left_s)
            except Unavailable:
                time.sleep(min(RETRY_S, left_s))
                return None
            self.cursor = page["cursor"]
            has_gap = has_gap or page["reset"]
            for table, key, job in page["changes"]:
                if table == "jobs" and key in jobids:
                    states[key] = job["state"] if job else "done"
            if not page["more"]:
                if has_gap or states or not deadline.left_s:
                    return None if has_gap else states
                time.sleep(_POLL_PAUSE_S)
