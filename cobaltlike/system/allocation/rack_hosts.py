"""Our own nodes, as the hosts of process groups."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import repeat

from msgspec.structs import replace

from cobaltlike.config.settings import SystemSettings
from cobaltlike.drivers.launch import Script
from cobaltlike.faults import Code, Fault
from cobaltlike.forker.task import ForkerReport
from cobaltlike.model.deploys import FailureKind
from cobaltlike.model.failure_policy import OnLoss
from cobaltlike.model.nodes import DEPLOYING, Node, Phase
from cobaltlike.model.privileges import Privilege
from cobaltlike.model.process_groups import Cause, GroupState
from cobaltlike.model.requests import RunRequest
from cobaltlike.model.roles import nodes_by_role
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import printable
from cobaltlike.system.allocation.assignment import Assignment
from cobaltlike.system.allocation.blame import is_kept, is_ready, is_settled, is_usable
from cobaltlike.system.allocation.failure_analysis import FailureAnalysis
from cobaltlike.system.allocation.pending import PendingAllocations, can_serve
from cobaltlike.system.cobalt_views import node_status
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution.forker_tasks import is_placeholder
from cobaltlike.system.execution.host_source import CATCH_UP_S, Host, ssh_access
from cobaltlike.system.healing.liveness import Liveness
from cobaltlike.system.healing.quarantine import Quarantines
from cobaltlike.system.images.catalog import ImageCatalog, MissingImage
from cobaltlike.system.images.managed import ManagedImages
from cobaltlike.system.state import ProcessGroup, SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadline, Deadlines
from cobaltlike.timing.waiting import Clock
from cobaltlike.validation.privileges import why_withheld

#: For how long a run whose nodes are ready waits for a switch, before its job is requeued.
SWITCH_PATIENCE_S = 600

#: Makes a FailureAnalysis from the installed images, a group and the time.
Analyser = Callable[[Collection[str], ProcessGroup, float], FailureAnalysis]


@dataclass
class RackHosts:
    """The HostSource for groups that run on nodes of the rack."""

    db: SystemState
    updates: Updates
    drivers: Drivers
    catalog: ImageCatalog
    managed: ManagedImages
    pending: PendingAllocations
    assignment: Assignment
    liveness: Liveness
    quarantines: Quarantines
    analyser: Analyser
    settings: SystemSettings
    deadlines: Deadlines
    clock: Clock

    def __post_init__(self) -> None:
        self._needing_spares: set[int] = set()
        #: From `require` to `acquire`: the images that a user may find on these nodes.
        self._usable: dict[tuple[str, tuple[str, ...]], set[str]] = {}
        self.db.nodes.trigger(self._launch_after_last_node)

    def groups_waiting_for(self, node: Node) -> list[int]:
        """The groups that may have a step to take, now that this node has changed."""
        if node.group is not None and is_settled(node):
            return [node.group]
        if not node.at_rest:
            return []
        self._needing_spares &= self.db.groups.keys()
        return list(self._needing_spares)

    async def require(self, request: RunRequest) -> None:
        await self._require_images(request)
        await self._require_privileges(request)
        nodes = filter(None, map(self.db.nodes.get, request.location))
        usable = await self._usable_on(nodes, request)
        self._usable[request.user, request.location] = usable

    async def _usable_on(self, nodes: Iterable[Node], request: RunRequest) -> set[str]:
        """Asked just before the nodes are taken, since an image may be unshared at any time."""
        image = "" if request.roles else request.image
        return await self.managed.usable_on(nodes, request.user, image)

    async def _require_privileges(self, request: RunRequest) -> None:
        """The nodes may have been chosen by an admin, by another scheduler, or before a reload."""
        images = [role.image or request.image for role in request.roles for _ in range(role.nodes)]
        for name, image in zip(request.location, images or repeat(request.image), strict=False):
            node = self.db.nodes.get(name)
            if node and node.withheld:
                pinned = await self.catalog.require(image, "")
                if problem := why_withheld(node, request.privileges, pinned):
                    raise Fault(f"{name}: {problem}", Code.RESOURCES)

    async def _require_images(self, request: RunRequest) -> None:
        await self.catalog.require_for_run(request)
        for role in request.roles:
            if role.image:
                await self.catalog.require_for_run(
                    replace(request, image=role.image, digest=role.digest)
                )

    def plan(self, request: RunRequest) -> str:
        nodes = nodes_by_role(request.roles, request.location)
        parts = [
            f"{fold(nodes[role.name])} as {role.name} with image {role.image or request.image}"
            for role in request.roles
        ]
        whole = f"{fold(request.location)} with image {request.image}"
        known = filter(None, map(self.db.nodes.get, request.location))
        rootless = [node.name for node in known if Privilege.ROOT in node.withheld]
        remark = f"; the job gets no root on {fold(rootless)}" if rootless else ""
        return f"preparing {', '.join(parts) or whole}{remark}"

    def acquire(self, group: ProcessGroup) -> None:
        usable = self._usable.pop((group.user, group.location), set())
        if not group.location:
            raise Fault("location names no node")
        if group.roles and sum(role.nodes for role in group.roles) != len(group.location):
            raise Fault("its nodes are not as many as its roles ask for", Code.RESOURCES)
        for name in group.location:
            node = self.db.nodes.get(name)
            if node is None:
                raise Fault(f"there is no node {name}", Code.RESOURCES)
            if node.awaits_switch:
                raise Fault(f"{name} has ports that are not yet isolated", Code.RESOURCES)
            if not can_serve(node, group.holder) or node.group is not None:
                raise Fault(f"{name} is {node_status(node)}", Code.RESOURCES)
        self.assignment.assign(group, group.location, usable)
        self.pending.release_jobs([group.holder])  # It may have been placed elsewhere first.

    async def prepare(self, group: ProcessGroup) -> float | None:
        self._needing_spares.discard(group.id)
        nodes = self._nodes(group)
        if all(map(is_usable, nodes)):
            if any(node.unswitched for node in nodes):
                return await self._await_switches(group, nodes)
            if not await self.liveness.all_answer(self._ready_for_long(nodes)):
                return self.clock.seconds() + self.settings.pool(nodes[0].pool).probe_interval_s
            await self.updates.group(group, self._launching)
        elif any(is_settled(node) and not is_usable(node) for node in nodes):
            self._needing_spares.add(group.id)
            await self._analyse(group)
        return None

    def wrap(self, group: ProcessGroup, script: Script) -> Script:
        first = self.db.nodes[group.location[0]]
        if group.keys and not is_placeholder(group):
            script = script._replace(ssh=ssh_access(group, self.hosts(group)))
        return self.drivers.launcher(first).wrap(script, first.address, self.liveness.covers(first))

    def hosts(self, group: ProcessGroup) -> list[Host]:
        nodes = self._nodes(group)
        return [Host(n.name, n.address, self.drivers.launcher(n).login) for n in nodes]

    def variables(self, group: ProcessGroup) -> dict[str, str]:
        return {}

    def is_up(self, group: ProcessGroup, name: str) -> bool:
        return self.db.nodes[name].phase is Phase.READY

    def catch_up_deadline(self, group: ProcessGroup, due: float) -> Deadline:
        """It does not pass for as long as the way to the script's node is down."""
        first = self.db.nodes[group.location[0]]
        patience_s = max(self.settings.pool(first.pool).lost_after_s, CATCH_UP_S)
        return self.deadlines.after(max(due, self.liveness.last_cut_off(first) or 0), patience_s)

    async def extend(self, group: ProcessGroup, walltime_s: float) -> None:
        """The scheduler has agreed already, and nobody else has a say."""

    def note_end(self, group: ProcessGroup, ends: float) -> None:
        ends += group.get_s
        for node in self._nodes(group):
            allocation = node.allocation and replace(node.allocation, ends=ends, started=True)
            self.db.save(replace(node, allocation=allocation))

    def loss(self, group: ProcessGroup) -> str | None:
        for node in self._nodes(group):
            if node.phase is not Phase.READY and not (node.deploy and node.deploy.user_action):
                if node.quarantine:
                    return f"{node.name} {node.quarantine.reason}"
                return f"{node.name} {node.reason if node.phase is Phase.FAILED else 'was lost'}"
        return None

    def loss_cause(self, group: ProcessGroup) -> Cause:
        return Cause.NODE if group.failure_policy.on_loss is OnLoss.REQUEUE else Cause.SYSTEM

    async def check_after_failure(self, group: ProcessGroup) -> float | None:
        nodes = self._nodes(group)
        if await self.liveness.all_answer(nodes):
            return None
        pool = self.settings.pool(nodes[0].pool)
        patience_s = group.walltime_s + 2 * pool.lost_after_s
        if self.deadlines.after(group.starttime or group.since, patience_s).has_passed:
            return None
        return self.clock.seconds() + pool.probe_interval_s

    def note_result(self, group: ProcessGroup, report: ForkerReport) -> ProcessGroup:
        """A node that answers but drops the launcher would get the rerun, and every next job."""
        first = self.db.nodes[group.location[0]]
        is_dropped = report.cause == Cause.NODE and not group.cause and (group.runid or 1) == 1
        is_watched = is_ready(first) and deploy_of(first).watched
        if is_dropped and is_watched and self.liveness.last_cut_off(first) is None:
            reason = f"lost the launcher's connection: {printable(report.reason)}"
            in_doubt = report.is_unstarted  # The network may have been cut for only a moment.
            self.db.save(self.quarantines.taken_out(first, FailureKind.SILENCE, reason, in_doubt))
        elif report.may_linger:  # So it is not left up for the next job.
            self.db.save(replace(first, image=None))
        return group

    def release(self, group: ProcessGroup) -> None:
        self.assignment.release(group, group.location)

    def _launch_after_last_node(self, old: Node | None, new: Node | None) -> None:
        """Saves a commit where no node has been ready for so long that it must be probed again."""
        if old and new and new.group is not None and old.phase in DEPLOYING and is_ready(new):
            group = self.db.groups[new.group]
            if group.phase is not GroupState.BUILDING:
                return
            nodes = map(self.db.nodes.__getitem__, reversed(group.location))
            are_ready = all(is_ready(node) and not node.unswitched for node in nodes)
            if are_ready and not self._ready_for_long(self._nodes(group)):
                self.db.groups.put(group.id, self._launching(group, self.clock.seconds()))

    async def _await_switches(self, group: ProcessGroup, nodes: list[Node]) -> float | None:
        """In the end, let the job try other nodes and other VLAN ids, at no cost to it."""
        deadline = self.deadlines.after(max(node.since for node in nodes), SWITCH_PATIENCE_S)
        if not deadline.has_passed:
            return deadline.at
        problem = max(node.port_problem for node in nodes) or "a switch is slow"
        reason = f"its ports were not switched within {as_words(SWITCH_PATIENCE_S)}: {problem}"
        await self.updates.group(group, lambda g, now: g.failed(now, reason, Cause.OUTAGE))
        return None

    def _ready_for_long(self, nodes: list[Node]) -> list[Node]:
        since = self.clock.seconds() - self.settings.pool(nodes[0].pool).probe_interval_s
        return [node for node in nodes if node.since < since]

    def _launching(self, group: ProcessGroup, now: float) -> ProcessGroup:
        began, reason = group.events[0].time, "the nodes are ready"
        if self.deadlines.can_measure_from(began):
            reason += f" after {as_words(max(now - began, 0))}"
        if kept := [node for node in self._nodes(group) if is_kept(node)]:
            reason = f"{kept[0].name} {kept[0].reason}; keeping {fold(n.name for n in kept)}"
        return group.moved(GroupState.LAUNCHING, now, reason, kept=tuple(n.name for n in kept))

    async def _analyse(self, seen: ProcessGroup) -> None:
        try:
            await self._require_images(seen)
        except MissingImage as fault:
            reason = fault.message
            await self.updates.group(seen, lambda g, now: g.failed(now, reason, Cause.OUTAGE))
        else:
            images = await self.catalog.names()
            usable = await self._usable_on(self.assignment.free_nodes(), seen)
            await self.updates.group(seen, lambda g, now: self.analyser(images, g, now).run(usable))

    def _nodes(self, group: ProcessGroup) -> list[Node]:
        return [self.db.nodes[name] for name in group.location]
