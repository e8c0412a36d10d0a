"""Carries out the head's own steps of a deploy, and takes the callback that ends a build."""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.component.auth.identity import Caller
from cobaltlike.component.log import log
from cobaltlike.config.settings import SystemSettings
from cobaltlike.drivers.boot import BootError
from cobaltlike.drivers.probe import ProbeError
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.deploys import (
    AGENT_STEPS,
    NODE_FAILURES,
    DeployStep,
    DiskBoot,
    FailureKind,
    Purpose,
    Stage,
)
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.text import quoted
from cobaltlike.system.agents.disk_boots import DiskBoots
from cobaltlike.system.deploy import deploy_steps
from cobaltlike.system.deploy.boot_probes import BootProbes
from cobaltlike.system.deploy.console_excerpts import ConsoleExcerpts
from cobaltlike.system.deploy.deploy_steps import awaits_callback, deploy_of
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.healing.outages import NEEDS_BOOT_SERVER, Outages
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.nodes import transitions
from cobaltlike.system.standby.demand import StandbyDemand
from cobaltlike.system.standby.transitions import after_failed_write_ahead, on_standby
from cobaltlike.system.state import SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock

_WATCHED_BY_CONSOLE = (Phase.BUILDING, Phase.BOOTING)
_BOOT_FAILURES = (FailureKind.DEADLINE, FailureKind.IMAGE)

_WRITE_FAILURES = (*_BOOT_FAILURES, FailureKind.FIT)


