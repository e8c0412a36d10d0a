"""Jobs and nodes in the planner's terms."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Protocol

from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.planner.costs import Costs, Overhead, slowest
from cobaltlike.planner.machine import Machine, Needs
from cobaltlike.planner.placement import Layout, Request, by_loss, lowest
from cobaltlike.planner.prefilter import Kind

#: Attributes that say where a node is, and not what it has.
_WIRING = {
    "mac",
    "address",
    "power",
    "pool",
    "device",
    "plug",
    "loader",
    "serial",
    "firmware",
    "firmware_version",
}


class JobShape(Needs, Protocol):
    """What the planner must know of a job."""

    @property
    def id(self) -> int | str: ...
    @property
    def nodes(self) -> int: ...
    @property
    def walltime_s(self) -> float: ...
    @property
    def image(self) -> str: ...
    @property
    def queue(self) -> str: ...
    @property
    def user(self) -> str: ...
    @property
    def has_inputs(self) -> bool: ...
    @property
    def has_outputs(self) -> bool: ...


class RequestBuilder:
    """Turns jobs into the planner's requests, and busy nodes into release times."""

    def __init__(self, machine: Machine, costs: Costs, locality: Sequence[str]) -> None:
        self.machine = machine
        self.costs = costs
        self._locality = locality
        self._scarce = machine.unusual(_WIRING.union(locality))
        self._disks = machine.disks()
        self._prepared: dict[tuple[str, str], tuple[int, int]] = {}
        self._overheads: dict[tuple[str, int], Overhead] = {}

    def request(self, job: JobShape, allowed: int, with_release: bool = True) -> Request:
        """A job's request, for the allowed nodes that are in service and suit it."""
        eligible = allowed & self.machine.in_service & self.machine.suited(job)
        size = FailurePolicy.of(job.attrs).size(job.nodes, eligible.bit_count())
        overhead = self.overhead(job.image, eligible)
        duration_s = overhead.setup_s + job.has_inputs * self.costs.copy_s + job.walltime_s
        if with_release:
            duration_s += job.has_outputs * self.costs.copy_s + overhead.release_s
        plain = self.plain(job.attrs)
        holding, warm = self._prepared_for(job.image, job.user)
        saving_s = overhead.build_s if holding & eligible else 0
        return Request(str(job.id), size, duration_s, eligible, plain, holding, saving_s, warm)

    def plain(self, attrs: Collection[str]) -> int:
        """The nodes that have nothing scarce but what these attributes ask for."""
        plain = -1
        for key, nodes in self._scarce.items():
            plain &= -1 if key in attrs else ~nodes
        return plain

    def overhead(self, image: str, nodes: int) -> Overhead:
        """The overhead on the slowest of these nodes, since a job waits for all of them."""
        if (image, nodes) not in self._overheads:
            pools = (pool for pool, members in self.machine.pools.items() if members & nodes)
            self._overheads[image, nodes] = slowest(self.costs.of(pool, image) for pool in pools)
        return self._overheads[image, nodes]

    def layout(self, waiting: Collection[JobShape | Kind]) -> Layout:
        disks: dict[str, int] = {}
        for node, nodes in self._disks:
            if node.image and not self.costs.needs_build(node, node.image, node.last_user):
                disks[node.image] = disks.get(node.image, 0) | nodes
        disks = dict(sorted(disks.items(), key=lambda pair: lowest(pair[1], 1)))
        overwrite_order = by_loss(disks, (job.image for job in waiting), self.machine.free)
        places = [mask for key in self._locality for mask in self.machine.by_value(key).values()]
        places = [mask for mask in places if mask & self.machine.free]
        room = cache(self.machine.with_room_for)
        asks = {(j.queue, j.boot_methods, room(j.disk_needed), *j.attrs.items()) for j in waiting}
        return Layout(places, overwrite_order, is_mixed=len(asks) > 1)

    def releases(self, known: Mapping[str, float] | None = None) -> list[tuple[float, int]]:
        """When the busy nodes are due back. `known` overrides their allocations."""
        machine = self.machine
        names = defaultdict(list)
        for name, time in (known or {}).items():
            names[time].append(name)
        busy = machine.in_service & ~machine.free
        due = [(time, machine.mask(some) & busy) for time, some in names.items() if time]
        busy &= ~sum(nodes for _, nodes in due)
        due += [(self.due_back(node), nodes & busy) for node, nodes in machine.uses()]
        return [(time, nodes) for time, nodes in due if nodes]

    def due_back(self, node: Node) -> float:
        allocation = node.allocation
        deploy = node.deploy
        image = (allocation and allocation.image) or (deploy and deploy.image) or node.image or ""
        overhead = self.costs.of(node.pool, image)
        if allocation is None:
            ahead = deploy and deploy.predeploy and deploy.began + overhead.setup_s
            return ahead or node.since + overhead.release_s
        return (
            allocation.ends + overhead.release_s + (0 if allocation.started else overhead.setup_s)
        )

    def _prepared_for(self, image: str, user: str) -> tuple[int, int]:
        if (image, user) not in self._prepared:
            kept = [(n, m) for n, m in self._disks if not self.costs.needs_build(n, image, user)]
            warm = (mask for node, mask in kept if node.phase is Phase.WARM and node.image == image)
            self._prepared[image, user] = sum(mask for _, mask in kept), sum(warm)
        return self._prepared[image, user]
