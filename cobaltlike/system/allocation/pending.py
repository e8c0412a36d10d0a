"""Keeps nodes for a job between its placement and its process group."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from cobaltlike.model.jobs import Placement
from cobaltlike.model.nodes import Allocation, Node
from cobaltlike.model.roles import images_by_role, nodes_by_role
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.masks import union
from cobaltlike.planner.roles import suited_by_role
from cobaltlike.system.state import SystemState
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock

_ROUNDING_S = 0.001


class PendingAllocations:
    """The allocations that no process group has taken over. Each change needs a transaction."""

    def __init__(
        self, db: SystemState, hold_time_s: float, deadlines: Deadlines, clock: Clock
    ) -> None:
        self._db = db
        self._hold_time_s = hold_time_s
        self._deadlines = deadlines
        self._clock = clock
        self._allocated = db.nodes.index(_labels)

    def has_nodes(self, jobid: str) -> bool:
        """Whether any node is allocated to this job, pending or not."""
        return self._allocated.count(jobid) > 0

    def pending_for(self, jobid: str) -> list[Node]:
        return [node for node in self._allocated[jobid] if node.group is None]

    def allocate(
        self, names: Iterable[str], jobid: str, walltime_s: float, planned_image: str | None = None
    ) -> None:
        """Our own scheduler names the image, from which it then tells when they are due back."""
        now = self._clock.seconds()
        ends, expires = now + walltime_s, now + self._hold_time_s
        allocation = Allocation(
            jobid, ends, expires, image=planned_image, made=now, planned=planned_image is not None
        )
        for name in names:
            self._db.save(replace(self._db.nodes[name], allocation=allocation))

    def allocate_placements(self, placements: Iterable[Placement]) -> list[int]:
        """Returns the jobs that got their nodes. An admin may have changed one since the plan."""
        allocated = []
        for placement in placements:
            if self._still_suits(placement):
                job = placement.job
                images = images_by_role(job.image, job.roles)
                for image, names in zip(images, _by_role(placement), strict=True):
                    self.allocate(names, str(job.id), job.walltime_s, image)
                allocated.append(job.id)
        return allocated

    def allocate_until(self, names: list[str], until: float, jobid: str) -> bool:
        """Keep all of these nodes for a job until then, or none of them."""
        nodes = [self._db.nodes[name] for name in names if name in self._db.nodes]
        if len(nodes) < len(names) or not all(can_serve(node, jobid) for node in nodes):
            return False
        for node in nodes:
            if node.group is None:
                allocation = node.allocation or Allocation(jobid, until, made=self._clock.seconds())
                self._db.save(replace(node, allocation=replace(allocation, expires=until)))
        return True

    def release(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._db.save(replace(node, allocation=None))

    def release_jobs(self, jobids: Iterable[str]) -> None:
        for jobid in jobids:
            self.release(self.pending_for(jobid))

    def expired(self) -> list[Node]:
        return [n for n in self._allocated[None] if n.allocation and self._is_over(n.allocation)]

    def _is_over(self, allocation: Allocation) -> bool:
        expires = allocation.expires or 0
        return self._deadlines.is_due(expires, expires - allocation.made + _ROUNDING_S)

    def _still_suits(self, placement: Placement) -> bool:
        job = placement.job
        nodes = filter(None, map(self._db.nodes.get, placement.nodes))
        machine = Machine(n for n in nodes if n.group is None and can_serve(n, str(job.id)))
        if job.roles and len(placement.nodes) != job.nodes:
            return False
        if job.alike and machine.alike(job.alike) != [machine.everything]:
            return False
        roles = zip(suited_by_role(machine, job), _by_role(placement), strict=True)
        suited = union(nodes & machine.mask(names) for nodes, names in roles)
        if placement.resid is None:
            suited &= machine.in_queue(job.queue)
        return suited.bit_count() == len(placement.nodes)


def can_serve(node: Node, jobid: str) -> bool:
    """Whether a node is this job's already, or could be."""
    if node.allocation and node.allocation.group is not None:
        return node.allocation.jobid == jobid
    if (node.deploy and not node.can_be_taken_over) or node.is_switching or node.awaits_switch:
        return False
    return node.in_service and (node.allocation is None or node.allocation.jobid == jobid)


def _by_role(placement: Placement) -> list[Sequence[str]]:
    return [*nodes_by_role(placement.job.roles, placement.nodes).values()] or [placement.nodes]


def _labels(node: Node) -> list[str | None]:
    """An allocated node is listed under its job, and also under None while that is pending."""
    if node.allocation is None:
        return []
    return [node.allocation.jobid, None] if node.group is None else [node.allocation.jobid]
