"""What is under way, so that a fault can be aimed at it, and counted only if it met something."""

import re
import threading
import time
from contextlib import suppress

from cobaltlike.faults import Fault
from cobaltlike.lab.faults import faulty

_FRESH_S = 0.6


class Activity:
    """Each method returns a few words about something that is under way, or nothing."""

    def __init__(self, testbed):
        self._testbed = testbed
        self._lock = threading.Lock()
        self._read_to = 0
        self._runs = {}  # The nodes of each script that has not ended, and its latest mark's time.

    def script(self):
        return "a running script" if self._running() else ""

    def waiting_job(self):
        with suppress(Fault):
            if self._testbed.call_once("queue-manager", "get_jobs", [{"state": "queued"}]):
                return "a waiting job"
        return ""

    def busy_nodes(self):
        """The healthy nodes under a script, those under the oldest first."""
        sick = faulty(self._testbed.folder)
        return [node for nodes in self._running() for node in nodes if node not in sick]

    def _running(self):
        with self._lock, open(self._testbed.folder.path / "marks", "rb") as marks:
            marks.seek(self._read_to)
            whole = marks.read().rpartition(b"\n")[0]
            self._read_to += len(whole) + bool(whole)
            for line in whole.decode().splitlines():
                _, run, moment, what, *more = line.split()
                if what == "start":
                    self._runs[run] = [[w for w in more if re.fullmatch(r"node\d+", w)], 0]
                if what == "end":
                    self._runs.pop(run, None)
                elif run in self._runs:
                    self._runs[run][1] = float(moment)
            fresh = time.time() - _FRESH_S
            return [nodes for nodes, last in self._runs.values() if last > fresh]
