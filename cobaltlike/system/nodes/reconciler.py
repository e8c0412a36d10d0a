"""Gives each node the step that its state calls for, one at a time."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.config.settings import SystemSettings
from cobaltlike.drivers.boot import BootError
from cobaltlike.drivers.power import PowerError
from cobaltlike.drivers.probe import ProbeError
from cobaltlike.faults import Unavailable
from cobaltlike.model.deploys import AGENT_STEPS, FailureKind, Purpose
from cobaltlike.model.health import Outage
from cobaltlike.model.nodes import DEPLOYING, Node, Phase
from cobaltlike.system.agents.inspections import Inspections
from cobaltlike.system.agents.progress import AgentProgress
from cobaltlike.system.deploy.deploy_steps import is_outdated, present_step
from cobaltlike.system.deploy.deployer import Deployer
from cobaltlike.system.deploy.predeploy import Predeploy
from cobaltlike.system.healing.liveness import Liveness
from cobaltlike.system.healing.quarantine import Quarantines
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.admin_power import AdminPower
from cobaltlike.system.nodes.cleanup import Cleanup
from cobaltlike.system.standby.watch import StandbyWatch
from cobaltlike.system.state import SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock

#: Acts on a node, and returns the time at which it wants to see the node again.
Step = Callable[[Node], Awaitable[float | None]]


@dataclass
class NodeReconciler:
    """The table of contents of a node's life: `_step_for` says who acts in which state."""

    db: SystemState
    updates: Updates
    deployer: Deployer
    agent_progress: AgentProgress
    inspections: Inspections
    predeploy: Predeploy
    liveness: Liveness
    standby_watch: StandbyWatch
    cleanup: Cleanup
    quarantines: Quarantines
    admin_power: AdminPower
    settings: SystemSettings
    deadlines: Deadlines
    clock: Clock

    def __post_init__(self) -> None:
        self._steps: dict[Phase, Step] = {
            **dict.fromkeys(DEPLOYING, self.deployer.step),
            Phase.READY: self.liveness.step,
            Phase.CLEANING: self.cleanup.run_epilogue,
            Phase.WARM: self.cleanup.await_idle_time,
            Phase.STANDBY: self.standby_watch.step,
            Phase.RELEASING: self.cleanup.power_off,
            Phase.QUARANTINED: self.quarantines.await_test,
        }
        self._stuck: dict[str, Outage] = {}  # The nodes that the head cannot link or probe.
        self.reconciler: Reconciler[str] = Reconciler("node", self.clock, self._step)
        self.db.nodes.watch(self._changed)

    def poke_all(self) -> None:
        for node in self.db.nodes.values():
            if self._step_for(node):
                self.reconciler.poke(node.name)

    def outage(self) -> Outage | None:
        """What the head has been unable to do for longest, if anything."""
        return min(self._stuck.values(), key=lambda outage: outage.since, default=None)

    def _changed(self, name: str, old: Node | None, new: Node | None) -> None:
        if old and new:
            _log_change(old, new)
        if new and self._step_for(new):
            self.reconciler.poke(name)

    def _step_for(self, node: Node) -> Step | None:
        if node.is_switching:
            return self.admin_power.step
        if self.quarantines.is_test_over(node):
            return self.quarantines.end_test
        if node.link_owed and node.phase is not Phase.RELEASING:
            return self.cleanup.write_owed_link
        if self.predeploy.due(node):
            return self._await_predeploy
        if self.predeploy.is_in_vain(node):
            return self.predeploy.give_up
        if self.cleanup.is_in_vain(node):
            return self.cleanup.give_up
        if is_outdated(node, self.settings.pool(node.pool)):
            return self.deployer.replan
        if self.inspections.has_failed(node):
            return self.inspections.give_up
        if node.phase in DEPLOYING and "mac" not in node.attributes:
            return lambda node: self.quarantines.take_out(node, None, "has no 'mac' attribute")
        if node.phase is Phase.BUILDING and present_step(node) in AGENT_STEPS:
            return self._await_agent
        if node.phase is Phase.READY and node.deploy and node.deploy.disk_boot:
            return self._await_disk_boot
        return self._steps.get(node.phase)

    async def _step(self, name: str) -> float | None:
        node = self.db.nodes.get(name)
        step = self._step_for(node) if node else None
        wake = None
        if node and step:
            try:
                wake = await step(node)
            except PowerError as error:
                await self._fail_for_power(node, error)
            except (BootError, ProbeError) as error:
                await self._wait_for_head(node, error)
        self._stuck.pop(name, None)
        return wake

    async def _fail_for_power(self, node: Node, error: PowerError) -> None:
        """A running job that asked for the work keeps its node, and can ask again."""
        reason = f"cannot power {'on' if node.phase is Phase.POWERING else 'off'}: {error}"
        if node.deploy and (node.deploy.user_action or node.deploy.purpose is Purpose.INSPECT):
            await self.deployer.retry_or_fail(node, FailureKind.POWER, reason)
        else:
            await self.quarantines.take_out(node, FailureKind.POWER, reason)

    async def _wait_for_head(self, seen: Node, error: BootError | ProbeError) -> None:
        """Have the step repeated. In the end, let the job try another node."""
        label = "boot-files" if isinstance(error, BootError) else "probe"
        self._stuck.setdefault(seen.name, Outage(label, self.clock.seconds(), str(error)))
        pool, kind, reason = self.settings.pool(seen.pool), FailureKind.HEAD, str(error)
        is_late = self.deadlines.after(seen.since, pool.build_timeout_s).has_passed
        if seen.deploy is None or not is_late:
            raise Unavailable(reason)
        if seen.deploy.user_action:
            await self.deployer.retry_or_fail(seen, kind, reason)
        else:
            await self.updates.node(
                seen, lambda node, now: transitions.unavailable(node, kind, reason, pool, now)
            )

    async def _await_agent(self, node: Node) -> float | None:
        wakes = await self.standby_watch.step(node), await self.agent_progress.step(node)
        return min(filter(None, wakes), default=None)

    async def _await_disk_boot(self, node: Node) -> float | None:
        wakes = await self.deployer.disk_boots.step(node), await self.liveness.step(node)
        return min(filter(None, wakes), default=None)

    async def _await_predeploy(self, node: Node) -> float | None:
        due = self.predeploy.due(node) or 0
        if due <= self.clock.seconds():
            await self.predeploy.begin(node)
            return None
        meanwhile = self._steps.get(node.phase)
        wake = await meanwhile(node) if meanwhile else None
        return min(due, wake or due)


def _log_change(old: Node, new: Node) -> None:
    if new.quarantine and new.is_unavailable and not old.is_unavailable:
        log.warn("{name} is unavailable: {why}", name=new.name, why=new.quarantine.reason)
    elif new.quarantine and not new.is_unavailable and (old.is_unavailable or not old.quarantine):
        log.warn("{name} is quarantined: {why}", name=new.name, why=new.quarantine.reason)
    elif old.quarantine and not new.quarantine:
        why = "it passed its test" if old.quarantine.passed else new.reason or "it was pardoned"
        log.info("{name} is out of quarantine: {why}", name=new.name, why=why)
    elif old.revision != new.revision:
        say = log.info if new.phase in (Phase.BUILDING, Phase.BOOTING, Phase.FAILED) else log.debug
        why = new.reason or str(new.action)
        say("{name} is {phase}: {why}", name=new.name, phase=new.phase, why=why)
