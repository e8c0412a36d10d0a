"""What a queued job waits for, and when it should start."""

import math
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

from cobaltlike.model import failure_policy
from cobaltlike.model.deploys import USER_IMAGE
from cobaltlike.model.jobs import ACTIVE, JobSummary, Queue
from cobaltlike.model.privileges import Privilege
from cobaltlike.model.projects import may_use_reservation
from cobaltlike.model.reservations import Reservation
from cobaltlike.model.roles import images_by_role, network_names
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.hostlists import fold, some_of
from cobaltlike.parsing.local_time import as_moment
from cobaltlike.parsing.text import counted
from cobaltlike.planner.backfill import Plan
from cobaltlike.planner.placement import Request
from cobaltlike.planner.timeline import MOMENT_S, Span
from cobaltlike.planner.vlans import VlanTimeline
from cobaltlike.scheduler.estimates.needs import why_not_on_free_nodes, why_unplaceable
from cobaltlike.scheduler.estimates.quotas import QuotaForecast
from cobaltlike.scheduler.leasing import LeasePlan, plan_leases
from cobaltlike.scheduler.limits import Limit, QueueLimit
from cobaltlike.scheduler.snapshot import Schedule, Snapshot

#: So many waiting jobs get an estimate, besides the oldest.
DEPTH = 500

_LISTED = 5


class WaitReason(NamedTuple):
    """Why a job waits, and when it should start if that is known."""

    reason: str  # Completes a sentence that begins with "it".
    start: float | None = None
    aside: str = ""


