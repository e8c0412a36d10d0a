"""Cobalt's find_job_location and reserve_resources_until, for schedulers other than ours."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import Struct

from cobaltlike.config.settings import Settings
from cobaltlike.faults import Code
from cobaltlike.model.deploys import AGENT
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.privileges import Privilege, privileges_for
from cobaltlike.model.reservations import Booking
from cobaltlike.model.roles import NodeRole, network_names
from cobaltlike.parsing import fields
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import quoted
from cobaltlike.parsing.where import parse_where
from cobaltlike.planner.backfill import Plan, Tier, plan, protected_starts
from cobaltlike.planner.costs import Costs
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.placement import Request
from cobaltlike.planner.prefilter import SortedJobs
from cobaltlike.planner.requests import RequestBuilder
from cobaltlike.planner.roles import in_role_order
from cobaltlike.planner.timeline import Span, Timeline
from cobaltlike.planner.vlans import VlanTimeline, vlans_in_use
from cobaltlike.system.allocation.backfill_windows import BackfillWindows
from cobaltlike.system.allocation.pending import PendingAllocations
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock


class _Candidate(Struct, frozen=True):
    id: str
    nodes: int
    score: float = 0
    walltime_s: float = 0
    queue: str = "default"
    user: str = ""
    image: str = "default"
    attrs: dict[str, fields.Scalar] = {}
    required: tuple[str, ...] | None = None
    forbidden: tuple[str, ...] = ()
    disk_needed: int = 0  # Another scheduler does not say, so a spare may have to step in.
    has_inputs: bool = False
    has_outputs: bool = False
    where: str = ""
    alike: tuple[str, ...] = ()
    roles: tuple[NodeRole, ...] = ()
    networks: tuple[str, ...] = ()
    begin: float = 0
    options: str = ""

    @property
    def privileges(self) -> tuple[Privilege, ...]:
        return privileges_for(self.options, has_user_data=False)

    @property
    def boot_methods(self) -> tuple[str, ...]:
        return (AGENT,) if is_managed(self.image) else ()


def _jobid(value: Any) -> str:
    if not isinstance(value, str | int):
        raise ValueError(f"{quoted(value)} is not a job's id")
    return fields.name(str(value))


def _where(value: Any) -> str:
    parse_where(text := fields.text(value))
    return text


def _role(value: Any) -> NodeRole:
    if not isinstance(value, dict):
        raise ValueError(f"{quoted(value)} is not a role")
    return NodeRole(**fields.read(value, _ROLE, Code.GENERAL, ["name", "nodes"]))


_NEEDS: fields.Readers = {
    "nodes": ("nodes", fields.positive),
    "where": ("where", fields.optional(_where, "")),
    "networks": ("networks", fields.optional(fields.listed(fields.name), ())),
}
_ROLE: fields.Readers = {"name": ("name", fields.name), **_NEEDS}
_READERS: fields.Readers = {
    **_NEEDS,
    "jobid": ("id", _jobid),
    "utility_score": ("score", fields.optional(fields.number, 0.0)),
    "walltime": ("walltime_s", fields.optional(fields.minutes, 0.0)),
    "queue": ("queue", fields.optional(fields.text, "default")),
    "user": ("user", fields.optional(fields.text, "")),
    "kernel": ("image", fields.optional(fields.text, "default")),
    "kerneloptions": ("options", fields.optional(fields.text, "")),
    "attrs": ("attrs", fields.optional(fields.attributes, {})),
    "roles": ("roles", fields.optional(fields.listed(_role), ())),
    "begin": ("begin", fields.optional(fields.number, 0.0)),
    "alike": ("alike", fields.optional(fields.listed(fields.name), ())),
    "required": ("required", fields.optional(fields.listed(fields.text))),
    "forbidden": ("forbidden", fields.optional(fields.listed(fields.text), ())),
}


@dataclass
class JobLocator:
    """Puts Cobalt's calls to our planner and allocations. Each method is a transaction."""

    db: SystemState
    pending: PendingAllocations
    backfill_windows: BackfillWindows
    settings: Settings
    clock: Clock

    def place(self, jobs: list[Spec], end_times: Mapping[str, float]) -> dict[str, list[str]]:
        """Allocate nodes to the jobs that can start now. A job that has some gets them again."""
        read = (fields.read(job, _READERS, Code.GENERAL, ["jobid", "nodes"]) for job in jobs)
        by_id = {values["id"]: _Candidate(**values) for values in read}
        now = self.clock.seconds()
        due = (job for job in by_id.values() if job.begin <= now)
        candidates = sorted(due, key=lambda candidate: -candidate.score)
        placed = {job.id: names for job in candidates if (names := self._renew(job))}
        machine = self.db.machine()
        builder = self._builder(machine)
        rest = [job for job in candidates if not self.pending.has_nodes(job.id)]
        layout, vlans = builder.layout(candidates), self._vlans(builder, by_id)
        releases = builder.releases(end_times)
        timeline = Timeline(now, machine.free, releases)
        for booking, nodes in _booked(machine).items():
            timeline.take(Span(booking.begins, booking.end, nodes))
            if booking.start <= now < booking.end:
                own = [job for job in rest if booking.is_for(job.queue, job.user)]
                window = Timeline(now, machine.free, releases)
                window.take(Span(booking.end, math.inf, nodes))
                ask = partial(_request, builder=builder, reserved=nodes)
                planned = plan(window, [Tier(SortedJobs(own))], ask, layout=layout, vlans=vlans)
                placed |= self._allocate(planned, machine, by_id)
                rest = [job for job in rest if job.id not in placed]
        ask = partial(_request, builder=builder)
        planned = plan(timeline, [Tier(SortedJobs(rest))], ask, layout=layout, vlans=vlans)
        # Cobalt's scheduler asks for one class of queues at a time.
        for queue in {job.queue for job in candidates if not job.required}:
            among = machine.names(machine.in_queue(queue))
            self.backfill_windows.note(protected_starts(planned, machine), among)
        return placed | self._allocate(planned, machine, by_id)

    def reserve(self, names: list[str], until: float | None, jobid: str) -> bool:
        """Allocate all of these nodes to a job, or none of them. Without a time, release them."""
        fields.read({"jobid": jobid}, _READERS, Code.GENERAL, ["jobid"])
        if until is not None:
            return self.pending.allocate_until(names, until, jobid)
        named = set(names)
        self.pending.release(n for n in self.pending.pending_for(jobid) if n.name in named)
        return True

    def _allocate(
        self, planned: Plan, machine: Machine, jobs: Mapping[str, _Candidate]
    ) -> dict[str, list[str]]:
        placed = {}
        for jobid in planned.starts:
            by_role = map(machine.names, planned.assignment(jobid))
            placed[jobid] = [name for names in by_role for name in names]
            self.pending.allocate(placed[jobid], jobid, jobs[jobid].walltime_s)
        return placed

    def _renew(self, job: _Candidate) -> list[str]:
        """Keep a job's earlier allocation if that still suits it, and else release it."""
        nodes = self.pending.pending_for(job.id)
        if not nodes:
            return []
        machine = Machine(nodes)
        request = _request(job, self._builder(machine))
        if len(nodes) == request.size and request.is_possible:
            names = in_role_order(machine, job, machine.names(machine.everything))
            self.pending.allocate(names, job.id, job.walltime_s)
            return names
        self.pending.release(nodes)
        return []

    def _vlans(self, builder: RequestBuilder, jobs: Mapping[str, _Candidate]) -> VlanTimeline:
        def needed_by(jobid: str) -> int:
            job = jobs.get(jobid)
            return len(network_names(job.networks, job.roles)) if job else 0

        ids = self.settings.system.networks.vlans
        return VlanTimeline(self.clock.seconds(), len(ids), vlans_in_use(builder, ids, needed_by))

    def _builder(self, machine: Machine) -> RequestBuilder:
        costs = Costs(self.settings.system, self.db.images.values())
        return RequestBuilder(
            machine, costs, self.settings.scheduler.locality, self.clock.seconds()
        )


def _booked(machine: Machine) -> dict[Booking, int]:
    """The nodes that each of our scheduler's reservations has now, or will have next."""
    names = defaultdict(list)
    for node in machine.members(machine.everything):
        if node.booking:
            names[node.booking].append(node.name)
    return {booking: machine.mask(some) for booking, some in names.items()}


def _request(job: _Candidate, builder: RequestBuilder, reserved: int = 0) -> Request:
    machine = builder.machine
    allowed = reserved or machine.in_queue(job.queue)
    if job.required:
        # A reservation's queue has no nodes of its own, and brings them as `required`.
        is_confined = reserved or (allowed and not job.queue.startswith("R."))
        required = machine.mask(job.required)
        allowed = required & allowed if is_confined else required
    return builder.request(job, allowed & ~machine.mask(job.forbidden), not reserved)
