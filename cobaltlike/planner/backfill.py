"""Backfill: start jobs out of order, as long as that delays no protected job.

A promise is the nodes and the start time that a plan keeps for a protected job. Slurm calls it a
backfill reservation. A claim is a promise to a job that only pre-emptable jobs hold up.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Generic, NamedTuple, Protocol, TypeVar

from cobaltlike.planner.machine import Machine
from cobaltlike.planner.masks import union
from cobaltlike.planner.placement import Assignment, Layout, Request, place, place_later
from cobaltlike.planner.preemption import Claim, Victims
from cobaltlike.planner.prefilter import Prefilter, SortedJobs
from cobaltlike.planner.start_search import StartSearch
from cobaltlike.planner.timeline import Span, Timeline
from cobaltlike.planner.vlans import VlanTimeline

J = TypeVar("J")
Ask = Callable[[J], Request]

MAX_PROMISES = 100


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

    def rules_out_own(self, request: Request) -> tuple[bool, bool] | None:
        """If it was stopped for its user's sake: whether any size, and any walltime, would be."""


@dataclass
class Plan:
    """The jobs that start now, and the promises to those that wait, by job id."""

    starts: dict[str, Span] = field(default_factory=dict)
    promises: dict[str, Span] = field(default_factory=dict)
    roles: dict[str, Assignment] = field(default_factory=dict)  # Of those that have roles.
    short_of_vlans: set[str] = field(default_factory=set)  # VLAN ids set these promises' starts.
    claims: dict[str, Claim] = field(default_factory=dict)  # The promises that are claims.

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
    victims: Victims | None = None,
    claims: Sequence[tuple[J, Claim]] = (),
) -> Plan:
    """Plan the waiting jobs, best tier first. A job that can never fit blocks no other.

    The `claims` of the last plan come before all else, as if their jobs had started then.
    """
    planner = _Planner(timeline, ask, rules, layout, limits, vlans, victims)
    for job, claim in claims:
        planner.renew(job, claim)
    return planner.run(iter(tiers))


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
        victims: Victims | None,
    ) -> None:
        self._timeline = timeline
        self._ask = ask
        self._rules = rules
        self._layout = layout
        self._limits = limits
        self._vlans = vlans
        self._victims = victims
        self._search = StartSearch(timeline, vlans, victims)
        self._plan = Plan(short_of_vlans=self._search.short_of_vlans)
        self._protected: Counter[Hashable] = Counter()
        self._aged_jobs: Counter[Hashable] = Counter()
        self._not_before = timeline.now
        self._rank_filter = layout.prefilter()  # For a start, or a protected job's promise.
        self._age_filter = layout.prefilter()  # For an aged job's promise.

    def renew(self, job: J, claim: Claim) -> None:
        """Start a job on the nodes that it has claimed, or keep them for it if that can be."""
        now = self._timeline.now
        request = self._ask(job).among(claim.nodes)
        if claim.start <= now and self._start(request):
            return
        span = self._search.earliest(request, claim.start)
        if span and span.start <= claim.lapses(now) and self._admits(request, span.end):
            self._keep_claim(request, span, claim)
            self._rank_filter.spare(job)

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

    @property
    def _claimable(self) -> int:
        return self._victims.claimable & ~self._search.claimed if self._victims else 0

    def _is_over(self) -> bool:
        if self._timeline.free or self._claimable:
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
        if request.id in self._plan.claims or request.id in self._plan.starts:
            pass
        elif not self._may_promise(request, self._aged_jobs, self._rules.aged_jobs):
            self._age_filter.refuse(job, any_size=True, any_walltime=True)
        elif due <= self._timeline.now and (self._start(request) or self._claim(request)):
            pass
        elif self._promise(request, due):
            self._aged_jobs[request.competes_for] += 1
            self._rank_filter.spare(job)  # Its promise keeps room that others of its kind lack.
        else:
            self._skip_alike(self._age_filter, job, request)

    def _consider(self, job: J) -> None:
        timeline = self._timeline
        request = self._ask(job)
        may_promise = self._may_promise(request, self._protected, self._rules.protected)
        if request.id in self._plan.starts:
            return
        if request.id in self._plan.claims:
            self._start_early(request)
            return
        if not may_promise and request.size > (timeline.free | self._claimable).bit_count():
            self._rank_filter.refuse(job, any_walltime=True)
            return
        promised = self._give_back(request)
        is_placed = self._start(request) or self._claim(request)
        if is_placed or (may_promise and self._protect(request)):
            if promised:  # It has left a gap.
                self._rank_filter.forget()
                self._age_filter.forget()
        elif promised:
            self._keep(request, promised, self._plan.promises)
        else:
            self._skip_alike(self._rank_filter, job, request)

    def _give_back(self, request: Request) -> Span | None:
        if promised := self._plan.promises.pop(request.id, None):
            self._timeline.give_back(promised)
            if self._vlans and request.vlans:
                self._vlans.give_back(request.vlans, promised)
        return promised

    def _start_early(self, request: Request) -> None:
        """For a job with a claim, whose nodes or others may be free before its time."""
        if request.size > self._timeline.free.bit_count():
            return
        claimed = self._give_back(request)
        if self._start(request):
            self._search.claimed &= ~self._plan.claims.pop(request.id).nodes
            self._rank_filter.forget()
            self._age_filter.forget()
        elif claimed:
            self._keep(request, claimed, self._plan.promises)

    def _claim(self, request: Request) -> bool:
        """Keep nodes for a job that only pre-emptable jobs hold up.

        It takes other nodes if those are back sooner.
        """
        victims, now = self._victims, self._timeline.now
        if victims is None or self._is_closed(request):
            return False
        within_reach = request.eligible & (self._timeline.free | self._claimable)
        if within_reach.bit_count() < request.size:
            return False
        span = self._search.earliest(request.among(within_reach), now)
        if span is None or span.start > victims.horizon or not self._admits(request, span.end):
            return False
        span = self._search.earliest(request.among(~victims.overdue), now)
        if span:
            self._keep_claim(request, span, Claim(span.start, 0, span.start - now))
        return span is not None

    def _keep_claim(self, request: Request, span: Span, claim: Claim) -> None:
        nodes = self._keep_promise(request, span)
        self._plan.claims[request.id] = claim._replace(nodes=nodes)
        self._search.claimed |= nodes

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
        if self._is_closed(request) or not self._admits(request, now + request.duration_s):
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

    def _is_closed(self, request: Request) -> bool:
        now = self._timeline.now
        return self._not_before > now or bool(request.opens and request.opens(now) != now)

    def _has_vlans(self, request: Request, duration_s: float) -> bool:
        if not (request.vlans and self._vlans):
            return True
        now = self._timeline.now
        return self._vlans.has(request.vlans, now, now + duration_s)

    def _promise(self, request: Request, after: float) -> bool:
        if not self._admits(request, math.inf):
            return False
        span = self._search.earliest(request, after)
        if span is None or not self._admits(request, span.end):  # Beside a later reservation.
            return False
        self._keep_promise(request, span)
        return True

    def _keep_promise(self, request: Request, span: Span) -> int:
        """Choose among the span's nodes. Returns the choice."""
        free = self._timeline.free & ~self._search.claimed
        assignment = place_later(request, span.nodes, free, self._claimable)
        self._note_roles(request, assignment)
        self._keep(request, span._replace(nodes=union(assignment)), self._plan.promises)
        return union(assignment)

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

    def _skip_alike(self, prefilter: Prefilter, job: J, request: Request) -> None:
        limits = self._limits
        if limits and not limits.rules_out_larger(request):
            return
        if own := limits and limits.rules_out_own(request):
            prefilter.refuse(job, *own, personal=True)
        else:
            prefilter.refuse(job)


def _plain_count(request: Request, assignment: Assignment) -> int:
    roles = zip(request.roles or [request], assignment, strict=False)
    return sum((nodes & role.plain).bit_count() for role, nodes in roles)


def _needs_build(request: Request, free: int) -> bool:
    if request.roles:
        return any(_needs_build(role, free) for role in request.roles)
    ready = request.holding & request.eligible & free
    return not request.saving_s or ready.bit_count() < request.size
