"""One campaign, from the first job to the verdict."""

import json
import threading
import time
from collections import Counter
from dataclasses import asdict

from chaos import checker, evidence
from chaos.evidence import Evidence, Injection, Rest
from chaos.injector import Injector
from chaos.testbed import Testbed
from chaos.workload import Workload

#: How long nothing may change before what is left counts as stuck. Periodic methods take 30 s.
_STUCK_S = 75
_SHOWN = 10


class Campaign:
    """Runs a workload under injected faults, and collects the evidence."""

    def __init__(self, path, seed, jobs, faults, only, plant, nodes):
        self._jobs = jobs
        self._faults = faults
        self._injections = []
        self._testbed = Testbed(path, self._reply_lost, plant, nodes)
        self._workload = Workload(self._testbed, seed)
        self._injector = Injector(self._testbed, seed, only, self._injections)
        self._enough = threading.Event()

    def run(self):
        """The figures, and the violations."""
        began = time.monotonic()
        self._testbed.start()
        try:
            self._storm()
            seen = self._gather()
        finally:
            self._testbed.close()
        (self._testbed.folder.path / "evidence.json").write_text(json.dumps(asdict(seen)))
        events = [event for job in seen.history for event in job["events"]]
        violations = checker.check(seen) | {"never_crashes": list(self._crashes())}
        return {
            "seconds": round(time.monotonic() - began),
            "jobs": len(seen.submissions),
            "outcomes": Counter(job["outcome"] for job in seen.history),
            "scripts run": len(seen.runs),
            "agent": Counter(event["event"] for event in seen.agent_events),
            "requeues": sum(e["reason"].startswith("requeued") for e in events),
            "reservations asked for": self._workload.reservations,
            "faults": len(seen.injections),
            "kinds": dict(sorted(Counter(f"{f.kind}:{f.detail}" for f in seen.injections).items())),
            "violations": {rule: _abridged(found) for rule, found in violations.items() if found},
        }

    def _storm(self):
        striker = threading.Thread(target=self._strike)
        striker.start()
        try:
            while len(self._workload.submissions) < self._jobs or self._is_short_of_faults(1):
                # Jobs wait for the faults to keep up, so that these are spread over all of them.
                if self._is_short_of_faults(self._progress() - 0.02):
                    time.sleep(0.5)
                if not self._workload.step():
                    time.sleep(0.2)
            self._workload.finish()
        finally:
            self._enough.set()
            striker.join()
            self._injector.end_faults()

    def _strike(self):
        while not self._enough.wait(0.25):
            if self._is_short_of_faults(self._progress()):
                self._injector.inject()

    def _progress(self):
        return min(len(self._workload.submissions) / self._jobs, 1)

    def _is_short_of_faults(self, share):
        return len(self._injections) < share * self._faults

    def _reply_lost(self, method):
        self._injections.append(Injection("drop", method, method, time.time()))

    def _gather(self):
        testbed = self._testbed
        deadline = 0
        fewest = None
        while (rest := evidence.read_rest(testbed)) != Rest():
            if fewest is None or len(rest.jobs) < fewest:
                deadline = time.monotonic() + _STUCK_S
                fewest = len(rest.jobs)
            if time.monotonic() > deadline:
                break
            time.sleep(0.5)
        rested_at = time.time()
        time.sleep(0.5)  # A script that still runs leaves a mark.
        runs = evidence.read_runs(testbed.folder.path / "marks")
        told = self._workload.submissions, self._injections
        power = evidence.read_power(testbed)
        history = evidence.read_history(testbed)
        return Evidence(
            *told, runs, power, history, rest, rested_at, evidence.read_agent_events(testbed)
        )

    def _crashes(self):
        """A daemon that cannot start on a full disk, and says so, has not crashed."""
        for name, _, words in self._testbed.deaths:
            if "cannot open" not in words:
                yield f"{name} ended by itself: {words}"
        for log in self._testbed.folder.logs.iterdir():
            if count := log.read_text(errors="replace").count("Traceback"):
                yield f"{log.name} has {count} tracebacks"


def _abridged(findings):
    return findings[:_SHOWN] + [f"and {len(findings) - _SHOWN} more"] * (len(findings) > _SHOWN)
