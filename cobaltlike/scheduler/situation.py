"""The jobs, nodes and reservations of one instant, put to the planner."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from cobaltlike.core.cron import cron
from cobaltlike.core.jobs import JobState, JobSummary, Queue
from cobaltlike.core.reservations import Reservation, Window
from cobaltlike.planner.backfill import Plan, Rules, plan
from cobaltlike.planner.experience import Experience
from cobaltlike.planner.placement import Request
from cobaltlike.planner.ranking import Ranking
from cobaltlike.planner.timeline import Span, Timeline
from cobaltlike.scheduler.books import Books
from cobaltlike.scheduler.limits import Limit, Limits

#: The plan ends with this window of a recurring reservation: a job that needs more fits in none.
WINDOWS_AHEAD = 30


class Outcome(NamedTuple):
    plan: Plan
    stopped: dict[str, Limit]
    within: dict[str, Reservation]  # Of the jobs that start, or are promised a start, in one.


class Situation:
    """`visitor` is a job that has not been submitted."""

    def __init__(self, books: Books, visitor: JobSummary | None = None) -> None:
        self.now = books.clock.seconds()
        self.jobs = dict(books.jobs) | ({visitor.id: visitor} if visitor else {})
        self.queues = dict(books.queues)
        self.reservations = list(books.reservations.values())
        self.leases = list(books.leases.values())
        self.enabled = books.enabled
        self.fitter = books.fitter()
        self.machine = self.fitter.machine
        settings = books.settings.scheduler
        self.ranking = Ranking(settings, Experience(dict(books.usage), settings.half_life_s))

    def plan(self, rules: Rules, taken: Sequence[Span] = ()) -> Outcome:
        """Reservations' jobs have their nodes to themselves, so each gets a plan of its own."""
        whole, limits, within = Plan(), self.limits(), {}
        for reservation in [*self.reservations, None]:
            jobs = [job for job in self._runnable if str(job.id) not in whole.starts]
            if reservation:
                jobs = [job for job in jobs if reservation.is_for(job.queue, job.user)]
            if not jobs:
                continue
            timeline = self._timeline(reservation, taken)
            tiers = self.ranking.tiers(self.now, jobs, self.queues, self.asker(reservation))
            part = plan(timeline, tiers, rules, self.fitter.layout(jobs), limits)
            for jobid, span in (part.promises | part.starts).items():
                if span.start < whole.promises.get(jobid, Span(math.inf, 0, 0)).start:
                    within[jobid] = reservation
                    whole.promises[jobid] = span
            whole.starts |= {jobid: whole.promises.pop(jobid) for jobid in part.starts}
        return Outcome(whole, limits.stopped, {key: one for key, one in within.items() if one})

    def limits(self) -> Limits:
        return Limits(self.now, self.jobs, self.queues, self.held)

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
        overflowing = {name: q for name, q in self.queues.items() if q.overflow_s}
        waiting = (job for job in self.startable if job.queue in overflowing)
        times += filter(None, (overflowing[job.queue].leases_from(job) for job in waiting))
        return min((time for time in times if time > self.now), default=None)

    @cached_property
    def held(self) -> dict[str, list[str]]:
        """The nodes that a pass, or another scheduler, has held for jobs that have not started."""
        held: dict[str, list[str]] = {}
        for node in self.machine.nodes:
            if node.claim and node.claim.group is None:
                held.setdefault(node.claim.jobid, []).append(node.name)
        return held

    @cached_property
    def startable(self) -> list[JobSummary]:
        queues = self.queues.values()
        names = {q.name for q in queues if q.starts_jobs}
        jobs = (job for job in self.jobs.values() if job.state is JobState.QUEUED)
        return sorted((job for job in jobs if job.queue in names), key=lambda job: job.id)

    @cached_property
    def _runnable(self) -> list[JobSummary]:
        elsewhere = {name for name, queue in self.queues.items() if queue.only_leases}
        jobs = (job for job in self.startable if job.queue not in elsewhere)
        return [job for job in jobs if str(job.id) not in self.held]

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
