"""A machine of like nodes, and a clock that jumps from event to event."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from cobaltlike.config.settings import Rebuild, SchedulerSettings
from cobaltlike.model.jobs import JobState, JobSummary, Usage
from cobaltlike.planner.backfill import plan
from cobaltlike.planner.placement import Layout, Request, by_loss
from cobaltlike.planner.priority import Ranking
from cobaltlike.planner.timeline import Timeline
from cobaltlike.planner.usage_history import UsageHistory
from cobaltlike.simulator.swf import Entry

#: A run that is shorter counts as this long in the bounded slowdown.
BOUND_S = 10


@dataclass(frozen=True)
class Testbed:
    """The simulated machine: its size, its build and boot times, and its rebuild policy."""

    nodes: int
    build_s: float = 0
    boot_s: float = 0  # After a build, or with the policy `never` after a change of image.
    rebuild: Rebuild = Rebuild.ALWAYS
    boot_aware: bool = True  # Else nodes are taken in the order of their names.


class ReplayResult(NamedTuple):
    """When each job of a replay started, and how much node time went into builds."""

    jobs: Sequence[Entry]
    starts: list[float]  # When each job's script starts.
    build_node_s: float

    @property
    def waits_s(self) -> list[float]:
        return [start - job.submitted for job, start in zip(self.jobs, self.starts, strict=True)]

    def figures(self) -> dict[str, float]:
        waits_s = self.waits_s
        pairs = zip(waits_s, self.jobs, strict=True)
        slowdowns = (max(1, (wait + job.run_s) / max(job.run_s, BOUND_S)) for wait, job in pairs)
        return {
            "jobs": len(self.jobs),
            "mean_wait": fmean(waits_s),
            "mean_bounded_slowdown": fmean(slowdowns),
            "max_wait": max(waits_s),
            "build_node_seconds": self.build_node_s,
        }


class _Disks:
    """Which nodes hold which image, for which user."""

    def __init__(self, testbed: Testbed) -> None:
        self._testbed = testbed
        self._masks: dict[tuple[str, str], int] = {}
        build_s = 0 if testbed.rebuild is Rebuild.NEVER else testbed.build_s
        self.setup_s = testbed.boot_s + build_s
        self.are_kept = self.setup_s > 0 and testbed.rebuild is not Rebuild.ALWAYS

    def holding(self, job: JobSummary) -> int:
        return self._masks.get(self._key(job), 0)

    def layout(self, waiting: Sequence[JobSummary], free: int) -> Layout:
        return Layout(overwrite_order=by_loss(self._masks, map(self._key, waiting), free))

    def write(self, job: JobSummary, nodes: int) -> None:
        if self.are_kept:
            others = ((key, mask & ~nodes) for key, mask in self._masks.items())
            self._masks = {key: mask for key, mask in others if mask}
            self._masks[self._key(job)] = self.holding(job) | nodes

    def _key(self, job: JobSummary) -> tuple[str, str]:
        return job.image, job.user if self._testbed.rebuild is Rebuild.USER_CHANGE else ""


class Replay:
    """Runs a log of jobs through the planner on simulated time.

    The planner is given each job as it was submitted. Its run time is told only at its end.
    """

    def __init__(self, jobs: Sequence[Entry], testbed: Testbed, settings: SchedulerSettings):
        self._entries = jobs
        self._testbed = testbed
        self._disks = _Disks(testbed)
        self._usage: dict[str, Usage] = {}
        self._usage_history = UsageHistory(self._usage, settings.half_life_s)
        self._ranking = Ranking(settings, self._usage_history)
        self._all = self._free = (1 << testbed.nodes) - 1
        self._waiting: dict[int, JobSummary] = {}
        self._requests: dict[int, Request] = {}
        self._due_back: dict[int, tuple[float, int]] = {}
        self._endings: list[tuple[float, int, JobSummary]] = []
        self._starts = [math.nan] * len(jobs)
        self._build_node_s = 0.0

    def run(self, progress: Callable[[int], None] = lambda submitted: None) -> ReplayResult:
        for index, entry in enumerate(self._entries):
            self._run_until(entry.submitted)
            self._submit(index, entry)
            self._schedule(entry.submitted)
            progress(index + 1)
        self._run_until(math.inf)
        return ReplayResult(self._entries, self._starts, self._build_node_s)

    def _run_until(self, time: float) -> None:
        while self._endings and (now := self._endings[0][0]) <= time:
            while self._endings and self._endings[0][0] == now:
                self._end(heapq.heappop(self._endings)[2], now)
            self._schedule(now)

    def _submit(self, index: int, entry: Entry) -> None:
        shape = entry.size, entry.requested_s, entry.submitted, entry.image
        job = JobSummary(
            index, entry.user, "default", JobState.QUEUED, *shape, project=entry.project
        )
        self._waiting[index] = job
        duration_s = job.walltime_s + self._disks.setup_s
        self._requests[index] = Request(str(index), job.nodes, duration_s, self._all)

    def _schedule(self, now: float) -> None:
        if not (self._free and self._waiting):
            return
        jobs = list(self._waiting.values())
        layout = Layout()
        ask: Callable[[JobSummary], Request] = lambda job: self._requests[job.id]  # noqa: E731
        if self._disks.are_kept and self._testbed.boot_aware:
            ask = self._ask_by_image
            layout = self._disks.layout(jobs, self._free)
        timeline = Timeline(now, self._free, list(self._due_back.values()))
        tiers = [self._ranking.tier(now, jobs)]
        for key, span in plan(timeline, tiers, ask, self._ranking.rules, layout).starts.items():
            self._start(self._waiting.pop(int(key)), span.nodes, now)

    def _ask_by_image(self, job: JobSummary) -> Request:
        holding = self._disks.holding(job)
        return self._requests[job.id]._replace(holding=holding, saving_s=self._disks.setup_s)

    def _start(self, job: JobSummary, nodes: int, now: float) -> None:
        stale = (nodes & ~self._disks.holding(job)).bit_count()
        start = self._starts[job.id] = now + self._disks.setup_s if stale else now
        self._build_node_s += stale * (self._disks.setup_s - self._testbed.boot_s)
        self._disks.write(job, nodes)
        self._free &= ~nodes
        del self._requests[job.id]
        self._due_back[job.id] = start + job.walltime_s, nodes
        heapq.heappush(self._endings, (start + self._entries[job.id].run_s, job.id, job))

    def _end(self, job: JobSummary, now: float) -> None:
        self._free |= self._due_back.pop(job.id)[1]
        start = self._starts[job.id]
        self._usage.update(self._usage_history.learn(job, start - job.submitted, now - start, now))
