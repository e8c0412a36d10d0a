"""One campaign, from the first job to the verdict."""

import json
import threading
import time
from dataclasses import asdict

from chaos import checker, figures
from chaos.evidence import NEVER
from chaos.gathering import gather
from chaos.injector import Injector
from chaos.testbed import Testbed
from chaos.workload import Workload

_STALLED_S = 180
_DEAL_EVERY_S = 0.1
_SHOWN = 10


class Campaign:
    """Runs a workload under injected faults, and collects the evidence."""

    def __init__(self, path, options):
        self._options = options
        self._testbed = Testbed(path, options.plant, options.nodes, options.apart)
        self._workload = Workload(self._testbed, options.seed)
        self._injector = Injector(self._testbed, options.seed, options.only)
        self._enough = threading.Event()

    def run(self):
        """The figures, and the violations."""
        began = time.monotonic()
        try:
            self._testbed.start()
            self._workload.start()
            seconds = self._storm()
            seen = gather(self._testbed, self._workload, self._injector.injections)
        finally:
            self._testbed.close()
        (self._testbed.folder.path / "evidence.json").write_text(json.dumps(asdict(seen)))
        violations = checker.check(seen) | {"never_crashes": list(self._crashes())}
        return {
            "seconds": round(time.monotonic() - began),
            "seconds of faults": round(seconds),
            **figures.of(seen),
            **self._injector.figures(),
            "violations": {rule: _abridged(found) for rule, found in violations.items() if found},
        }

    def _storm(self):
        """Returns its seconds. It ends early if jobs stop flowing, and the checker says why."""
        began = time.monotonic()
        dealer = threading.Thread(target=self._deal)
        dealer.start()
        try:
            flowed_at = time.monotonic()
            while self._is_short() and time.monotonic() < flowed_at + _STALLED_S:
                if self._step():
                    flowed_at = time.monotonic()
                else:
                    time.sleep(0.2)
            self._workload.finish()
        finally:
            self._enough.set()
            dealer.join()
            self._injector.end_faults()
        return time.monotonic() - began

    def _step(self):
        """Once there have been enough jobs, the queue is kept short, so that the end comes soon."""
        jobs = self._workload.submissions
        is_enough = len(jobs) >= self._options.jobs
        if is_enough and 2 * sum(job.life.last == NEVER for job in jobs) > self._options.nodes:
            self._workload.attend()
            return False
        return self._workload.step()

    def _is_short(self):
        options = self._options
        jobs = len(self._workload.submissions)
        return jobs < options.jobs or self._injector.counted().total() < options.faults

    def _deal(self):
        """The faults wait for the jobs, so that each job meets as many on a slow machine."""
        options = self._options
        while not self._enough.wait(_DEAL_EVERY_S):
            share = min(len(self._workload.submissions) / options.jobs, 1)
            if self._injector.counted().total() < share * options.faults:
                self._injector.deal()

    def _crashes(self):
        """A daemon that cannot start on a full disk, and says so, has not crashed."""
        yield from self._injector.errors
        for name, _, words in self._testbed.processes.deaths:
            if "cannot open" not in words:
                yield f"{name} ended by itself: {words}"
        for log in self._testbed.folder.logs.iterdir():
            if count := log.read_text(errors="replace").count("Traceback"):
                yield f"{log.name} has {count} tracebacks"


def _abridged(findings):
    return findings[:_SHOWN] + [f"and {len(findings) - _SHOWN} more"] * (len(findings) > _SHOWN)
