"""What the users do: a stream of jobs, reservations and deletions."""

import os
import random
import time
from contextlib import suppress
from pathlib import Path

from chaos.evidence import Submission
from chaos.testbed import MANAGED_IMAGE
from cobaltlike.faults import Fault

_SCRIPT = str(Path(__file__).with_name("job.sh"))
_IN_FLIGHT = 100
_RESERVED_FOR_S = 4


class Workload:
    """Submits and deletes jobs, and makes reservations, as users would."""

    def __init__(self, testbed, seed):
        self.submissions = []
        self.reservations = 0
        self._testbed = testbed
        self._seed = seed
        self._random = random.Random(f"users {seed}")
        self._reservation = None
        self._release_at = 0
        self._its_jobs = []
        self._deletions = []
        os.mkfifo(testbed.folder.path / "silence")
        (testbed.folder.path / "marks").touch()

    def step(self):
        """Returns whether there was room for more jobs."""
        self._delete(time.monotonic())
        if self._reservation and time.monotonic() > self._release_at:
            self._release()
        if len(self._call("get_jobs", [{"jobid": "*"}])) >= _IN_FLIGHT:
            return False
        if not self._reservation and self._random.random() < 0.2:
            self._reserve()
        self._submit(self._random.randint(1, 8))
        return True

    def finish(self):
        self._delete(float("inf"))
        if self._reservation:
            self._release()

    def _submit(self, count):
        first = len(self.submissions)
        plans = [self._plan(number) for number in range(first, first + count)]
        try:
            jobs = self._call("add_jobs", [spec for _, spec, _ in plans])
        except Fault as fault:
            if self._reservation is None or self._reservation not in str(fault):
                raise
            self._release()  # Its queue is not there yet, or no longer.
            return
        for (submission, spec, delete_in_s), job in zip(plans, jobs, strict=True):
            submission.jobid = job["jobid"]
            self.submissions.append(submission)
            if spec["queue"].startswith("R."):
                self._its_jobs.append(submission)
            if delete_in_s is not None:
                self._deletions.append((time.monotonic() + delete_in_s, submission))

    def _plan(self, number):
        """The same for the same seed and number, but for whether a reservation is there to use."""
        dice = random.Random(f"job {self._seed} {number}")
        beats = dice.choices([0, 3, 15, 150], [50, 30, 17, 3])[0]
        one = Submission(f"j{number}", status=dice.choice([0, 0, 0, 0, 3]))
        one.overruns = dice.random() < 0.02
        queue = dice.choices(["default", "far", "reserved"], [84, 8, 8])[0]
        if queue == "reserved":
            queue = f"R.{self._reservation}" if self._reservation else "default"
        arguments = self._testbed.folder.path, one.key, 10**6 if one.overruns else beats, one.status
        spec = {
            "submit_key": one.key,
            "jobname": one.key,
            "queue": queue,
            "nodes": dice.choice([1, 1, 1, 2, 2, 4] if queue == "default" else [1, 2]),
            "walltime": 2 / 60 if one.overruns else 5,
            "command": _SCRIPT,
            "args": list(map(str, arguments)),
            "outputdir": "/",
            **dict.fromkeys(["outputpath", "errorpath", "cobalt_log_file"], os.devnull),
        }
        if dice.random() < 0.2 and queue != "far":
            spec["kernel"] = "experimental"
        elif dice.random() < 0.3 and queue != "far":
            spec["kernel"] = MANAGED_IMAGE
        return one, spec, dice.uniform(0, 4) if dice.random() < 0.08 else None

    def _delete(self, until):
        due = [submission for moment, submission in self._deletions if moment <= until]
        self._deletions = [pair for pair in self._deletions if pair[0] > until]
        for submission in due:
            submission.deleted = True
            self._call("del_jobs", [{"jobid": submission.jobid}], self._random.random() < 0.3)

    def _reserve(self):
        self.reservations += 1
        self._reservation = f"res{self.reservations}"
        self._release_at = time.monotonic() + _RESERVED_FOR_S
        start = time.time() + self._testbed.offset_s
        spec = {"name": self._reservation, "start": start, "duration": 900, "nodecount": 3}
        with suppress(Fault):  # There may be no nodes, or this call may be a repeat.
            self._testbed.call("scheduler", "add_reservations", [spec])

    def _release(self):
        self._testbed.call("scheduler", "del_reservations", [{"name": self._reservation}])
        self._call(
            "del_jobs", [{"queue": f"R.{self._reservation}"}]
        )  # Or they would wait for ever.
        for submission in self._its_jobs:
            submission.deleted = True
        self._reservation = None
        self._its_jobs = []

    def _call(self, method, *arguments):
        return self._testbed.call("queue-manager", method, *arguments)
