"""Deploys a reservation's image on its nodes before the reservation begins."""

from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.component.log import log
from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.deploys import NODE_FAILURES, Deploy
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.system.deploy import deploy_steps
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.healing.quarantine import Quarantines
from cobaltlike.system.images.catalog import ImageCatalog
from cobaltlike.system.images.managed import ManagedImages
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.nodes import transitions
from cobaltlike.system.updates import Updates
from cobaltlike.timing.waiting import Clock


@dataclass
class Predeploy:
    """Gives each reserved node one try for each window. After a failure, its job tries again."""

    updates: Updates
    catalog: ImageCatalog
    managed: ManagedImages
    image_stats: ImageStats
    quarantines: Quarantines
    settings: SystemSettings
    clock: Clock

    def due(self, node: Node) -> float | None:
        """When to start on a node, if it is waiting for that."""
        booking = node.booking
        if not (booking and booking.image and node.in_service):
            return None
        ends_write_ahead = node.image_ahead and booking.begins <= self.clock.seconds()
        if not (node.at_rest or (ends_write_ahead and node.is_free)):
            return None
        if not self.catalog.is_entry_image(booking.image):
            return None  # A managed image cannot be started before a run has keys for it.
        if not self.catalog.suits(booking.image, node):
            return None
        is_done = node.prepared_for == (booking.start, booking.image)
        return None if is_done or booking.end <= self.clock.seconds() else booking.begins

    async def begin(self, seen: Node) -> None:
        public = tuple(await self.managed.usable_on([seen], None, ""))

        def begun(node: Node, now: float) -> Node:
            booking = node.booking
            if not (self.due(node) and booking and booking.image):
                return node
            node = replace(node, prepared_for=(booking.start, booking.image))
            deploy = Deploy(booking.image, now, predeploy=True, may_find=public)
            pool = self.settings.pool(node.pool)
            return deploy_steps.started(node, deploy, pool, now, f"for reservation {booking.name}")

        await self.updates.node(seen, begun)

    def is_in_vain(self, node: Node) -> bool:
        """Whether a node's predeploy has failed, or an admin may be working on the node."""
        if not (node.deploy and node.deploy.predeploy):
            return False
        return node.phase is Phase.FAILED or not node.may_switch_at(self.clock.seconds())

    async def give_up(self, seen: Node) -> None:
        """The node is to blame only if the image has worked on another meanwhile."""
        deploy = deploy_of(seen)
        log.warn("{name} is not ready for its reservation: {why}", name=seen.name, why=seen.reason)

        def judged(node: Node, now: float) -> Node:
            has_worked = self.image_stats.last_worked(node.pool, deploy.image) >= deploy.began
            is_to_blame = has_worked or deploy.failure_kind in NODE_FAILURES
            if node.phase is not Phase.FAILED or not is_to_blame:
                return transitions.shut_down(node, now, node.reason)
            return self.quarantines.taken_out(node, deploy.failure_kind, node.reason, in_doubt=True)

        await self.updates.node(seen, judged)
