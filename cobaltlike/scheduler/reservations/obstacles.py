"""What stands in the way of a user's reservation: jobs, other reservations, and limits."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from cobaltlike.accounting.quotas import HOURS, Claim
from cobaltlike.accounting.tally import Hold, Tally
from cobaltlike.model.jobs import JobSummary, Queue
from cobaltlike.model.reservations import Reservation
from cobaltlike.model.roles import images_by_role
from cobaltlike.parsing.cron import cron
from cobaltlike.parsing.text import counted
from cobaltlike.planner.timeline import MOMENT_S, Span
from cobaltlike.scheduler.reservations.free_times import ALL_NODES, Obstacle, obstacles_of
from cobaltlike.scheduler.snapshot import Snapshot
from cobaltlike.scheduler.state import SchedulerState

#: A queue's limits on what runs together: whether each counts nodes, and whether for each user.
QUEUE_LIMITS = {
    "maxusernodes": (True, True),
    "totalnodes": (True, False),
    "maxrunning": (False, True),
    "maxtotaljobs": (False, False),
}


class Use(NamedTuple):
    """The nodes that a running or protected job, or a user's reservation, has for a time."""

    span: Span
    reason: str
    user: str | None = None
    queue: str | None = None


class Obstacles:
    """Finds the obstacles for one reservation, whatever its start. It may run in a thread."""

    def __init__(self, db: SchedulerState, snapshot: Snapshot, wanted: Reservation, until: float):
        """`until` is the latest start that will be asked about."""
        self._snapshot = snapshot
        self._kill_grace_s = db.settings.system.kill_grace_s
        self._wanted = wanted
        self._until = until
        self._others = [one for one in snapshot.reservations if one.name != wanted.name]

    def on_nodes(self, since: float) -> Iterator[Obstacle]:
        """For starts from `since` on. A reservation takes its nodes ahead, to build its image."""
        wanted = self._wanted
        for (start, end, nodes), reason, *_ in self._jobs:
            yield Obstacle(start - wanted.duration_s, end + wanted.lead_s, nodes, reason)
        since = max(since - wanted.lead_s, self._snapshot.now)
        for other in self._others:
            nodes = self._snapshot.machine.mask(other.nodes)
            yield from obstacles_of(other, nodes, wanted, since, self._until)

    def by_rules(self, count: int, most_nodes: int) -> Iterator[Obstacle]:
        """The times at which so many nodes would break the site's bound, or a rule of the queue."""
        wanted = self._wanted
        own = [use for use in self._reservations if use.user == wanted.owner]
        reason = f"a user's reservations may have {counted(most_nodes, 'node')} at a time"
        yield from self._when_over(own, count, most_nodes, True, reason)
        queue = self._snapshot.queues[str(wanted.parent_queue)]
        uses = [use for use in (*self._jobs, *self._reservations) if use.queue == queue.name]
        for name, (counts_nodes, is_per_user) in QUEUE_LIMITS.items():
            if most := getattr(queue, name):
                covered = [use for use in uses if use.user == wanted.owner or not is_per_user]
                reason = f"the {name} of queue {queue.name} is {most}"
                yield from self._when_over(covered, count, most, counts_nodes, reason)
        yield from self._closed(queue)
        yield from self._over_quota(count)
        project = self._snapshot.projects.get(wanted.project or "")
        if project and project.ends is not None:
            reason = f"project {project.name} ends at {wanted.shown(project.ends)}"
            yield Obstacle(project.ends - wanted.duration_s, math.inf, ALL_NODES, reason)

    def _when_over(
        self, uses: Iterable[Use], count: int, most: int, counts_nodes: bool, reason: str
    ) -> Iterator[Obstacle]:
        spans = (use.span for use in uses)
        tally = Tally(
            Hold(s.start, s.end, s.nodes.bit_count() if counts_nodes else 1) for s in spans
        )
        for start, end in tally.shortages(count if counts_nodes else 1, most):
            yield Obstacle(start - self._wanted.duration_s, end, ALL_NODES, reason)

    def _over_quota(self, count: int) -> Iterator[Obstacle]:
        """What protected jobs need of a quota is kept for them."""
        if (quotas := self._snapshot.quotas) is None:
            return
        wanted = replace(self._wanted, nodes=("",) * count)
        promised = (Claim(job, s.nodes.bit_count(), s.start, s.end) for s, job in self._promises)
        claims = [one for one in (*quotas.claims, *promised) if one.job.queue != wanted.queue]
        others = {k: one for k, one in quotas.reservations.items() if one.res_id != wanted.res_id}
        use = quotas._replace(claims=claims, reservations=others).use()
        for need in use.needs_of_reservation(wanted):
            limit = need.limit
            reason = use.refusal(need) if limit.name == HOURS else use.shortage(need)
            for start, end in use.tally(limit).shortages(need.hold.amount, limit.most):
                if limit.name != HOURS:
                    yield Obstacle(start - wanted.duration_s, end, ALL_NODES, reason)
                elif end > quotas.now:  # Hours count from now until a period after the end.
                    after = start - wanted.duration_s - limit.period_s
                    yield Obstacle(after, math.inf, ALL_NODES, reason)

    def _closed(self, queue: Queue) -> Iterator[Obstacle]:
        """A queue's `cron` says when its jobs may start, and so when its reservations may."""
        reason = f"the cron of queue {queue.name} is '{queue.cron}'"
        time = 60 * (min(self._snapshot.now, self._wanted.start) // 60)
        while queue.cron and time <= self._until:
            opens = cron(queue.cron).next(time) or math.inf
            if opens > time:
                yield Obstacle(time - MOMENT_S, opens, ALL_NODES, reason)
            time = opens + 60

    @cached_property
    def _reservations(self) -> list[Use]:
        mask = self._snapshot.machine.mask
        return [
            Use(Span(o.start, o.end, mask(o.nodes)), o.name, o.owner, o.parent_queue)
            for o in self._others
            if o.owner
        ]

    @cached_property
    def _jobs(self) -> list[Use]:
        """Pre-emptable jobs give way, and the reservation's own jobs are where they belong."""
        uses = []
        for span, job, reason in [*self._running(), *self._protected()]:
            if job is None:
                uses.append(Use(span, reason))
            elif not job.preemptable and job.queue != self._wanted.queue:
                uses.append(Use(span, reason, job.user, job.queue))
        return uses

    @cached_property
    def _promises(self) -> list[tuple[Span, JobSummary]]:
        """Of the protected jobs outside reservations, and of those that are about to start."""
        snapshot = self._snapshot
        schedule = snapshot.plan(snapshot.ranking.rules._replace(thorough=True))
        spans = schedule.plan.starts | schedule.plan.promises
        return [
            (spans[key], snapshot.jobs[int(key)]) for key in spans if key not in schedule.within
        ]

    def _running(self) -> Iterator[tuple[Span, JobSummary | None, str]]:
        snapshot = self._snapshot
        held: dict[str, Span] = {}
        for node, nodes in snapshot.machine.uses():
            if node.allocation:
                key = node.allocation.jobid
                _, end, others = held.get(key, Span(0, snapshot.now + MOMENT_S, 0))
                end = max(end, snapshot.builder.due_back(node))
                held[key] = Span(-math.inf, end, nodes | others)
        for key, span in held.items():
            job = snapshot.jobs.get(int(key)) if key.isdecimal() else None
            yield span, job, f"job {key} may run until {self._wanted.shown(span.end)}"

    def _protected(self) -> Iterator[tuple[Span, JobSummary, str]]:
        for span, job in self._promises:
            reason = f"job {job.id} is promised a start at {self._wanted.shown(span.start)}"
            yield span._replace(end=span.end + self._slack_s(job, span)), job, reason

    def _slack_s(self, job: JobSummary, span: Span) -> float:
        """Room behind a protected job, so that it still fits if its nodes come a little late."""
        snapshot = self._snapshot
        pools = [pool for pool, nodes in snapshot.machine.pools.items() if nodes & span.nodes]
        images = images_by_role(job.image, job.roles)
        leads_s = (snapshot.builder.costs.lead_s(pool, image) for pool in pools for image in images)
        return self._kill_grace_s + max(leads_s, default=0)