class Forecast:
    """A plan in which every job is promised a start, in the order of today's ranks."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._now = snapshot.now
        self._machine = snapshot.machine

    @cached_property
    def _schedule(self) -> Schedule:
        rules = self.snapshot.ranking.rules
        return self.snapshot.plan(
            rules._replace(protected=DEPTH, thorough=True), with_deferred=True
        )

    @cached_property
    def spans(self) -> dict[str, Span]:
        plan = self._schedule.plan if self.snapshot.enabled else Plan()
        return plan.starts | plan.promises

    def starts(self) -> dict[str, float]:
        waits = self._quotas.waits if self._quotas and self.snapshot.enabled else {}
        later = {key: wait.start for key, wait in waits.items() if wait.start}
        return later | {key: span.start for key, span in self.spans.items()}

    @cached_property
    def _quotas(self) -> QuotaForecast | None:
        quotas = self.snapshot.quotas
        return quotas and QuotaForecast(self.snapshot, quotas, self._schedule)

    def _quota_wait(self, job: JobSummary, is_leased: bool = False) -> WaitReason | None:
        wait = self._quotas and self._quotas.wait(job, is_leased)
        return WaitReason(wait.reason, wait.start) if wait else None

    def setup_s(self, job: JobSummary, span: Span) -> float:
        """How much of a job's place in the plan comes before its script."""
        builder = self.snapshot.builder
        within = self._schedule.within.get(str(job.id))
        is_reserved = within is not None and within.owner is None
        saved_s = (
            builder.request(job, span.nodes, not is_reserved).duration_s - span.end + span.start
        )
        images = images_by_role(job.image, job.roles)
        setup_s = max(builder.overhead(image, span.nodes).setup_s for image in images)
        return max(round(setup_s - max(saved_s, 0), 3), 0)

    def kind(self, job: JobSummary) -> Hashable:
        """Jobs of one kind have the same explanation."""
        key = str(job.id)
        queue = self.snapshot.queues.get(job.queue)
        limit = self._schedule.stopped.get(key)
        is_next = limit is not None and self._next_under[limit] == key
        is_next = is_next or (self._quotas is not None and key in self._quotas.waits)
        if is_next or key in self.spans or key in self.snapshot.allocated:
            return key
        leasing = None
        if queue and queue.provider:
            due = queue.leases_from(job)
            leasing = self._leasing.waiting.get(job.id), due and max(due, self._now)
        begin = self.snapshot.deferred.get(job.id)
        return self.snapshot.backlog.kinds[job.id], job.nodes, job.walltime_s, begin, limit, leasing

    @cached_property
    def _next_under(self) -> dict[Limit, str]:
        return {limit: key for key, limit in reversed(self._schedule.stopped.items())}

    @cached_property
    def _leasing(self) -> LeasePlan:
        return plan_leases(self.snapshot)

    def is_at_limit(self, job: JobSummary) -> bool:
        """Whether a limit on the number of running jobs keeps it waiting."""
        key = str(job.id)
        limit = self._schedule.stopped.get(key) or self._leasing.stopped.get(key)
        return isinstance(limit, QueueLimit) and limit.unit == "job" and key not in self.spans

    def explain(self, job: JobSummary) -> WaitReason:
        if wait := self._closed_queue(job):
            return wait
        queue = self.snapshot.queues[job.queue]
        if not queue.only_leases and (wait := self._never_fits(job)):
            return self._with_overflow(job, queue, wait)
        if self.snapshot.is_delegated:
            return WaitReason("waits for another scheduler, which an admin runs in place of ours")
        if not self.snapshot.enabled:
            return WaitReason("waits because an admin has disabled scheduling")
        if queue.only_leases and job.needs_own_nodes:
            asked = "--where, --alike, roles or networks"
            return WaitReason(
                f"cannot start: queue {queue.name} only leases, and never with {asked}"
            )
        if job.id in self.snapshot.deferred:
            return self._before_begin(job, queue)
        if not queue.only_leases:
            return self._with_overflow(job, queue, self._on_own_nodes(job))
        if reason := self._leasing.waiting.get(job.id):
            return self._quota_wait(job, is_leased=True) or WaitReason(reason)
        return WaitReason(f"has nothing to wait for but a lease from {queue.provider}", self._now)

    def _before_begin(self, job: JobSummary, queue: Queue) -> WaitReason:
        begin = self.snapshot.deferred[job.id]
        reason = f"waits for its begin time, {as_moment(begin, self._now)}"
        span = self._schedule.plan.promises.get(str(job.id))
        if span is None:
            return WaitReason(reason, begin if queue.only_leases else None)
        if span.start > begin:
            reason += f", and then for {self._in_the_way(job, span)}"
        return WaitReason(reason, span.start)

    def _with_overflow(self, job: JobSummary, queue: Queue, wait: WaitReason) -> WaitReason:
        due = queue.leases_from(job)
        if due is None or wait.start == self._now:
            return wait
        if reason := self._leasing.waiting.get(job.id):
            return wait._replace(aside=f"It may overflow, but {reason}.")
        when = f"at {as_moment(due, self._now)}" if due > self._now else "now"
        return wait._replace(
            aside=f"Unless it has started, it overflows to {queue.provider} {when}."
        )

    def _on_own_nodes(self, job: JobSummary) -> WaitReason:
        key = str(job.id)
        if key in self._schedule.plan.starts or key in self.snapshot.allocated:
            return WaitReason("has nothing to wait for", self._now)
        if span := self._schedule.plan.promises.get(key):
            reason = f"waits for {self._in_the_way(job, span)}"
            return WaitReason(reason, span.start, self._about_free_nodes(job))
        if isinstance(limit := self._schedule.stopped.get(key), QueueLimit):
            return self._limited(job, limit)
        if wait := self._quota_wait(job):
            return wait
        if job.preemptable and self._fits(job, None):
            return WaitReason("is pre-emptable, and waits for nodes that would otherwise idle")
        return self._no_gap(job)

    def _closed_queue(self, job: JobSummary) -> WaitReason | None:
        queue = self.snapshot.queues.get(job.queue)
        reservation = self._reservation(job)
        if job.queue.startswith("R.") and not reservation and not self._machine.in_queue(job.queue):
            return WaitReason(
                f"cannot start: reservation {job.queue[2:]} is over, or not for {job.user}"
            )
        if queue is None or not queue.starts_jobs:
            return WaitReason(
                f"waits because queue {job.queue} is {queue.state if queue else 'gone'}"
            )
        if self.snapshot.opens(queue) != self._now:
            reason = f"waits because queue {queue.name} starts jobs only at '{queue.cron}'"
            span = self.spans.get(str(job.id))
            return WaitReason(reason, span.start if span else None)
        return None

    def _never_fits(self, job: JobSummary) -> WaitReason | None:
        """Why the job cannot start at any time with the present nodes, or None if it can."""
        machine = self._machine
        reservation = self._reservation(job)
        if self._fits(job, None) or (reservation and self._fits(job, reservation)):
            return None
        nodes = machine.in_queue(job.queue)
        where = f"queue {job.queue}"
        if reservation and len(reservation.nodes) >= nodes.bit_count():
            nodes = machine.mask(reservation.nodes)
            where = f"reservation {reservation.name}"
        if job.needs_own_nodes:
            return WaitReason(why_unplaceable(self.snapshot, job, nodes, where))
        asked = [
            f"{key}={value}" for key, value in job.attrs.items() if key not in failure_policy.KEYS
        ]
        needs = counted(job.nodes, "node")
        if asked:
            needs += f" with {':'.join(asked)}"
        if job.boot_methods:
            needs += f" that can start image {job.image}"
        privileges = {*job.privileges, *[Privilege.ROOT] * (USER_IMAGE in job.boot_methods)}
        if nodes & ~machine.granting(privileges):
            needs += f" in a pool that allows {' and '.join(sorted(privileges))}"
        suited = nodes & machine.suited(job)
        if suited.bit_count() < (failure_policy.FailurePolicy.of(job.attrs).min_nodes or job.nodes):
            return WaitReason(
                f"cannot start: it needs {needs}, and {where} has {suited.bit_count() or 'none'}"
            )
        out = fold(machine.names(suited & ~machine.in_service))
        return WaitReason(f"needs {needs}, and waits for {out} to return to service")

    def _about_free_nodes(self, job: JobSummary) -> str:
        if not job.needs_own_nodes:
            return ""
        own = self._schedule.within.get(str(job.id))
        nodes = self._machine.mask(own.nodes) if own else self._machine.in_queue(job.queue)
        return why_not_on_free_nodes(self._machine, job, nodes)

    def _in_the_way(self, job: JobSummary, span: Span) -> str:
        """Describe what occupies the job's nodes until its start."""
        key = str(job.id)
        if key in self._schedule.plan.short_of_vlans:
            return f"VLAN ids ({self._about_vlans(job)})"
        own = self._schedule.within.get(key)
        if own and _same(next(own.windows(span.start)).start, span.start):
            return f"reservation {own.name} to begin"
        for reservation in self.snapshot.reservations:
            windows = self.snapshot.reserved(reservation) if reservation is not own else ()
            if any(_ends_at(window, span) for window in windows):
                kind = "reservation" if reservation.queue else "maintenance"
                return f"{kind} {reservation.name} to end"
        plan = self._schedule.plan
        ahead = [k for k, other in (plan.starts | plan.promises).items() if _ends_at(other, span)]
        running = self._holders(span)
        if not (ahead or self.snapshot.ranking.rules.backfill):
            ahead = [
                k
                for k, other in plan.promises.items()
                if other.start == span.start and int(k) < int(key)
            ]
        if ahead:
            return f"{_jobs(ahead)}, which {'ranks' if len(ahead) == 1 else 'rank'} before it"
        if ordinary := set(running) - {run.id for run in self.snapshot.preemptable_runs}:
            return f"{_jobs(list(ordinary))} to end"
        if running:
            return f"pre-emptable {_jobs(running)} to give way"
        return "nodes that are being made ready"

    def _about_vlans(self, job: JobSummary) -> str:
        needed = len(network_names(job.networks, job.roles))
        free = self._vlans.free_at(self._now)
        used = "in use" if free < needed else "in use or kept for jobs that rank before it"
        total = len(self.snapshot.vlan_ids)
        return f"it needs {needed}, and too many of the site's {total} are {used}"

    @cached_property
    def _vlans(self) -> VlanTimeline:
        return self.snapshot.vlans()

    def _holders(self, span: Span) -> list[str]:
        names = set(self._machine.names(span.nodes))
        allocations = (node.allocation for node in self._machine.nodes if node.name in names)
        return list(
            {allocation.jobid for allocation in allocations if allocation and allocation.jobid}
        )

    def _limited(self, job: JobSummary, limit: QueueLimit) -> WaitReason:
        if limit.unit == "node" and job.nodes > limit.most:
            return WaitReason(f"cannot start: {limit}")
        for one in self.snapshot.reservations:
            if limit.counts(one):
                return WaitReason(f"waits because {limit}, with reservation {one.name} counted")
        first = self._next_under[limit]
        if first != str(job.id):
            return WaitReason(f"waits because {limit}, and job {first} is next")
        return WaitReason(f"waits because {limit}", min(self._ends_under(limit), default=None))

    def _ends_under(self, limit: QueueLimit) -> Iterator[float]:
        jobs = self.snapshot.jobs
        plan = self._schedule.plan
        for node in self._machine.nodes:
            other = (
                node.allocation
                and node.allocation.jobid.isdecimal()
                and jobs.get(int(node.allocation.jobid))
            )
            if other and other.state in ACTIVE and limit.covers(other):
                yield self.snapshot.builder.due_back(node)
        for key, span in (plan.starts | plan.promises).items():
            if limit.covers(jobs[int(key)]):
                yield span.end

    def _no_gap(self, job: JobSummary) -> WaitReason:
        own = None if self._fits(job, None) else self._reservation(job)
        request = self.snapshot.asker(own)(job)
        if request.vlans and request.vlans > self._vlans.free_at(math.inf):
            nodes = some_of(
                [n.name for n in self._machine.nodes if n.attachments and not n.in_service]
            )
            return WaitReason(f"waits for the VLAN ids that the ports of {nodes} are still in")
        needs = f"it needs {as_words(request.duration_s)}"
        if job.has_inputs or (job.has_outputs and not own):
            needs += " with its build and the time allowed for copying its files"
        elif round(request.duration_s) > job.walltime_s:
            needs += " with its build"
        if own:
            left_s = own.duration_s if own.cycle_s else own.end - max(own.start, self._now)
            if request.duration_s > left_s:
                left = as_words(left_s)
                return WaitReason(
                    f"finds no room: {needs}, and reservation {own.name} has {left} left"
                )
        elif narrow := ", ".join(one.name for one in self._too_frequent(request)):
            return WaitReason(
                f"cannot start: {needs}, and no gap between reservations is as long ({narrow})"
            )
        if len(self._schedule.plan.promises) >= DEPTH:
            return WaitReason(f"waits behind more than {DEPTH} other jobs")
        holders = self._holders(Span(self._now, self._now, request.eligible))
        return WaitReason(
            f"waits for {_jobs(holders)} to end" if holders else f"finds no room: {needs}"
        )

    def _too_frequent(self, request: Request) -> Iterator[Reservation]:
        for one in self.snapshot.reservations:
            gap_s = (one.cycle_s or math.inf) - one.duration_s - one.lead_s
            if gap_s < request.duration_s and self._machine.mask(one.nodes) & request.eligible:
                yield one

    def _fits(self, job: JobSummary, reservation: Reservation | None) -> bool:
        return self.snapshot.asker(reservation)(job).is_possible

    def _reservation(self, job: JobSummary) -> Reservation | None:
        own = (one for one in self.snapshot.reservations if one.is_for(job.queue, job.user))
        projects = self.snapshot.projects
        usable = (one for one in own if may_use_reservation(projects, one.project, job.project))
        return min(usable, key=lambda one: one.start, default=None)


def sentence(subject: str, wait: WaitReason, now: float) -> str:
    return f"{_forecast(subject, wait, now)} {wait.aside}".rstrip()


def _forecast(subject: str, wait: WaitReason, now: float) -> str:
    if wait.start is None:
        return f"{subject} {wait.reason}."
    if wait.start < now + 1:
        return f"{subject} {wait.reason}, and should start now."
    when = f"{as_moment(wait.start, now)} (in {as_words(_rounded(wait.start - now))})"
    return f"{subject} {wait.reason}; it should start at about {when}."


def _rounded(seconds: float) -> float:
    return round(seconds) if seconds < 600 else round(seconds / 60) * 60


def _ends_at(other: Span, span: Span) -> bool:
    return bool(other.nodes & span.nodes) and _same(other.end, span.start)


def _same(one: float, other: float) -> bool:
    return abs(one - other) < MOMENT_S / 2


def _jobs(ids: list[str]) -> str:
    ids = sorted(ids, key=lambda jobid: (len(jobid), jobid))
    more = f" and {len(ids) - _LISTED} more" if len(ids) > _LISTED else ""
    return f"{'jobs' if len(ids) > 1 else 'job'} {', '.join(ids[:_LISTED])}{more}"