@dataclass
class Deployer:
    """Takes nodes from off to ready. Each step returns the time at which to run it again."""

    db: SystemState
    updates: Updates
    drivers: Drivers
    image_stats: ImageStats
    outages: Outages
    demand: StandbyDemand
    consoles: ConsoleExcerpts
    settings: SystemSettings
    deadlines: Deadlines
    clock: Clock

    def __post_init__(self) -> None:
        self.disk_boots = DiskBoots(
            self.db, self.updates, self.drivers, self.settings, self.deadlines, self.clock
        )
        self._boot_probes = BootProbes(self.db, self.drivers, self.clock)
        self._linked: dict[str, tuple[int, DiskBoot | None]] = {}  # As each node last was.
        #: For each node, the revision that followed its last power-on, and when that began.
        self._powered_on: dict[str, tuple[int, float]] = {}

    async def step(self, node: Node) -> float | None:
        steps = {
            DeployStep.CHECK: self._check,
            DeployStep.POWER_OFF: self._power_off,
            DeployStep.POWER_ON: self._power_on,
            DeployStep.BUILD: self._await_callback,
            DeployStep.BOOT: self._await_probe,
            DeployStep.PROLOGUE: self._run_prologue,
        }
        return await steps[deploy_steps.present_step(node)](node)

    async def replan(self, seen: Node) -> None:
        def replanned(node: Node, now: float) -> Node:
            return deploy_steps.replanned(node, self.settings.pool(node.pool), now)

        await self.updates.node(seen, replanned)

    async def retry_or_fail(self, seen: Node, kind: FailureKind, reason: str) -> None:
        if seen.phase in _WATCHED_BY_CONSOLE:
            await self.consoles.save(seen, reason)
        falls_back = kind is FailureKind.DEADLINE and await self.disk_boots.may_fall_back(seen)

        def judged(node: Node, now: float) -> Node:
            if falls_back:
                return self.disk_boots.fallen_back(node, reason, now)
            return self.failed(deploy_steps.without_disk_boot(node), kind, reason, now)

        await self.updates.node(seen, judged)

    async def take_panic(self, name: str, time: float) -> None:
        """A node's console has shown a kernel panic. One that is booting is waited for no more.

        A node may boot before its power is seen to be on. Until then, this raises Unavailable.
        """
        seen, reason = self.db.nodes.get(name), "had a kernel panic"
        if seen is None or seen.deploy is None:
            return
        revision, powered_at = self._powered_on.get(name, (None, 0))
        if time < (powered_at if revision == seen.revision else seen.since):
            return
        if seen.phase is Phase.POWERING:
            raise Unavailable(f"{name} is still being switched on")
        if seen.phase is Phase.READY:  # It may reboot by itself. Its probe will tell.
            await self.consoles.save(seen, reason)
        elif seen.phase in _WATCHED_BY_CONSOLE:
            is_agent = deploy_steps.present_step(seen) in AGENT_STEPS
            kind = FailureKind.AGENT if is_agent else FailureKind.DEADLINE
            await self.retry_or_fail(seen, kind, reason)

    def failed(self, node: Node, kind: FailureKind, reason: str, now: float) -> Node:
        """The node at its next attempt, or failed."""
        if node.image_ahead and kind in _WRITE_FAILURES:
            return after_failed_write_ahead(node, kind, reason, now)
        is_boot_failure = node.phase is Phase.BOOTING and kind in _BOOT_FAILURES
        if is_boot_failure and deploy_of(node).keeps_failed:
            return transitions.failed_to_boot(node, reason, now)
        if kind in NEEDS_BOOT_SERVER and not node.quarantine:
            self.outages.note_missed_boot(node)
        if self._should_have_worked(node, kind):
            node = self.outages.note_failure(node, kind, reason)
        pool = self.settings.pool(node.pool)
        node = deploy_steps.retried_or_failed(node, kind, reason, pool, now)
        if node.phase is not Phase.FAILED:
            self.db.note(node.group, now, f"{node.name} {reason}; trying again")
        return node

    async def take_callback(self, name: str, caller: Caller) -> None:
        """A build entry says that it has written the disk, and is about to reboot."""
        seen = self.db.nodes.get(name)
        if not caller.is_admin:
            addresses = await self.drivers.resolve(seen.address) if seen else ()
            if caller.name not in addresses:
                problem = f"{caller.name} is not the address of {quoted(name)}"
                raise Fault(f"permission denied: {problem}")
        if not (seen and awaits_callback(seen) and await self._end_build(seen)):
            log.info("ignored a callback for {name}, which is not building", name=quoted(name))
        node = self.db.nodes.get(name)
        if node and node.entry and node.entry.stage is not Stage.BUILD:
            try:
                await self.drivers.boot.link(node)  # Before answering: it may reboot at once.
            except BootError as error:
                raise Unavailable(str(error)) from None

    # The steps

    async def _check(self, seen: Node) -> float | None:
        if await self.drivers.answers(seen):
            await self.updates.node(seen, self._came_up)
        else:
            await self._reboot(seen, "did not answer, though it was left up")
        return None

    async def _power_off(self, seen: Node) -> float | None:
        await self._link(seen)
        await self.drivers.power.set(seen, on=False)
        await self.drivers.power.drain(seen)
        await self.updates.node(seen, self.advanced)
        return None

    async def _power_on(self, seen: Node) -> float | None:
        def powered_on(node: Node, now: float) -> Node:
            return self.advanced(self.outages.note_success(node, FailureKind.POWER), now)

        self._powered_on[seen.name] = seen.revision + 1, seen.since
        await self.drivers.power.set(seen, on=True)
        await self.updates.node(seen, powered_on)
        return None

    async def _await_callback(self, seen: Node) -> float | None:
        timeout_s = self.settings.pool(seen.pool).build_timeout_s
        return await self._enforce(seen, timeout_s, f"did not finish {seen.action}")

    async def _await_probe(self, seen: Node) -> float | None:
        pool = self.settings.pool(seen.pool)
        if self._linked.get(seen.name) != (seen.revision, deploy_of(seen).disk_boot):
            await self._link(seen)
        image = deploy_of(seen).image
        if is_managed(image):
            pause_s = self._boot_probes.pause_s(seen, pool.probe_interval_s)
            next_probe = self.clock.seconds() + pause_s
            answers = await self._boot_probes.answers(seen, pause_s)
        else:
            answers = await self.drivers.answers(seen)
            next_probe = self.clock.seconds() + pool.probe_interval_s
        if deploy_of(seen).awaiting_reboot:
            await self._await_reboot(seen, answers)
            return next_probe
        if answers:
            await self.updates.node(seen, self._came_up)
            return None
        failure = f"did not come up in {image if is_managed(image) else seen.action}"
        deadline = await self._enforce(seen, pool.boot_timeout_s, failure)
        return None if deadline is None else min(deadline, next_probe)

    async def _run_prologue(self, seen: Node) -> float | None:
        problem = await self.drivers.scripts.run_for(seen, self.settings.pool(seen.pool).prologue)
        if problem:
            await self.retry_or_fail(seen, FailureKind.PROLOGUE, f"failed the prologue: {problem}")
        else:
            await self.updates.node(seen, self.advanced)
        return None

    # Their parts

    async def _await_reboot(self, seen: Node, answers: bool) -> None:
        """Until the node has been seen down, what answers may still be the build entry."""
        patience_s = self.settings.pool(seen.pool).boot_timeout_s / 2
        if not answers:
            deploy = replace(deploy_of(seen), awaiting_reboot=False)
            await self.updates.node(seen, lambda node, now: replace(node, deploy=deploy))
        elif self.deadlines.after_pause(seen.since, patience_s).has_passed:
            await self._reboot(seen, "was not seen to reboot after its build")

    async def _reboot(self, seen: Node, reason: str) -> None:
        pool = self.settings.pool(seen.pool)
        await self.updates.node(seen, lambda n, now: deploy_steps.rebooted(n, pool, now, reason))

    async def _end_build(self, seen: Node) -> bool:
        # The node waits for our reply, so whatever answers the probe now is the build entry.
        answers = True
        with suppress(ProbeError):
            answers = await self.drivers.answers(seen)

        def transaction() -> bool:
            node, now = self.db.nodes.get(seen.name), self.clock.seconds()
            if not (node and awaits_callback(node)):
                return False
            # Since the call came, the node may have gone from POWERING to BUILDING, but no further.
            if node.revision > seen.revision + (0 if node.phase is seen.phase else 1):
                return False
            deploy = replace(deploy_of(node), awaiting_reboot=answers, build_s=now - node.since)
            pool = self.settings.pool(node.pool)
            self.db.save(deploy_steps.built(replace(node, deploy=deploy), pool, now))
            return True

        return await self.db.write(transaction)

    def _came_up(self, node: Node, now: float) -> Node:
        node = deploy_steps.without_disk_boot(node)
        deploy = deploy_of(node)
        if node.phase is Phase.BOOTING:
            self.image_stats.note_up(node, now)
            if deploy.from_scratch and not deploy.from_standby:  # Or it needed no boot server.
                node = self.outages.note_success(node, FailureKind.DEADLINE)
            deploy = replace(deploy, boot_s=now - node.since)
        if not deploy.predeploy:
            node = replace(node, deploy=deploy, image=deploy.image, last_user=deploy.user)
            return self.advanced(node, now)
        last_user = None if deploy.from_scratch else node.last_user
        node = replace(node, image=deploy.image, unused=deploy.from_scratch, last_user=last_user)
        reason = "is ready for its reservation"
        return node.moved(Phase.WARM, now, reason, deploy=None, failure=None)

    def advanced(self, node: Node, now: float) -> Node:
        """The node at its next step, or ready after the last."""
        if following := deploy_steps.advanced(node, self.settings.pool(node.pool), now):
            return following
        purpose = deploy_of(node).purpose
        if purpose is Purpose.STANDBY or (purpose is Purpose.ERASE and self.demand.has_room(node)):
            return on_standby(node, now)
        if purpose:
            return transitions.shut_down(node, now)
        self.image_stats.note_ready(node, now)
        if deploy_of(node).image:
            node = self.outages.note_success(node, FailureKind.PROLOGUE)
        deploy = replace(deploy_of(node), met_outage=False)
        failure = node.failure if node.quarantine else None  # Its test may yet fail the epilogue.
        return node.moved(Phase.READY, now, deploy=deploy, failure=failure)

    def _should_have_worked(self, node: Node, kind: FailureKind) -> bool:
        """Whether nothing of a job's can explain this failure."""
        deploy = deploy_of(node)
        if deploy.user_action or deploy.met_outage:
            return False
        if deploy.is_test or kind in NODE_FAILURES:
            return True
        is_plain = kind is FailureKind.DEADLINE and not deploy.options
        return is_plain and self.image_stats.is_known_good(node.pool, deploy.image)

    async def _enforce(self, seen: Node, timeout_s: float, failure: str) -> float | None:
        """Retry or fail a node that is late. For any other, return its deadline."""
        deadline = self.deadlines.after(seen.since, timeout_s)
        if not deadline.has_passed:
            return deadline.at
        reason = f"{failure} within {as_words(timeout_s)}"
        await self.retry_or_fail(seen, FailureKind.DEADLINE, reason)
        return None

    async def _link(self, node: Node) -> None:
        await self.drivers.boot.link(node)
        self._linked[node.name] = node.revision, deploy_of(node).disk_boot
