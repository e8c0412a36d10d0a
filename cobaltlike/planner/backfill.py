"""Backfill: start jobs out of order, as long as that delays no protected job.

A promise is the nodes and the start time that a plan keeps for a protected job. Slurm calls it a
backfill reservation.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Generic, NamedTuple, Protocol, TypeVar

from cobaltlike.planner.machine import Machine
from cobaltlike.planner.masks import union
from cobaltlike.planner.placement import Assignment, Layout, Request, place, place_later
from cobaltlike.planner.prefilter import SortedJobs
from cobaltlike.planner.timeline import Span, Timeline
from cobaltlike.planner.vlans import VlanTimeline

J = TypeVar("J")
Ask = Callable[[J], Request]

MAX_PROMISES = 100

_OPENINGS_TRIED = 100


class Tier(NamedTuple, Generic[J]):
    """Jobs of one score."""

    by_rank: SortedJobs[J]
    by_age: SortedJobs[J] = SortedJobs()  # The same jobs, oldest first.
    due: Callable[[J], float] = lambda job: 0  # Until when other jobs may overtake a job.


class Rules(NamedTuple):
    """The parameters of a scheduling policy."""

    protected: int = 1  # How many of the best-ranked waiting jobs are promised a start.
    aged_jobs: int = 0  # How many of the oldest jobs are promised one too.
    backfill: bool = True
    shortest_first: bool = False  # Once the promises are made, go on by duration.
    ready_first: bool = False  # In a tier, a job goes first if idle nodes have its image.
    thorough: bool = False  # Make the promises even if no node is free.


class RunLimits(Protocol):
    """Limits on what may run together."""

    def admits(self, request: Request, until: float) -> bool:
        """Whether it fits beside the jobs that run, and those promised a start before `until`."""

    def count(self, request: Request, start: float) -> None:
        """Count a job that starts now or is promised `start`. This replaces an earlier promise."""

    def rules_out_larger(self, request: Request) -> bool:
        """Whether skipping this job lets the planner skip larger jobs of its kind too."""


@dataclass
class Plan:
    """The jobs that start now, and the promises to those that wait, by job id."""

    starts: dict[str, Span] = field(default_factory=dict)
    promises: dict[str, Span] = field(default_factory=dict)
    roles: dict[str, Assignment] = field(default_factory=dict)  # Of those that have roles.
    short_of_vlans: set[str] = field(default_factory=set)  # VLAN ids set these promises' starts.

    def assignment(self, key: str) -> Assignment:
        return self.roles.get(key) or ((self.starts.get(key) or self.promises[key]).nodes,)


def plan(
    timeline: Timeline,
    tiers: Iterable[Tier[J]],
    ask: Ask[J],
    rules: Rules = Rules(),  # noqa: B008  It is immutable.
    layout: Layout = Layout(),  # noqa: B008
    limits: RunLimits | None = None,
    vlans: VlanTimeline | None = None,
) -> Plan:
    """Plan the waiting jobs, best tier first. A job that can never fit blocks no other."""
    return _Planner(timeline, ask, rules, layout, limits, vlans).run(iter(tiers))


def protected_starts(plan: Plan, machine: Machine) -> dict[str, float]:
    """For each free node that a waiting job is promised, when the first such job starts."""
    latest_first = sorted(plan.promises.values(), reverse=True)
    return {
        name: span.start
        for span in latest_first
        for name in machine.names(span.nodes & machine.free)
    }


class _Planner(Generic[J]):
    """Makes one plan.

    Jobs with different eligible nodes are protected separately, since they may not compete at all.
    """

    def __init__(
        self,
        timeline: Timeline,
        ask: Ask[J],
        rules: Rules,
        layout: Layout,
        limits: RunLimits | None,
        vlans: VlanTimeline | None,
    ) -> None:
        self._timeline = timeline
        self._ask = ask
        self._rules = rules
        self._layout = layout
        self._limits = limits
        self._vlans = vlans
        self._plan = Plan()
        self._protected: Counter[Hashable] = Counter()
        self._aged_jobs: Counter[Hashable] = Counter()
        self._not_before = timeline.now
        self._rank_filter = layout.prefilter()  # For a start, or a protected job's promise.
        self._age_filter = layout.prefilter()  # For an aged job's promise.

    def run(self, tiers: Iterator[Tier[J]]) -> Plan:
        if self._is_over():
            return self._plan
        rules = self._rules
        jobs = chain.from_iterable(map(self._open, tiers))
        for job in jobs:
            if self._is_over():
                return self._plan
            self._consider(job)
            if self._protected.total() >= rules.protected and not rules.backfill:
                return self._plan
            if self._protected.total() >= rules.protected and rules.shortest_first:
                break
        rest = list(jobs)
        for job in self._rank_filter.walk(
            SortedJobs(rest, [self._ask(job).duration_s for job in rest])
        ):
            if self._is_over():
                break
            self._consider(job)
        return self._plan

    def _is_over(self) -> bool:
        if self._timeline.free:
            return False
        return not self._rules.thorough or self._is_quota_used(
            self._protected, self._rules.protected
        )

    def _is_quota_used(self, promises: Counter[Hashable], most: int) -> bool:
        return promises.total() >= (
            max(MAX_PROMISES, most) if self._layout.is_mixed and most else most
        )

    def _may_promise(self, request: Request, promises: Counter[Hashable], most: int) -> bool:
        return promises[request.competes_for] < most and not self._is_quota_used(promises, most)

    def _open(self, tier: Tier[J]) -> Iterator[J]:
        for job in self._age_filter.walk(tier.by_age):
            if self._is_quota_used(self._aged_jobs, self._rules.aged_jobs):
                break
            self._consider_aged(job, tier.due(job))
        if not (self._rules.ready_first and self._layout.overwrite_order):
            yield from self._rank_filter.walk(tier.by_rank)
            return
        free = self._timeline.free
        built = self._layout.prefilter()
        for job in self._rank_filter.walk(tier.by_rank, built):
            if _needs_build(self._ask(job), free):
                built.refuse(job, any_walltime=True)
            else:
                yield job
        for job in self._rank_filter.walk(tier.by_rank):
            if _needs_build(self._ask(job), free):
                yield job

    def _consider_aged(self, job: J, due: float) -> None:
        request = self._ask(job)
        if not self._may_promise(request, self._aged_jobs, self._rules.aged_jobs):
            self._age_filter.refuse(job, any_size=True, any_walltime=True)
        elif due <= self._timeline.now and self._start(request):
            pass
        elif self._promise(request, due):
            self._aged_jobs[request.competes_for] += 1
            self._rank_filter.spare(job)  # Its promise keeps room that others of its kind lack.
        elif self._rules_out_larger(request):
            self._age_filter.refuse(job)

    def _consider(self, job: J) -> None:
        timeline = self._timeline
        request = self._ask(job)
        may_promise = self._may_promise(request, self._protected, self._rules.protected)
        if request.id in self._plan.starts:
            return
        if not may_promise and request.size > timeline.free.bit_count():
            self._rank_filter.refuse(job, any_walltime=True)
            return
        if promised := self._plan.promises.pop(request.id, None):
            timeline.give_back(promised)
            if self._vlans and request.vlans:
                self._vlans.give_back(request.vlans, promised)
        if self._start(request) or (may_promise and self._protect(request)):
            if promised:  # It has left a gap.
                self._rank_filter.forget()
                self._age_filter.forget()
        elif promised:
            self._keep(request, promised, self._plan.promises)
        elif self._rules_out_larger(request):
            self._rank_filter.refuse(job)

    def _protect(self, request: Request) -> bool:
        if not self._promise(request, self._not_before):
            return False
        self._protected[request.competes_for] += 1
        if not self._rules.backfill:
            self._not_before = self._plan.promises[request.id].start
        return True

    def _start(self, request: Request) -> bool:
        timeline = self._timeline
        now = self._timeline.now
        is_closed = self._not_before > now or (request.opens and request.opens(now) != now)
        if is_closed or not self._admits(request, now + request.duration_s):
            return False
        best: Assignment = ()
        for duration_s, wanted in request.durations():
            usable = timeline.free_for(duration_s) & wanted
            if usable.bit_count() < request.size or not self._has_vlans(request, duration_s):
                continue
            found = place(request, usable, duration_s, timeline.spoken_for(), self._layout)
            if found and _plain_count(request, found) >= _plain_count(request, best):
                best = found
            if best and not (request.standby or request.roles):
                break  # For the others, a shorter duration may bring readier nodes.
        if best:
            self._note_roles(request, best)
            span = Span(now, now + request.duration_with(best), union(best))
            self._keep(request, span, self._plan.starts)
        return bool(best)

    def _has_vlans(self, request: Request, duration_s: float) -> bool:
        if not (request.vlans and self._vlans):
            return True
        now = self._timeline.now
        return self._vlans.has(request.vlans, now, now + duration_s)

    def _promise(self, request: Request, after: float) -> bool:
        if not self._admits(request, math.inf):
            return False
        span = self._earliest(request, after)
        if span is None:
            return False
        assignment = place_later(request, span.nodes, self._timeline.free)
        self._note_roles(request, assignment)
        self._keep(request, span._replace(nodes=union(assignment)), self._plan.promises)
        return True

    def _earliest(self, request: Request, after: float) -> Span | None:
        for _ in range(_OPENINGS_TRIED):
            span = self._earliest_with_vlans(request, after)
            opens = span and (request.opens(span.start) if request.opens else span.start)
            if span is None or opens is None or opens == span.start:
                return None if opens is None else span
            after = opens
        return None

    def _earliest_with_vlans(self, request: Request, after: float) -> Span | None:
        span = self._earliest_nodes(request, after)
        if not (request.vlans and self._vlans):
            return span
        self._plan.short_of_vlans.discard(request.id)
        while span:
            start = self._vlans.earliest(request.vlans, request.duration_s, span.start)
            if start is None or start == span.start:
                return None if start is None else span
            span = self._earliest_nodes(request, start)
            if span and span.start == start:
                self._plan.short_of_vlans.add(request.id)
        return None

    def _earliest_nodes(self, request: Request, after: float) -> Span | None:
        size, duration_s = request.size, request.duration_s
        suffice = request.fills_roles if request.roles else None
        best = None
        for group in request.alike or [-1]:
            before = best.start if best else math.inf
            nodes = request.eligible & group
            best = self._timeline.earliest(size, duration_s, nodes, after, suffice, before) or best
        return best

    def _note_roles(self, request: Request, assignment: Assignment) -> None:
        if request.roles:
            self._plan.roles[request.id] = assignment

    def _keep(self, request: Request, span: Span, spans: dict[str, Span]) -> None:
        spans[request.id] = span
        self._timeline.take(span)
        if self._vlans and request.vlans:
            self._vlans.take(request.vlans, span)
        if self._limits:
            self._limits.count(request, span.start)

    def _admits(self, request: Request, until: float) -> bool:
        return self._limits is None or self._limits.admits(request, until)

    def _rules_out_larger(self, request: Request) -> bool:
        return self._limits is None or self._limits.rules_out_larger(request)


def _plain_count(request: Request, assignment: Assignment) -> int:
    roles = zip(request.roles or [request], assignment, strict=False)
    return sum((nodes & role.plain).bit_count() for role, nodes in roles)


def _needs_build(request: Request, free: int) -> bool:
    if request.roles:
        return any(_needs_build(role, free) for role in request.roles)
    ready = request.holding & request.eligible & free
    return not request.saving_s or ready.bit_count() < request.size
