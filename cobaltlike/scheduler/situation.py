"""The jobs, nodes and reservations of one instant, put to the planner."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from cobaltlike.core.cron import cron
from cobaltlike.core.jobs import JobSummary, Queue
from cobaltlike.core.reservations import Reservation, Window
from cobaltlike.planner.backfill import Plan, Rules, plan
from cobaltlike.planner.experience import Experience
from cobaltlike.planner.placement import Request
from cobaltlike.planner.ranking import Ranking
from cobaltlike.planner.sieve import Kind
from cobaltlike.planner.timeline import Span, Timeline
from cobaltlike.scheduler.books import Books
from cobaltlike.scheduler.limits import Limit, Limits

#: The plan ends with this window of a recurring reservation: a job that needs more fits in none.
WINDOWS_AHEAD = 30


class Schedule(NamedTuple):
    plan: Plan
    stopped: dict[str, Limit]
    within: dict[str, Reservation]  # Of the jobs that start, or are promised a start, in one.


class Situation:
    """`visitor` is a job that has not been submitted."""

    def __init__(self, books: Books, visitor: JobSummary | None = None) -> None:
        self.now = books.clock.seconds()
        self.backlog = books.backlog.copy()
        self.jobs = self.backlog.jobs
        if visitor:
            self.backlog.note(visitor.id, visitor)
        self.queues = dict(books.queues)
        self.reservations = list(books.reservations.values())
        self.leases = list(books.leases.values())
        self.enabled = books.enabled
        self.fitter = books.fitter()
        self.machine = self.fitter.machine
        settings = books.settings.scheduler
        self.ranking = Ranking(settings, Experience(dict(books.usage), settings.half_life_s))

    def plan(self, rules: Rules, taken: Sequence[Span] = ()) -> Schedule:
        """Reservations' jobs have their nodes to themselves, so each gets a plan of its own."""
        if not (self.machine.free or rules.thorough):
            return Schedule(Plan(), {}, {})
        whole, limits, within = Plan(), self.limits(for_each=rules.thorough), {}
        for reservation in [*self.reservations, None]:
            kinds = self._contenders(reservation, whole.starts)
            if not kinds:
                continue
            timeline = self._timeline(reservation, taken)
            tiers = self.ranking.tiers(self.now, self.jobs.among(kinds), self.queues)
            layout = self.fitter.layout(set(kinds.values()))._replace(kinds=kinds)
            part = plan(timeline, tiers, self.asker(reservation), rules, layout, limits)
            for jobid, span in (part.promises | part.starts).items():
                if span.start < whole.promises.get(jobid, Span(math.inf, 0, 0)).start:
                    within[jobid] = reservation
                    whole.promises[jobid] = span
            whole.starts |= {jobid: whole.promises.pop(jobid) for jobid in part.starts}
        return Schedule(whole, limits.stopped, {key: one for key, one in within.items() if one})

    def limits(self, for_each: bool = True) -> Limits:
        sizes = {int(key): len(nodes) for key, nodes in self.held.items() if key.isdecimal()}
        for job in map(self.jobs.__getitem__, self.backlog.active):
            sizes[job.id] = len(job.location) or job.nodes  # A pending lease has no location yet.
        return Limits(self.now, self.jobs, self.queues, sizes, for_each)

    def asker(self, reservation: Reservation | None) -> Callable[[JobSummary], Request]:
        reserved = self.machine.mask(reservation.nodes) if reservation else 0

        def ask(job: JobSummary) -> Request:
            allowed = reserved if reservation else self.machine.in_queue(job.queue)
            request = self.fitter.request(job, allowed, with_release=reservation is None)
            if reservation and reservation.image == job.image and self.now < reservation.start:
                build_s = self.fitter.overhead(job.image, request.eligible).build_s
                request = request._replace(duration_s=request.duration_s - build_s, saving_s=0)
            times = self.queues[job.queue].cron
            return request._replace(opens=cron(times).next) if times else request

        return ask

    def opens(self, queue: Queue) -> float | None:
        """When a queue's `cron` next lets it start jobs."""
        return cron(queue.cron).next(self.now) if queue.cron else self.now

    def reserved(self, reservation: Reservation) -> list[Span]:
        """When other jobs must keep off its nodes."""
        nodes, windows = self.machine.mask(reservation.nodes), self._windows(reservation)
        spans = [Span(start - reservation.lead_s, end, nodes) for start, end in windows]
        if len(spans) == WINDOWS_AHEAD:
            spans[-1] = spans[-1]._replace(end=math.inf)
        return spans

    def next_turn(self) -> float | None:
        """When the clock alone will next let a job start."""
        windows = (window for one in self.reservations for window in self._windows(one)[:2])
        times = [time for window in windows for time in window]
        times += filter(None, map(self.opens, self.queues.values()))
        if overflowing := {name: q for name, q in self.queues.items() if q.overflow_s}:
            waiting = (job for job in self.startable if job.queue in overflowing)
            times += filter(None, (overflowing[job.queue].leases_from(job) for job in waiting))
        return min((time for time in times if time > self.now), default=None)

    @cached_property
    def held(self) -> dict[str, list[str]]:
        """The nodes that a pass, or another scheduler, has held for jobs that have not started."""
        held: dict[str, int] = {}
        for node, nodes in self.machine.uses():
            if node.claim and node.claim.group is None:
                held[node.claim.jobid] = held.get(node.claim.jobid, 0) | nodes
        return {jobid: self.machine.names(nodes) for jobid, nodes in held.items()}

    @cached_property
    def startable(self) -> list[JobSummary]:
        queued = self.jobs.among(self.backlog.kinds.as_dict())
        return [job for job in queued if self._starts(job.queue)]

    def may_start(self, key: str) -> bool:
        """Nodes can be held under any name, so `key` need not be a job's id."""
        kind = self.backlog.kinds.get(int(key)) if key.isdecimal() else None
        return kind is not None and self._starts(kind.queue)

    def _starts(self, queue: str) -> bool:
        return queue in self.queues and self.queues[queue].starts_jobs

    def _contenders(self, reservation: Reservation | None, gone: Iterable[str]) -> dict[int, Kind]:
        """The kinds of the jobs that wait for nodes of the rack, or of a reservation."""
        admitted = {
            kind
            for kind in self._kinds
            if self._starts(kind.queue) and not self.queues[kind.queue].only_leases
            if reservation is None or reservation.is_for(kind.queue, kind.user)
        }
        kinds = self.backlog.kinds.as_dict() if admitted else {}
        if admitted != self._kinds:
            kinds = {jobid: kind for jobid, kind in kinds.items() if kind in admitted}
        for key in filter(str.isdecimal, [*gone, *self.held]):
            kinds.pop(int(key), None)
        return kinds

    @cached_property
    def _kinds(self) -> set[Kind]:
        return self.backlog.kinds.distinct()

    @cached_property
    def _releases(self) -> list[tuple[float, int]]:
        return self.fitter.releases()

    def _timeline(self, reservation: Reservation | None, taken: Sequence[Span]) -> Timeline:
        timeline = Timeline(self.now, self.machine.free, self._releases)
        if reservation:
            closed = list(self._gaps(reservation))
        else:
            closed = [span for one in self.reservations for span in self.reserved(one)]
        for span in [*closed, *taken]:
            timeline.take(span)
        return timeline

    def _gaps(self, reservation: Reservation) -> Iterator[Span]:
        nodes, since = self.machine.mask(reservation.nodes), self.now
        for start, end in [*self._windows(reservation), Window(math.inf, math.inf)]:
            if since < start:
                yield Span(since, start, nodes)
            since = end

    def _windows(self, reservation: Reservation) -> list[Window]:
        return list(islice(reservation.windows(self.now), WINDOWS_AHEAD))
