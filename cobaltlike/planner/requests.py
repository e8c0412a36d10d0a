"""Jobs and nodes in the planner's terms."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple, Protocol

from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Allocation, Node, Phase
from cobaltlike.model.roles import images_by_role, network_names
from cobaltlike.planner.costs import Costs, Overhead, slowest
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.masks import lowest, union
from cobaltlike.planner.placement import Layout, Request, by_loss
from cobaltlike.planner.prefilter import Kind
from cobaltlike.planner.readiness import head_start_s, in_ramdisk, ready_at
from cobaltlike.planner.roles import SizedNeeds, suited_by_role

#: Attributes that say where a node is, and not what it has.
_WIRING = {
    "mac",
    "ports",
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


class JobShape(SizedNeeds, Protocol):
    """What the planner must know of a job."""

    @property
    def id(self) -> int | str: ...
    @property
    def walltime_s(self) -> float: ...
    @property
    def queue(self) -> str: ...
    @property
    def user(self) -> str: ...
    @property
    def has_inputs(self) -> bool: ...
    @property
    def has_outputs(self) -> bool: ...


class _Prepared(NamedTuple):
    """The nodes that have a part of one image's deploy behind them, as in Request."""

    holding: int
    warm: int
    standby: int = 0
    writing: int = 0
    waking: int = 0
    spared: int = 0


