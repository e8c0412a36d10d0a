"""Choosing nodes for jobs, and keeping them until the jobs come."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cobaltlike.config.settings import Settings
from cobaltlike.faults import Code
from cobaltlike.model.jobs import Placement
from cobaltlike.model.nodes import Allocation, Node
from cobaltlike.parsing import fields
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import natural_key, quoted
from cobaltlike.planner.backfill import Tier, plan
from cobaltlike.planner.costs import Costs
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.placement import Request
from cobaltlike.planner.prefilter import SortedJobs
from cobaltlike.planner.promises import promised_starts
from cobaltlike.planner.requests import Fitter
from cobaltlike.planner.timeline import Timeline
from cobaltlike.system.allocation.backfill_windows import BackfillWindows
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


def _jobid(value: Any) -> str:
    if not isinstance(value, str | int):
        raise ValueError(f"{quoted(value)} is not a job's id")
    return fields.name(str(value))


_READERS: fields.Readers = {
    "jobid": ("id", _jobid),
    "nodes": ("nodes", fields.positive),
    "utility_score": ("score", fields.optional(fields.number, 0.0)),
    "walltime": ("walltime_s", fields.optional(fields.minutes, 0.0)),
    "queue": ("queue", fields.optional(fields.text, "default")),
    "user": ("user", fields.optional(fields.text, "")),
    "kernel": ("image", fields.optional(fields.text, "default")),
    "attrs": ("attrs", fields.optional(fields.attributes, {})),
    "required": ("required", fields.optional(fields.listed(fields.text))),
    "forbidden": ("forbidden", fields.optional(fields.listed(fields.text), ())),
}


class Allocations:
    """Each method that changes something is a transaction."""

    def __init__(
        self, db: SystemState, drains: BackfillWindows, settings: Settings, clock: Clock
    ) -> None:
        self._drains = drains
        self._db = db
        self._settings = settings
        self._hold_time_s = settings.system.hold_time_s
        self._clock = clock
        self._claimed = db.nodes.index(_labels)

    def place(self, jobs: list[Spec], end_times: Mapping[str, float]) -> dict[str, list[str]]:
        """Hold nodes for the jobs that can start now. A job that has a hold gets it again."""
        read = (fields.read(job, _READERS, Code.GENERAL, ["jobid", "nodes"]) for job in jobs)
        by_id = {values["id"]: _Candidate(**values) for values in read}
        candidates = sorted(by_id.values(), key=lambda candidate: -candidate.score)
        placed = {job.id: names for job in candidates if (names := self._renew(job))}
        fitter = self._fitter(machine := self._db.machine())
        rest = [job for job in candidates if not (job.id in placed or self._claimed.count(job.id))]
        timeline = Timeline(self._clock.seconds(), machine.free, fitter.releases(end_times))
        ask = partial(_request, fitter=fitter)
        planned = plan(timeline, [Tier(SortedJobs(rest))], ask, layout=fitter.layout(candidates))
        # Cobalt's scheduler asks for one class of queues at a time.
        for queue in {job.queue for job in candidates if not job.required}:
            among = machine.names(machine.in_queue(queue))
            self._drains.note(promised_starts(planned, machine), among)
        for jobid, span in planned.starts.items():
            placed[jobid] = machine.names(span.nodes)
            self._hold(placed[jobid], by_id[jobid])
        return placed

    def reserve(self, names: list[str], until: float | None, jobid: str) -> bool:
        """Hold all of these nodes for a job, or none of them. Without a time, let them go."""
        fields.read({"jobid": jobid}, _READERS, Code.GENERAL, ["jobid"])
        nodes = [self._db.nodes[name] for name in names if name in self._db.nodes]
        if until is None:
            self._release(
                node for node in nodes if node.allocation and node.allocation.jobid == jobid
            )
            return True
        if len(nodes) < len(names) or not all(can_serve(node, jobid) for node in nodes):
            return False
        for node in nodes:
            if node.allocation is None or node.allocation.group is None:
                allocation = node.allocation or Allocation(jobid, until, made=self._clock.seconds())
                self._db.save(replace(node, allocation=replace(allocation, expires=until)))
        return True

    def hold_chosen(self, placements: Iterable[Placement]) -> list[int]:
        """An admin may have changed a node since the scheduler saw it."""
        now, held = self._clock.seconds(), []
        for placement in placements:
            job, nodes = placement.job, [self._db.nodes.get(name) for name in placement.nodes]
            free = [node for node in nodes if node and can_serve(node, str(job.id))]
            machine = Machine(node for node in free if node.group is None)
            suited = machine.having(job.attrs)
            if placement.resid is None:
                suited &= machine.in_queue(job.queue)
            if suited.bit_count() == len(nodes):
                expires = now + self._hold_time_s
                allocation = Allocation(
                    str(job.id), now + job.walltime_s, expires, made=now, planned=True
                )
                for node in free:
                    self._db.save(replace(node, allocation=allocation))
                held.append(job.id)
        return held

    def release_jobs(self, jobids: Iterable[str]) -> None:
        for jobid in jobids:
            self._release(self._claimed[jobid])

    def expired(self) -> list[Node]:
        now = self._clock.seconds()
        return [n for n in self._claimed[None] if n.allocation and n.allocation.has_expired(now)]

    def release_expired(self) -> None:
        self._release(self.expired())

    def _renew(self, job: _Candidate) -> list[str]:
        """Keep a job's earlier hold if that still suits it, and else let it go."""
        held = [n for n in self._claimed[job.id] if n.allocation and n.allocation.group is None]
        if not held:
            return []
        request = _request(job, self._fitter(Machine(held)))
        if len(held) == request.size == request.eligible.bit_count():
            names = sorted((node.name for node in held), key=natural_key)
            self._hold(names, job)
            return names
        self._release(held)
        return []

    def _fitter(self, machine: Machine) -> Fitter:
        costs = Costs(self._settings.system, self._db.images.values())
        return Fitter(machine, costs, self._settings.scheduler.locality)

    def _hold(self, names: list[str], job: _Candidate) -> None:
        now = self._clock.seconds()
        allocation = Allocation(
            job.id, ends=now + job.walltime_s, expires=now + self._hold_time_s, made=now
        )
        for name in names:
            self._db.save(replace(self._db.nodes[name], allocation=allocation))

    def _release(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.allocation and node.allocation.group is None:
                self._db.save(replace(node, allocation=None))


def can_serve(node: Node, jobid: str) -> bool:
    """Whether a node is this job's already, or could be."""
    if node.allocation and node.allocation.group is not None:
        return node.allocation.jobid == jobid
    if node.deploy or node.is_switching:
        return False
    return node.in_service and (node.allocation is None or node.allocation.jobid == jobid)


def _labels(node: Node) -> list[str | None]:
    """A claimed node is listed under its job, and under None too while it is only held."""
    if node.allocation is None:
        return []
    return (
        [node.allocation.jobid, None] if node.allocation.group is None else [node.allocation.jobid]
    )


def _request(job: _Candidate, fitter: Fitter) -> Request:
    machine = fitter.machine
    allowed = machine.in_queue(job.queue)
    if job.required:
        # A reservation's queue has no nodes of its own, and brings them as `required`.
        is_confined = allowed and not job.queue.startswith("R.")
        required = machine.mask(job.required)
        allowed = required & allowed if is_confined else required
    return fitter.request(job, allowed & ~machine.mask(job.forbidden))
