"""The jobs, nodes and reservations of one instant, put to the planner."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from heapq import nsmallest
from itertools import chain, islice
from typing import NamedTuple

from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.jobs import JobSummary, Queue
from cobaltlike.model.projects import may_use_reservation
from cobaltlike.model.reservations import Reservation, Window
from cobaltlike.model.roles import network_names
from cobaltlike.parsing.cron import cron
from cobaltlike.planner.backfill import Plan, Rules, Tier, plan
from cobaltlike.planner.filling import fill
from cobaltlike.planner.masks import union
from cobaltlike.planner.placement import Layout, Request
from cobaltlike.planner.preemption import Ending, PreemptableRun, Victims
from cobaltlike.planner.prefilter import Kind, SortedJobs
from cobaltlike.planner.priority import Ranking
from cobaltlike.planner.roles import suited_by_role
from cobaltlike.planner.timeline import Span, Timeline
from cobaltlike.planner.usage_history import UsageHistory
from cobaltlike.planner.vlans import VlanTimeline, vlans_in_use
from cobaltlike.scheduler.limits import Limit, Limits, limits_each_user
from cobaltlike.scheduler.preemptable import PreemptableJobs
from cobaltlike.scheduler.quotas import quotas_now
from cobaltlike.scheduler.state import SchedulerState

#: The plan ends with this window of a recurring reservation: a job that needs more fits in none.
WINDOWS_AHEAD = 30


class Schedule(NamedTuple):
    """A plan, with the limit that stopped each job and the reservation that each job uses."""

    plan: Plan
    stopped: dict[str, Limit]
    within: dict[str, Reservation]  # Of the jobs that start, or are promised a start, in one.
    endings: Sequence[Ending] = ()  # Of the pre-emptable jobs that must give way, now or later.

    def add(self, part: Plan, reservation: Reservation | None) -> None:
        """Take in the plan for one reservation's jobs, or for the others. The earliest wins."""
        whole = self.plan
        for key, span in (part.promises | part.starts).items():
            if key in whole.promises and whole.promises[key].start <= span.start:
                continue
            whole.promises[key] = span
            self.within.pop(key, None)
            whole.short_of_vlans.discard(key)
            if key in part.claims:
                whole.claims[key] = part.claims[key]
            if reservation:
                self.within[key] = reservation
            if key in part.roles:
                whole.roles[key] = part.roles[key]
            if key in part.short_of_vlans:
                whole.short_of_vlans.add(key)
        whole.starts |= {key: whole.promises.pop(key) for key in part.starts}


class _Candidates(NamedTuple):
    """The waiting jobs of one kind, in a queue that has a reservation."""

    kind: Kind
    suited: int  # The nodes that suit them, or one of their roles.
    least: int  # None of them can start on fewer nodes.
    jobs: list[JobSummary]


