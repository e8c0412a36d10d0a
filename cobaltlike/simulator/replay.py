"""A machine of like nodes, and a clock that jumps from event to event."""

import heapq
import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from cobaltlike.config.settings import SchedulerSettings
from cobaltlike.model.jobs import JobState, JobSummary, Usage
from cobaltlike.model.projects import Project
from cobaltlike.planner.backfill import Plan, plan
from cobaltlike.planner.placement import Request
from cobaltlike.planner.priority import Ranking
from cobaltlike.planner.timeline import Timeline
from cobaltlike.planner.usage_history import UsageHistory
from cobaltlike.simulator.standby import DeploysFromStandby
from cobaltlike.simulator.swf import Entry
from cobaltlike.simulator.testbed import Deploys, DeploysOnDemand, Testbed

#: A run that is shorter counts as this long in the bounded slowdown.
BOUND_S = 10


class FillerResult(NamedTuple):
    """How much node time the pre-emptable jobs' scripts had."""

    done_node_s: float
    lost_node_s: float  # In the runs that were pre-empted.
    preemptions: int


class ReplayResult(NamedTuple):
    """When each job of a replay started, and how much node time went into builds."""

    jobs: Sequence[Entry]
    starts: list[float]  # When each job's script starts.
    build_node_s: float
    jobs_without_write: int
    nodes: int
    filler: FillerResult | None = None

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
            "jobs_without_write": self.jobs_without_write,
            **self._use_of_nodes(),
        }

    def _use_of_nodes(self) -> dict[str, float]:
        """Utilisation is the scripts' part of all node time, until the log's last job ends."""
        ends = (start + job.run_s for job, start in zip(self.jobs, self.starts, strict=True))
        all_node_s = self.nodes * (max(ends) - self.jobs[0].submitted)
        node_s = sum(job.size * job.run_s for job in self.jobs)
        if self.filler is None:
            return {"utilisation": node_s / all_node_s}
        done_s, lost_s, preemptions = self.filler
        return {
            "utilisation": (node_s + done_s + lost_s) / all_node_s,
            "useful_utilisation": (node_s + done_s) / all_node_s,
            "filler_node_seconds": done_s + lost_s,
            "lost_node_seconds": lost_s,
            "preemptions": preemptions,
        }


class Replay:
    """Runs a log of jobs through the planner on simulated time.

    The planner is given each job as it was submitted. Its run time is told only at its end.
    """

    def __init__(self, jobs: Sequence[Entry], testbed: Testbed, settings: SchedulerSettings):
        self._entries = jobs
        self._deploys: Deploys = (DeploysFromStandby if testbed.standby else DeploysOnDemand)(
            testbed
        )
        self._prepares = testbed.standby is not None
        self._prepare_at = math.inf
        self._usage: dict[str, Usage] = {}
        projects = {job.project: Project(job.project) for job in jobs if job.project}
        self._usage_history = UsageHistory(self._usage, settings.half_life_s, projects)
        self._ranking = Ranking(settings, self._usage_history)
        self._all = self._free = (1 << testbed.nodes) - 1
        self._waiting: dict[int, JobSummary] = {}
        self._requests: dict[int, Request] = {}
        self._due_back: dict[int, tuple[float, int]] = {}
        self._endings: list[tuple[float, int, JobSummary]] = []
        self._starts = [math.nan] * len(jobs)

    def run(self, progress: Callable[[int], None] = lambda submitted: None) -> ReplayResult:
        for index, entry in enumerate(self._entries):
            self._run_until(entry.submitted)
            self._submit(index, entry)
            self._schedule(entry.submitted)
            progress(index + 1)
        self._run_until(math.inf)
        costs = self._deploys.build_node_s, self._deploys.jobs_without_write
        return ReplayResult(self._entries, self._starts, *costs, self._all.bit_count())

    def _run_until(self, time: float) -> None:
        while self._endings or time < math.inf:
            now = self._next_event()
            if now > time:
                return
            while self._endings and self._endings[0][0] == now:
                self._end(heapq.heappop(self._endings)[2], now)
            self._schedule(now)

    def _next_event(self) -> float:
        return min(self._endings[0][0] if self._endings else math.inf, self._prepare_at)

    def _submit(self, index: int, entry: Entry) -> None:
        shape = entry.size, entry.requested_s, entry.submitted, entry.image
        job = JobSummary(
            index, entry.user, "default", JobState.QUEUED, *shape, project=entry.project
        )
        self._waiting[index] = job
        duration_s = job.walltime_s + self._deploys.setup_s
        self._requests[index] = Request(str(index), job.nodes, duration_s, self._all)

    def _schedule(self, now: float) -> None:
        made = self._plan(now)
        for key, span in made.starts.items():
            self._start(self._waiting.pop(int(key)), span.nodes, now)
        if self._prepares:
            spans = ((self._waiting[int(key)], span) for key, span in made.promises.items())
            promises = [(job, span.nodes & self._free) for job, span in spans]
            self._prepare_at = self._deploys.prepare(list(self._waiting.values()), promises, now)

    def _plan(self, now: float) -> Plan:
        if not (self._free and self._waiting):
            return Plan()
        jobs = list(self._waiting.values())
        layout = self._deploys.layout(jobs, self._free)
        timeline = Timeline(now, self._free, list(self._due_back.values()))
        tiers = [self._ranking.tier(now, jobs)]
        return plan(timeline, tiers, self._ask, self._ranking.rules, layout)

    def _ask(self, job: JobSummary) -> Request:
        return self._deploys.request(self._requests[job.id], job)

    def _start(self, job: JobSummary, nodes: int, now: float) -> None:
        start = self._starts[job.id] = self._deploys.start(job, nodes, now)
        self._free &= ~nodes
        del self._requests[job.id]
        self._due_back[job.id] = start + job.walltime_s, nodes
        heapq.heappush(self._endings, (start + self._entries[job.id].run_s, job.id, job))

    def _end(self, job: JobSummary, now: float) -> None:
        _, nodes = self._due_back.pop(job.id)
        self._free |= nodes
        self._deploys.release(job, nodes, now)
        start = self._starts[job.id]
        self._usage.update(self._usage_history.learn(job, start - job.submitted, now - start, now))
