"""Gives nodes to a process group, takes them back, and finds spares."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.deploys import Deploy
from cobaltlike.model.failure_policy import OnBootFailure, OnLoss
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Allocation, Node, Phase
from cobaltlike.planner.machine import Machine
from cobaltlike.system.deploy import deploy_steps
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.networks.attachments import Attachments
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.hooks import Hooks
from cobaltlike.system.standby.demand import StandbyDemand
from cobaltlike.system.state import ProcessGroup, SystemState
from cobaltlike.timing.waiting import Clock


@dataclass
class Assignment:
    """Changes which nodes a process group has. Each change is part of a transaction."""

    db: SystemState
    image_stats: ImageStats
    hooks: Hooks
    demand: StandbyDemand
    attachments: Attachments
    settings: SystemSettings
    clock: Clock

    def __post_init__(self) -> None:
        self._free = self.db.nodes.index(lambda node: [True] if node.is_free else [])

    def assign(self, group: ProcessGroup, names: Sequence[str], usable: Set[str]) -> None:
        """Allocate these nodes to the group, and start their deploys and their switching.

        They are all of a new group's, or the spare for the node that it has last `replaced`.
        A node is erased first if it has had an image that is not among the `usable` ones.
        """
        self.deploy(group, names, usable)
        if group.replaced:
            self.attachments.hand_over(group.replaced[-1], *names)
        else:
            self.attachments.attach(group)
        self.hooks.post("allocate", group, names)

    def deploy(
        self,
        group: ProcessGroup,
        names: Sequence[str],
        usable: Set[str] = frozenset(),
        last_attempt: bool = False,
    ) -> None:
        now, jobid = self.clock.seconds(), group.holder
        ends = now + group.longest_s
        watched = group.failure_policy.on_loss is not OnLoss.CONTINUE
        keeps_failed = group.failure_policy.on_boot_failure is OnBootFailure.KEEP
        for name in names:
            node, image = self.db.nodes[name], group.for_node(name).image
            allocation = Allocation(jobid, ends, None, group.id, group.user, image)
            deploy = Deploy(image, now, group.options, jobid, group.user, watched, keeps_failed)
            pool = self.settings.pool(node.pool)
            attempt = pool.attempts if last_attempt else 1
            may_find = tuple(one for one in node.written_images if one in usable)
            deploy = replace(deploy, attempt=attempt, may_find=may_find)
            node = deploy_steps.started(node, deploy, pool, now)
            self.db.save(replace(node, allocation=allocation, quarantine=None, failure=None))

    def release(self, group: ProcessGroup, names: Sequence[str]) -> None:
        now = self.clock.seconds()
        self.demand.note_release([self.db.nodes[name] for name in names])
        for name in names:
            node = self.db.nodes[name]
            node = transitions.released(node, self.settings.pool(node.pool), now)
            self.db.save(replace(self.image_stats.note_released(node, now), allocation=None))
        self.hooks.post("release", group, names)

    def free_nodes(self) -> list[Node]:
        return self._free[True]

    def spare_for(self, group: ProcessGroup, lost: Node) -> str | None:
        """A free node that the job could have had. Faults cluster, so a distant one is best."""
        free = (node for node in self._free[True] if node.name not in group.replaced)
        machine, image = Machine([*free, lost]), group.for_node(lost.name).image
        allowed = (node.name for node in machine.nodes if self._may_join(node, group, lost))
        fit = machine.free & group.suited_to_replace(lost.name, machine) & machine.mask(allowed)
        if group.alike:
            own = machine.mask([lost.name])
            fit &= next((nodes for nodes in machine.alike(group.alike) if nodes & own), 0)

        def cost(name: str) -> tuple[int, bool, bool]:
            node = self.db.nodes[name]
            is_up = node.phase is (Phase.STANDBY if is_managed(image) else Phase.WARM)
            return node.failure_count, not (is_up and node.image == image), not is_up

        return min(reversed(machine.names(fit)), key=cost, default=None)

    def _may_join(self, node: Node, group: ProcessGroup, lost: Node) -> bool:
        """Whether it serves the job's queue, and is not reserved too soon."""
        now, booking, pool = self.clock.seconds(), node.booking, self.settings.pool(node.pool)
        is_own = booking and booking.is_for(group.queue, group.user, group.project)
        script_ends = now + group.put_s + group.walltime_s
        if (
            booking
            and is_own
            and booking.start <= now
            and group.resid
            and script_ends <= booking.end
        ):
            return True
        ends = now + pool.build_timeout_s + pool.boot_timeout_s + group.longest_s
        is_clear = booking is None or booking.end <= now or ends <= booking.begins
        return is_clear and set([group.queue] if group.queue else lost.queues) <= set(node.queues)
