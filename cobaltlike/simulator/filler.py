"""A replay in which pre-emptable jobs never run out."""

import heapq
import math
from collections.abc import Callable, Sequence
from itertools import count, islice
from typing import NamedTuple

from cobaltlike.config.settings import SchedulerSettings
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.parsing.durations import parse_duration
from cobaltlike.parsing.text import quoted
from cobaltlike.planner.backfill import Plan, Tier, plan
from cobaltlike.planner.filling import fill, shortest_stay_s
from cobaltlike.planner.placement import Layout, Request
from cobaltlike.planner.preemption import Claim, Need, PreemptableRun, Victims, endings
from cobaltlike.planner.prefilter import SortedJobs
from cobaltlike.planner.timeline import Timeline
from cobaltlike.simulator.replay import FillerResult, Replay, ReplayResult
from cobaltlike.simulator.swf import Entry
from cobaltlike.simulator.testbed import Testbed

_NAME = "filler"  # Of its user and its image.


class Filler(NamedTuple):
    """The shape of every pre-emptable job. It uses all of its walltime, or of its grace."""

    nodes: int
    walltime_s: float


def parse_filler(text: str) -> Filler:
    nodes, _, walltime = text.partition("x")
    if not (nodes.isdecimal() and int(nodes) and walltime):
        raise ValueError(f"{quoted(text)} is not a number of nodes and a time, such as 2x4h")
    if (walltime_s := parse_duration(walltime)) < 1:
        raise ValueError(f"{quoted(text)} has a time of less than a second")
    return Filler(int(nodes), walltime_s)


class ReplayWithFiller(Replay):
    """Fills the machine from the first job's submission until the last one's end."""

    def __init__(
        self,
        jobs: Sequence[Entry],
        testbed: Testbed,
        settings: SchedulerSettings,
        filler: Filler,
        grace_s: float,
    ) -> None:
        super().__init__(jobs, testbed, settings)
        self._filler = filler
        self._grace_s = grace_s
        self._erase_s = testbed.firmware_s if testbed.standby else 0
        self._ids = count(len(jobs))
        self._jobs_left = len(jobs)
        self._runs: dict[int, PreemptableRun] = {}
        self._preempted: set[int] = set()
        self._claims: dict[str, Claim] = {}
        self._wake_at = math.inf
        self._done_node_s = self._lost_node_s = 0.0
        self._preemptions = 0

    def run(self, progress: Callable[[int], None] = lambda submitted: None) -> ReplayResult:
        result = super().run(progress)
        filled = FillerResult(self._done_node_s, self._lost_node_s, self._preemptions)
        return result._replace(filler=filled)

    def _next_event(self) -> float:
        return min(super()._next_event(), self._wake_at)

    def _plan(self, now: float) -> Plan:
        """Plan the log's jobs, and then start and end filler as the scheduler's cycle does."""
        if not self._jobs_left:
            return Plan()
        jobs, runs = list(self._waiting.values()), list(self._runs.values())
        releases = [*self._due_back.values(), *((run.back(now), run.nodes) for run in runs)]
        timeline = Timeline(now, self._free, releases)
        layout = self._deploys.layout(jobs, self._free)
        made = Plan()
        if jobs:
            tiers, rules = [self._ranking.tier(now, jobs)], self._ranking.rules
            victims = Victims(now, runs, releases)
            claims = [(self._waiting[int(key)], claim) for key, claim in self._claims.items()]
            made = plan(timeline, tiers, self._ask, rules, layout, victims=victims, claims=claims)
        self._claims = made.claims
        self._fill(timeline, layout, now)
        needs = [Need(span, key) for key, span in made.promises.items()]
        to_end = endings(now, list(self._runs.values()), needs) if needs else []
        for ending in to_end:
            if ending.time <= now:
                self._preempt(int(ending.id), now)
        times = [*(one.time for one in to_end), *(claim.start for claim in made.claims.values())]
        self._wake_at = min((time for time in times if time > now), default=math.inf)
        return made

    def _fill(self, timeline: Timeline, layout: Layout, now: float) -> None:
        fresh = self._fresh_jobs(timeline.free.bit_count() // self._filler.nodes, now)
        stay_s = shortest_stay_s(self._deploys.setup_s, self._grace_s)
        asks = map(self._asker, (self._filler.walltime_s, stay_s))
        filled = fill(
            timeline, self._claims.values(), list(fresh.values()), _in_order, asks, layout
        )
        for key, span in filled.starts.items():
            self._start_filler(fresh[key], span.nodes, now)

    def _fresh_jobs(self, many: int, now: float) -> dict[str, JobSummary]:
        """They are all alike, so a requeued one need not be told from a new one."""
        shape = _NAME, "default", JobState.QUEUED, *self._filler, now, _NAME
        return {str(i): JobSummary(i, *shape, preemptable=True) for i in islice(self._ids, many)}

    def _asker(self, stay_s: float) -> Callable[[JobSummary], Request]:
        duration_s = self._deploys.setup_s + stay_s + self._erase_s
        return lambda job: self._deploys.request(
            Request(str(job.id), job.nodes, duration_s, self._all), job
        )

    def _start_filler(self, job: JobSummary, nodes: int, now: float) -> None:
        without_write = self._deploys.jobs_without_write
        start = self._deploys.start(job, nodes, now)
        self._deploys.jobs_without_write = without_write  # That figure is of the log's jobs.
        self._free &= ~nodes
        due = start + job.walltime_s
        run = PreemptableRun(str(job.id), nodes, start, due, self._grace_s, self._erase_s)
        self._runs[job.id] = run
        heapq.heappush(self._endings, (due, job.id, job))

    def _preempt(self, jobid: int, now: float) -> None:
        run = self._runs[jobid]
        self._preempted.add(jobid)
        self._preemptions += 1
        self._end_at({jobid}, run.back(now) if run.since <= now else now)

    def _end_at(self, jobids: set[int], time: float) -> None:
        for jobid in jobids:
            self._runs[jobid] = self._runs[jobid]._replace(due=time)
        self._endings = [(time if i in jobids else due, i, job) for due, i, job in self._endings]
        heapq.heapify(self._endings)

    def _end(self, job: JobSummary, now: float) -> None:
        if not job.preemptable:
            super()._end(job, now)
            self._jobs_left -= 1
            if not self._jobs_left:
                self._end_at(set(self._runs), now)
                self._wake_at = math.inf
            return
        run = self._runs.pop(job.id)
        self._free |= run.nodes
        self._deploys.release(job, run.nodes, now)
        node_s = job.nodes * max(now - run.since, 0)
        if job.id in self._preempted:
            self._preempted.remove(job.id)
            self._lost_node_s += node_s
        else:
            self._done_node_s += node_s


def _in_order(jobs: Sequence[JobSummary]) -> list[Tier[JobSummary]]:
    return [Tier(SortedJobs(jobs))]