class Snapshot:
    """A copy of the jobs, queues, nodes and reservations, from which plans are made.

    `trial_job` is planned as if it had been submitted.
    """

    def __init__(self, db: SchedulerState, trial_job: JobSummary | None = None) -> None:
        self.now = db.clock.seconds()
        self.backlog = db.backlog.copy()
        self.jobs = self.backlog.jobs
        if trial_job:
            self.backlog.note(trial_job.id, trial_job)
        self.queues = dict(db.queues)
        self.reservations = list(db.reservations.values())
        self._reserved: dict[str, list[Span]] = {}
        self.leases = list(db.leases.values())
        self.enabled = db.enabled
        self.is_delegated = not db.enabled and db.switches.get("enabled", True)
        self.vlan_ids = db.settings.system.networks.vlans
        self.builder = db.builder()
        self.machine = self.builder.machine
        self.quotas = quotas_now(db, self.builder)
        graces_s = db.settings.queue_manager.preempt_grace_s, db.settings.system.kill_grace_s
        self.preemptable = PreemptableJobs(self.now, self.backlog, self.builder, *graces_s)
        settings = db.settings.scheduler
        self.projects = dict(db.projects)
        history = UsageHistory(dict(db.usage), settings.half_life_s, self.projects)
        self.ranking = Ranking(settings, history)

    @property
    def size(self) -> int:
        """How many jobs and windows of reservations a plan has to deal with."""
        return len(self.jobs) + sum(WINDOWS_AHEAD if r.cycle_s else 1 for r in self.reservations)

    def plan(
        self, rules: Rules, taken: Sequence[Span] = (), with_deferred: bool = False
    ) -> Schedule:
        """Plan the jobs of each reservation separately, and then all the other jobs.

        `with_deferred` adds promises for the jobs that may not begin yet, after all of those.
        Pre-emptable jobs come last.
        """
        runs = self.preemptable_runs
        if not (self.machine.free or rules.thorough or runs or self.backlog.claims):
            return Schedule(Plan(), {}, {})
        taken = self.preemptable.apart_from(taken)
        limits = self.limits(for_each=rules.thorough)
        whole = Schedule(Plan(), limits.stopped, {})
        has_networks = any(kind.networks or kind.roles for kind in self._kinds)
        vlans = self.vlans(taken) if has_networks else None
        has_fillers = any(kind.preemptable for kind in self._kinds)
        victims = Victims(self.now, runs, self.releases) if runs or has_fillers else None
        last, to_fill = [], []
        for reservation in [*self.reservations, None]:
            kinds = self._waiting_kinds(reservation, [*whole.plan.starts, *whole.plan.claims])
            fillers = self._take_preemptable(kinds) if has_fillers else {}
            deferred = self.deferred.keys() & kinds.keys()
            for jobid in deferred:
                del kinds[jobid]
            if not (kinds or fillers or (deferred and with_deferred)):
                continue
            timeline = self._timeline(reservation, taken)
            tiers = self._rank(self._jobs_of(kinds, reservation))
            claims = self.preemptable.claims_among(kinds)
            ask, layout = self.asker(reservation), self._layout(kinds)
            part = plan(timeline, tiers, ask, rules, layout, limits, vlans, victims, claims)
            whole.add(part, reservation)
            if deferred and with_deferred:
                last.append((reservation, timeline, deferred))
            if fillers:
                to_fill.append((reservation, timeline, fillers))
        for reservation, timeline, deferred in last:
            room = rules.protected - len(whole.plan.promises)
            soonest = nsmallest(room, deferred, key=lambda jobid: (self.deferred[jobid], jobid))
            tier = Tier(SortedJobs([self.jobs[jobid] for jobid in soonest]))
            ask = self.asker(reservation)
            later = Rules(room, thorough=True)
            part = plan(timeline, [tier], ask, later, Layout(), limits, vlans, victims)
            whole.add(part, reservation)
        if runs:
            whole = whole._replace(endings=self.endings(whole.plan, vlans))
        for reservation, timeline, fillers in to_fill:
            kinds = {i: kind for i, kind in fillers.items() if str(i) not in whole.plan.starts}
            jobs, layout = self._jobs_of(kinds, reservation), self._layout(kinds)
            windows = self._timeline(reservation, ()) if reservation else None
            asks = self.preemptable.askers(self.asker(reservation), windows)
            claimed = whole.plan.claims.values()
            part = fill(timeline, claimed, jobs, self._rank, asks, layout, limits, vlans)
            whole.add(part, reservation)
        return whole

    def endings(self, made: Plan, vlans: VlanTimeline | None = None) -> list[Ending]:
        """When pre-emptable jobs must be told to end, for this plan and for the reservations."""
        reserved = ((one, span) for one in self.reservations for span in self.reserved(one)[:1])
        return self.preemptable.endings(made, reserved, vlans)

    def vlans(self, taken: Sequence[Span] = ()) -> VlanTimeline:
        soonest = {run.id: run.back(self.now) for run in self.preemptable_runs}
        in_use = vlans_in_use(self.builder, self.vlan_ids, self._vlans_of, taken, soonest)
        return VlanTimeline(self.now, len(self.vlan_ids), in_use)

    def limits(self, for_each: bool = True) -> Limits:
        sizes = {int(key): len(nodes) for key, nodes in self.allocated.items() if key.isdecimal()}
        for job in map(self.jobs.__getitem__, self.backlog.active):
            sizes[job.id] = len(job.location) or job.nodes  # A pending lease has no location yet.
        use = self.quotas.use() if self.quotas else None
        return Limits(self.now, self.jobs, self.queues, sizes, for_each, self.reservations, use)

    def asker(self, reservation: Reservation | None) -> Callable[[JobSummary], Request]:
        reserved = self.machine.mask(reservation.nodes) if reservation else 0
        with_release = reservation is None or reservation.owner is not None
        ahead = reservation.image if reservation and self.now < reservation.start else None

        def ask(job: JobSummary) -> Request:
            allowed = reserved if reservation else self.machine.in_queue(job.queue)
            request = self.builder.request(job, allowed, with_release, ahead)
            if request.vlans > len(self.vlan_ids):
                request = request._replace(eligible=0)
            times = self.queues[job.queue].cron
            if job.id in self.deferred:
                return request._replace(opens=partial(_opens, self.deferred[job.id], times))
            return request._replace(opens=cron(times).next) if times else request

        return ask

    def opens(self, queue: Queue) -> float | None:
        """When a queue's `cron` next lets it start jobs."""
        return cron(queue.cron).next(self.now) if queue.cron else self.now

    def reserved(self, reservation: Reservation) -> list[Span]:
        """The periods in which other jobs must keep off a reservation's nodes."""
        if reservation.name not in self._reserved:
            nodes = self.machine.mask(reservation.nodes)
            windows = self._windows(reservation)
            spans = [Span(start - reservation.lead_s, end, nodes) for start, end in windows]
            if len(spans) == WINDOWS_AHEAD:
                spans[-1] = spans[-1]._replace(end=math.inf)
            self._reserved[reservation.name] = spans
        return self._reserved[reservation.name]

    def next_wakeup(self) -> float | None:
        """When the clock alone will next let a job start."""
        windows = (
            window for one in self.reservations for window in islice(one.windows(self.now), 2)
        )
        times = [time for window in windows for time in window]
        times += filter(None, map(self.opens, self.queues.values()))
        times += self.deferred.values()
        if overflowing := {name: q for name, q in self.queues.items() if q.overflow_s}:
            waiting = (job for job in self.startable if job.queue in overflowing)
            times += filter(None, (overflowing[job.queue].leases_from(job) for job in waiting))
        return min((time for time in times if time > self.now), default=None)

    @cached_property
    def allocated(self) -> dict[str, list[str]]:
        """The nodes that a pass, or another scheduler, has held for jobs that have not started."""
        allocated: dict[str, int] = {}
        for node, nodes in self.machine.uses():
            if node.allocation and node.allocation.group is None:
                allocated[node.allocation.jobid] = allocated.get(node.allocation.jobid, 0) | nodes
        return {jobid: self.machine.names(nodes) for jobid, nodes in allocated.items()}

    @cached_property
    def deferred(self) -> dict[int, float]:
        """The queued jobs whose `begin` is still to come, with that time."""
        return {key: time for key, time in self.backlog.begins.as_dict().items() if time > self.now}

    @cached_property
    def startable(self) -> list[JobSummary]:
        queued = self.jobs.among(self.backlog.kinds.as_dict())
        later = self.deferred.keys() | map(int, self.backlog.claims)
        return [job for job in queued if job.id not in later and self.queue_starts_jobs(job.queue)]

    @property
    def preemptable_runs(self) -> list[PreemptableRun]:
        return self.preemptable.runs

    @cached_property
    def releases(self) -> list[tuple[float, int]]:
        """When the busy nodes are due back, those of pre-emptable jobs at the soonest."""
        return self.preemptable.soonest(self.builder.releases())

    def may_start(self, key: str) -> bool:
        """Whether `key` is the id of a job that may start. An allocation may have any name."""
        kind = self.backlog.kinds.get(int(key)) if key.isdecimal() else None
        if kind is None or int(key) in self.deferred:
            return False
        return self.queue_starts_jobs(kind.queue)

    def queue_starts_jobs(self, queue: str) -> bool:
        return queue in self.queues and self.queues[queue].starts_jobs

    def _waiting_kinds(
        self, reservation: Reservation | None, gone: Iterable[str]
    ) -> dict[int, Kind]:
        """The kinds of the jobs that wait for nodes of the rack, or of a reservation."""
        kinds = self._in_reservation(reservation) if reservation else self._on_own_nodes()
        for key in filter(str.isdecimal, [*gone, *self.allocated] if kinds else ()):
            kinds.pop(int(key), None)
        return kinds

    def _take_preemptable(self, kinds: dict[int, Kind]) -> dict[int, Kind]:
        """Take the pre-emptable jobs out of `kinds`. Returns those of them that may begin.

        A requeued one waits until the nodes of its last run have been released.
        """
        later = self.deferred.keys() | {int(run.id) for run in self.preemptable_runs}
        found = [jobid for jobid, kind in kinds.items() if kind.preemptable]
        taken = ((jobid, kinds.pop(jobid)) for jobid in found)
        return {jobid: kind for jobid, kind in taken if jobid not in later}

    def _jobs_of(self, kinds: dict[int, Kind], reservation: Reservation | None) -> list[JobSummary]:
        return [self.jobs[i] for i in sorted(kinds)] if reservation else self.jobs.among(kinds)

    def _rank(self, jobs: Sequence[JobSummary]) -> Iterator[Tier[JobSummary]]:
        return self.ranking.tiers(self.now, jobs, self.queues)

    def _layout(self, kinds: dict[int, Kind]) -> Layout:
        layout = self.builder.layout(set(kinds.values()))
        return layout._replace(kinds=kinds, impersonal=self._impersonal)

    def _on_own_nodes(self) -> dict[int, Kind]:
        admitted = self._admitted
        kinds = self.backlog.kinds.as_dict() if admitted else {}
        if admitted == self._kinds:
            return kinds
        return {jobid: kind for jobid, kind in kinds.items() if kind in admitted}

    def _in_reservation(self, reservation: Reservation) -> dict[int, Kind]:
        """This looks only at the jobs of its queue, since there may be very many reservations."""
        if not (candidates := self._by_reserved_queue.get(reservation.queue)):
            return {}
        nodes = self.machine.mask(reservation.nodes)
        return {
            job.id: kind
            for kind, suited, least, jobs in candidates
            if (suited & nodes).bit_count() >= least and reservation.is_for(kind.queue, kind.user)
            if may_use_reservation(self.projects, reservation.project, kind.project)
            for job in jobs
        }

    @cached_property
    def _by_reserved_queue(self) -> dict[str | None, list[_Candidates]]:
        queues = {one.queue for one in self.reservations}
        alike: dict[Kind, list[JobSummary]] = {k: [] for k in self._admitted if k.queue in queues}
        for jobid, kind in self.backlog.kinds.as_dict().items() if alike else ():
            if kind in alike:
                alike[kind].append(self.jobs[jobid])
        found: dict[str | None, list[_Candidates]] = {}
        for kind, jobs in alike.items():
            smallest = min(job.nodes for job in jobs)
            least = min(FailurePolicy.of(kind.attrs).min_nodes or smallest, smallest)
            candidates = _Candidates(kind, union(suited_by_role(self.machine, kind)), least, jobs)
            found.setdefault(kind.queue, []).append(candidates)
        return found

    @cached_property
    def _admitted(self) -> set[Kind]:
        """The kinds whose queues start jobs on our own nodes."""
        queues = {name for name, q in self.queues.items() if q.starts_jobs and not q.only_leases}
        return {kind for kind in self._kinds if kind.queue in queues}

    @cached_property
    def _impersonal(self) -> set[str]:
        if self.builder.costs.depend_on_user:
            return set()
        return {name for name, queue in self.queues.items() if not limits_each_user(queue)}

    @cached_property
    def _kinds(self) -> set[Kind]:
        return self.backlog.kinds.distinct()

    def _timeline(self, reservation: Reservation | None, taken: Sequence[Span]) -> Timeline:
        timeline = Timeline(self.now, self.machine.free, self.releases)
        if reservation:
            repairs = (one for one in self.reservations if one.is_maintenance)
            closed = [*self._gaps(reservation), *chain.from_iterable(map(self.reserved, repairs))]
        else:
            closed = [span for one in self.reservations for span in self.reserved(one)]
        for span in [*closed, *taken]:
            timeline.take(span)
        return timeline

    def _vlans_of(self, key: str) -> int:
        job = self.jobs.get(int(key)) if key.isdecimal() else None
        return len(network_names(job.networks, job.roles)) if job else 0

    def _gaps(self, reservation: Reservation) -> Iterator[Span]:
        nodes = self.machine.mask(reservation.nodes)
        since = self.now
        for start, end in [*self._windows(reservation), Window(math.inf, math.inf)]:
            if since < start:
                yield Span(since, start, nodes)
            since = end

    def _windows(self, reservation: Reservation) -> list[Window]:
        return list(islice(reservation.windows(self.now), WINDOWS_AHEAD))


def _opens(begin: float, times: str | None, after: float) -> float | None:
    return cron(times).next(max(after, begin)) if times else max(after, begin)