class RequestBuilder:
    """Turns jobs into the planner's requests, and busy nodes into release times."""

    def __init__(
        self, machine: Machine, costs: Costs, locality: Sequence[str], now: float = 0
    ) -> None:
        self.machine = machine
        self.costs = costs
        self._locality = locality
        self._now = now
        self._scarce = machine.unusual(_WIRING.union(locality))
        self._disks = machine.disks()
        self._prepared: dict[tuple[str, str], _Prepared] = {}
        self._head_starts: dict[tuple[str, str, Overhead], list[tuple[float, int]]] = {}
        self._alike: dict[Hashable, tuple[int, list[int]]] = {}
        self._overheads: dict[tuple[str, int], Overhead] = {}

    def request(
        self, job: JobShape, allowed: int, with_release: bool = True, ahead: str | None = None
    ) -> Request:
        """A job's request, for the allowed nodes that are in service and suit it.

        `ahead` is an image that those nodes will have been given by the time that it starts.
        """
        allowed &= self.machine.in_service
        suited = [allowed & nodes for nodes in suited_by_role(self.machine, job)]
        size, groups = self._size_and_groups(job, union(suited))
        if job.roles:
            request = self._for_roles(job, suited, with_release, ahead)
        else:
            request = self._for_image(job, job.image, size, suited[0], with_release, ahead)
        if not (job.roles or job.alike or job.networks):
            return request
        return request._replace(alike=groups, vlans=len(network_names(job.networks, job.roles)))

    def plain(self, attrs: Collection[str], eligible: int = -1) -> int:
        """The nodes that have nothing scarce but what is asked for, or cannot be avoided."""
        plain = -1
        for key, nodes in self._scarce.items():
            if key not in attrs and eligible & ~nodes:
                plain &= ~nodes
        return plain

    def _size_and_groups(self, job: JobShape, eligible: int) -> tuple[int, list[int]]:
        """How many nodes to wait for, and with `alike`, the groups that have so many."""
        policy = FailurePolicy.of(job.attrs)
        if not job.alike:
            return policy.size(job.nodes, eligible.bit_count()), []
        key = job.alike, eligible, job.nodes, policy.min_nodes
        if key not in self._alike:
            self._alike[key] = self._large_groups(job, policy, eligible)
        return self._alike[key]

    def _large_groups(
        self, job: JobShape, policy: FailurePolicy, eligible: int
    ) -> tuple[int, list[int]]:
        groups = [nodes for group in self.machine.alike(job.alike) if (nodes := group & eligible)]
        counts = [nodes.bit_count() for nodes in groups]
        size = policy.size(job.nodes, max(counts, default=0))
        if size == 1:  # Any node is like itself.
            return size, [union(groups)]
        large = [nodes for nodes, count in zip(groups, counts, strict=True) if count >= size]
        return size, large or [0]

    def _for_roles(
        self, job: JobShape, suited: list[int], with_release: bool, ahead: str | None
    ) -> Request:
        """All roles wait for the slowest setup, and then all have the slowest release."""
        images = images_by_role(job.image, job.roles)
        release_s = slowest(map(self.overhead, images, suited)).release_s
        after_s = job.has_outputs * self.costs.copy_s + release_s if with_release else 0
        roles = []
        for role, image, nodes in zip(job.roles, images, suited, strict=True):
            own = self._for_image(job, image, role.nodes, nodes, False, ahead)
            roles.append(own._replace(duration_s=own.duration_s + after_s))
        return Request(
            str(job.id),
            sum(role.size for role in roles),
            max(role.duration_s for role in roles),
            union(suited),
            union(role.plain & role.eligible for role in roles),
            union(role.holding & role.eligible for role in roles),
            standby=union(role.standby & role.eligible for role in roles),
            roles=tuple(roles),
        )

    def _for_image(
        self,
        job: JobShape,
        image: str,
        size: int,
        eligible: int,
        with_release: bool,
        ahead: str | None,
    ) -> Request:
        overhead = self.overhead(image, eligible)
        if ahead and ahead in (image, image.partition("@")[0]):
            overhead = overhead._replace(wake_s=0, build_s=0)
        duration_s = overhead.setup_s + job.has_inputs * self.costs.copy_s + job.walltime_s
        if with_release:
            duration_s += job.has_outputs * self.costs.copy_s + overhead.release_s
        plain = self.plain(job.attrs, eligible)
        holding, warm, standby, writing, waking, spared = self._prepared_for(image, job.user)
        saving_s = overhead.build_s if holding & eligible else 0
        head_starts = self._head_starts_for(image, job.user, overhead) if writing | waking else ()
        return Request(
            *(str(job.id), size, duration_s, eligible, plain, holding, saving_s, warm, None),
            *(standby, overhead.wake_s, writing, waking, head_starts, spared),
        )

    def overhead(self, image: str, nodes: int) -> Overhead:
        """The overhead on the slowest of these nodes, since a job waits for all of them."""
        if (image, nodes) not in self._overheads:
            pools = (pool for pool, members in self.machine.pools.items() if members & nodes)
            self._overheads[image, nodes] = slowest(self.costs.of(pool, image) for pool in pools)
        return self._overheads[image, nodes]

    def erase_s(self, nodes: int) -> float:
        """From their release until the slowest pool of these nodes has erased them."""
        pools = self.machine.pools.items()
        return max((self._erases_s[pool] for pool, members in pools if members & nodes), default=0)

    @cached_property
    def _erases_s(self) -> dict[str, float]:
        erases_s = dict.fromkeys(self.machine.pools, 0.0)
        for node in self.machine.nodes:
            if node.erase_s:
                erases_s[node.pool] = max(erases_s[node.pool], node.erase_s)
        return {pool: self.costs.wake_s(pool) + erase_s for pool, erase_s in erases_s.items()}

    def layout(self, waiting: Collection[JobShape | Kind]) -> Layout:
        disks: dict[str, int] = {}
        for node, nodes in self._disks:
            if (state := in_ramdisk(node)) and state.writing:
                disks[state.writing] = disks.get(state.writing, 0) | nodes
            elif node.image and not self.costs.needs_build(node, node.image, node.last_user):
                disks[node.image] = disks.get(node.image, 0) | nodes
        disks = dict(sorted(disks.items(), key=lambda pair: lowest(pair[1], 1)))
        wanted = {job.image for job in waiting} | {
            r.image or j.image for j in waiting for r in j.roles
        }
        overwrite_order = by_loss(disks, wanted, self.machine.free)
        places = [mask for key in self._locality for mask in self.machine.by_value(key).values()]
        places = [mask for mask in places if mask & self.machine.free]
        room = cache(self.machine.with_room_for)
        asks = (
            (j.queue, j.boot_methods, room(j.disk_needed), j.where, j.roles, j.networks, j.attrs)
            for j in waiting
        )
        first = next(asks, None)
        is_mixed = any(ask != first for ask in asks) or len({j.privileges for j in waiting}) > 1
        return Layout(places, overwrite_order, is_mixed=is_mixed)

    def releases(self, known: Mapping[str, float] | None = None) -> list[tuple[float, int]]:
        """When the busy nodes are due back. `known` overrides their allocations."""
        machine = self.machine
        names = defaultdict(list)
        for name, time in (known or {}).items():
            names[time].append(name)
        busy = machine.in_service & ~machine.free
        due = [(time, machine.mask(some) & busy) for time, some in names.items() if time]
        busy &= ~sum(nodes for _, nodes in due)
        building: dict[str, tuple[float, int]] = {}
        for node, nodes in machine.uses():
            time = self.due_back(node)
            if node.allocation and not node.allocation.started:  # It waits for its job's slowest.
                latest, others = building.get(node.allocation.jobid, (time, 0))
                building[node.allocation.jobid] = max(time, latest), others | (nodes & busy)
            else:
                due.append((time, nodes & busy))
        due += building.values()
        return [(time, nodes) for time, nodes in due if nodes]

    def overhead_of(self, node: Node) -> Overhead:
        """For the image that a busy node has, or is being given."""
        return self.costs.of(node.pool, _image_of(node))

    def due_back(self, node: Node) -> float:
        allocation = node.allocation
        deploy = node.deploy
        image = _image_of(node)
        overhead = self.costs.of(node.pool, image)
        if allocation is None:
            ahead = deploy and deploy.predeploy and deploy.began + overhead.setup_s
            return ahead or node.since + overhead.release_s
        setup_s = 0 if allocation.started else self._setup_s(node, allocation, image, overhead)
        return allocation.ends + overhead.release_s + setup_s

    def _setup_s(self, node: Node, allocation: Allocation, image: str, overhead: Overhead) -> float:
        """From the time at which a node was allocated, until it is ready."""
        if not is_managed(image):
            return overhead.setup_s
        if allocation.group is not None and node.deploy:
            return max(ready_at(node, overhead) - node.deploy.began, 0)
        return overhead.setup_s - self._saving_s(node, image, None, overhead, allocation.made)

    def _saving_s(
        self, node: Node, image: str, user: str | None, overhead: Overhead, now: float
    ) -> float:
        """How much of a managed image's setup a free node has behind it."""
        state = in_ramdisk(node)
        saving_s = overhead.wake_s if state and state.is_awake else 0
        saving_s += 0 if self.costs.needs_build(node, image, user) else overhead.build_s
        return saving_s + head_start_s(node, image, overhead, now)

    def _head_starts_for(
        self, image: str, user: str, overhead: Overhead
    ) -> list[tuple[float, int]]:
        key = image, user, overhead
        if key not in self._head_starts:
            prepared = self._prepared_for(image, user)
            names = defaultdict(list)
            for node in self.machine.members(prepared.writing | prepared.waking):
                names[self._saving_s(node, image, user, overhead, self._now)].append(node.name)
            found = ((saving_s, self.machine.mask(some)) for saving_s, some in names.items())
            self._head_starts[key] = sorted((pair for pair in found if pair[0]), reverse=True)
        return self._head_starts[key]

    def _prepared_for(self, image: str, user: str) -> _Prepared:
        if (image, user) not in self._prepared:
            kept = [(n, m) for n, m in self._disks if not self.costs.needs_build(n, image, user)]
            warm = (mask for node, mask in kept if node.phase is Phase.WARM and node.image == image)
            prepared = _Prepared(sum(mask for _, mask in kept), sum(warm))
            states = [(state, mask) for node, mask in self._disks if (state := in_ramdisk(node))]
            if is_managed(image):
                prepared = prepared._replace(
                    standby=sum(mask for state, mask in states if state.is_awake),
                    writing=sum(mask for state, mask in states if state.writing == image),
                    waking=sum(mask for state, mask in states if not state.is_awake),
                )
            else:
                prepared = prepared._replace(spared=sum(m for s, m in states if s.is_standby))
            self._prepared[image, user] = prepared
        return self._prepared[image, user]


def _image_of(node: Node) -> str:
    allocation, deploy = node.allocation, node.deploy
    return (allocation and allocation.image) or (deploy and deploy.image) or node.image or ""
