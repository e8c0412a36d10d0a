"""What is under way, so that a fault can be aimed at it, and counted only if it met something."""

import time
from contextlib import suppress

from chaos.marks import Marks
from cobaltlike.faults import Fault
from cobaltlike.lab.faults import faulty

_FRESH_S = 0.5  # A script leaves a mark every 0.1 s.


class Activity:
    """Each method returns something that is under way, or nothing."""

    def __init__(self, testbed):
        self._testbed = testbed
        self._marks = Marks(testbed.folder.path / "marks")

    def script(self):
        return "a running script" if self._running() else ""

    def waiting_job(self):
        with suppress(Fault):
            if self._testbed.call_once("queue-manager", "get_jobs", [{"state": "queued"}]):
                return "a waiting job"
        return ""

    def busy_nodes(self):
        """The rack's healthy nodes under a script, those under the oldest first."""
        healthy = self._testbed.pools.keys() - faulty(self._testbed.folder)
        return [node for run in self._running() for node in run.nodes if node in healthy]

    def _running(self):
        fresh = time.time() - _FRESH_S
        return [run for run in self._marks.runs() if run.last > fresh and run.status is None]
