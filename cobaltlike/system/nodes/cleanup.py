"""Takes a node back from a job: the epilogue, the idle time, the power-off and the erase."""

from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cobaltlike.config.settings import SystemSettings
from cobaltlike.drivers.boot import BootError
from cobaltlike.model.deploys import AGENT, FailureKind, Purpose
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.system.deploy import deploy_steps
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.healing.outages import Outages
from cobaltlike.system.healing.quarantine import Quarantines
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.nodes import transitions
from cobaltlike.system.standby.demand import StandbyDemand
from cobaltlike.system.standby.transitions import woken
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock


@dataclass
class Cleanup:
    """The steps for nodes that are cleaning, warm or releasing."""

    updates: Updates
    drivers: Drivers
    image_stats: ImageStats
    outages: Outages
    demand: StandbyDemand
    quarantines: Quarantines
    settings: SystemSettings
    deadlines: Deadlines
    clock: Clock

    async def run_epilogue(self, seen: Node) -> None:
        pool = self.settings.pool(seen.pool)

        def cleaned(node: Node, now: float) -> Node:
            node = self.outages.note_success(node, FailureKind.EPILOGUE)
            return self.image_stats.note_released(transitions.cleaned(node, pool, now), now)

        problem = await self.drivers.scripts.run_for(seen, pool.epilogue)
        if problem:
            reason = f"failed the epilogue: {problem}"
            await self.quarantines.take_out(seen, FailureKind.EPILOGUE, reason)
        else:
            await self.updates.node(seen, cleaned)

    async def await_idle_time(self, seen: Node) -> float | None:
        """Shut down a warm node that no job has wanted. A predeployed one stays up."""
        if seen.allocation or not seen.enabled:
            return None
        end = self.deadlines.after_pause(seen.since, self.settings.pool(seen.pool).idle_time_s).at
        booking = seen.booking
        if booking and seen.prepared_for == (booking.start, seen.image) and seen.in_service:
            end = booking.end
        if self.clock.seconds() < end:
            return end
        await self.updates.node(seen, partial(transitions.shut_down, reason="was idle"))
        return None

    async def power_off(self, seen: Node) -> None:
        def powered_off(node: Node, now: float) -> Node:
            pool, is_from_job = self.settings.pool(node.pool), node.returned is not None
            if is_from_job:  # Any other may have been off already, which proves nothing.
                node = self.outages.note_success(node, FailureKind.POWER)
            node = self.image_stats.note_released(transitions.powered_off(node, now), now)
            node = deploy_steps.with_erase_if_due(node, pool, now)
            if is_from_job and node.phase is Phase.OFF and self.demand.has_room(node):
                return woken(node, pool, now, "is to wait on standby")
            return node

        try:
            await self.drivers.boot.link(seen)
        except BootError:
            await self.updates.node(seen, lambda node, now: replace(node, link_owed=True))
        await self.drivers.power.set(seen, on=False)
        await self.updates.node(seen, powered_off)

    def is_in_vain(self, node: Node) -> bool:
        """Whether an erase or a standby has failed, is not allowed now, or may disturb an admin."""
        if not (node.deploy and node.deploy.purpose in (Purpose.ERASE, Purpose.STANDBY)):
            return False
        is_outdated = deploy_steps.is_outdated(node, self.settings.pool(node.pool))
        if is_outdated or AGENT not in node.boot_methods:
            return True
        return node.phase is Phase.FAILED or not node.may_switch_at(self.clock.seconds())

    async def give_up(self, seen: Node) -> None:
        def judged(node: Node, now: float) -> Node:
            if not self.is_in_vain(node):
                return node
            if node.phase is not Phase.FAILED:
                return transitions.shut_down(node, now)
            return self.quarantines.taken_out(node, deploy_of(node).failure_kind, node.reason)

        await self.updates.node(seen, judged)

    async def write_owed_link(self, seen: Node) -> None:
        """Even for a node that is down, since its link may be at an entry that writes the disk."""
        await self.drivers.boot.link(seen)
        await self.updates.node(seen, lambda node, now: replace(node, link_owed=False))
