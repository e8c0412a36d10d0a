"""Starts a managed image by a reboot, where the pool asks for that or a kexec has failed.

The agent writes a script for the disk loader. The head then points the node's link at that loader,
and only then tells the agent to reboot. The link goes back to the agent once the image answers.
"""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.agent.protocol import Blame, Progress, Report, script_name
from cobaltlike.config.settings import SystemSettings
from cobaltlike.drivers.boot import BootError
from cobaltlike.drivers.probe import ProbeError
from cobaltlike.faults import Unavailable
from cobaltlike.model.deploys import DiskBoot
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.model.process_groups import GroupState
from cobaltlike.system.deploy import deploy_steps
from cobaltlike.system.deploy.deploy_steps import deploy_of, starts_by_reboot, without_disk_boot
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.state import SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock


@dataclass
class DiskBoots:
    """A node's link is at the disk loader for as long as its deploy has a `disk_boot`."""

    db: SystemState
    updates: Updates
    drivers: Drivers
    settings: SystemSettings
    deadlines: Deadlines
    clock: Clock

    async def take(self, seen: Node, report: Report, detail: str) -> bool:
        """Act on a report about a start. Returns whether that has dealt with it."""
        if report.progress is Progress.DONE:
            await self.updates.node(seen, lambda node, now: self._set_up(node, report, now))
            return True
        if report.progress is not Progress.FAILED or report.blame is not Blame.KEXEC:
            return False
        if starts_by_reboot(seen, self.settings.pool(seen.pool)):  # It has missed our reply.
            return True
        if not await self._has_loaders():
            return False
        reason = f"cannot start image {deploy_of(seen).image} by kexec: {detail}"
        await self.updates.node(seen, lambda node, now: self._by_reboot(node, reason, now))
        return True

    def is_set_up(self, node: Node, report: Report) -> bool:
        """Whether the node's disk loader is for the script that this agent has written."""
        boot = deploy_of(node).disk_boot
        return boot is not None and boot.name == script_name(report.token)

    async def link(self, node: Node) -> None:
        try:
            await self.drivers.boot.link(node)
        except BootError as error:
            raise Unavailable(str(error)) from None

    async def step(self, seen: Node) -> float | None:
        """For a ready node that has rebooted. Its next reboot must be into the agent again."""
        boot, pool = deploy_of(seen).disk_boot, self.settings.pool(seen.pool)
        assert boot is not None
        if self._is_recent(seen):  # The ramdisk may still answer a ping.
            return self.clock.seconds() + pool.probe_interval_s
        is_over = self.deadlines.after(boot.since, pool.boot_timeout_s).has_passed
        with suppress(ProbeError):
            is_over = is_over or await self.drivers.answers(seen)
        if not is_over:
            return self.clock.seconds() + pool.probe_interval_s
        await self.updates.node(seen, lambda node, now: without_disk_boot(node))
        return None

    async def may_fall_back(self, node: Node) -> bool:
        """Whether a node that has not come up may have been kept from that by kexec alone."""
        deploy = deploy_of(node)
        if node.phase is not Phase.BOOTING or not is_managed(deploy.image) or node.group is None:
            return False
        if starts_by_reboot(node, self.settings.pool(node.pool)):
            return False
        has_tried_both = node.name in self.db.groups[node.group].cleared
        is_wanted = node.enabled or deploy.user_action is not None
        return is_wanted and not has_tried_both and await self._has_loaders()

    def fallen_back(self, node: Node, reason: str, now: float) -> Node:
        """The node at its next attempt, which it gets even if it has none left."""
        pool = self.settings.pool(node.pool)
        deploy = deploy_of(self._by_reboot(node, f"{reason} after a kexec", now))
        attempt = min(deploy.attempt + 1, pool.attempts)
        deploy = replace(deploy, attempt=attempt, build_s=None)
        return deploy_steps.started(replace(node, deploy=deploy), deploy, pool, now, reason)

    def _is_recent(self, node: Node) -> bool:
        """Within one probe interval, which also limits how often a node has a loader written."""
        boot, pause_s = deploy_of(node).disk_boot, self.settings.pool(node.pool).probe_interval_s
        return boot is not None and not self.deadlines.after_pause(boot.since, pause_s).has_passed

    def _set_up(self, node: Node, report: Report, now: float) -> Node:
        assert self.settings.agent is not None
        if self.is_set_up(node, report) or self._is_recent(node):
            return node
        firmware = "uefi" if report.firmware == "uefi" else "bios"
        boot = DiskBoot(script_name(report.token), firmware, self.settings.agent.ramdisk, now)
        return replace(node, deploy=replace(deploy_of(node), disk_boot=boot))

    def _by_reboot(self, node: Node, reason: str, now: float) -> Node:
        group = None if node.group is None else self.db.groups[node.group]
        if group and group.phase in (GroupState.BUILDING, GroupState.RUNNING):
            news = f"{node.name} {reason}; trying a reboot instead"
            self.db.groups.put(group.id, group.moved(group.phase, now, news))
        return replace(node, deploy=replace(deploy_of(node), by_reboot=True))

    async def _has_loaders(self) -> bool:
        agent = self.settings.agent
        return agent is not None and await self.drivers.boot.has_disk_loaders(agent.ramdisk)
