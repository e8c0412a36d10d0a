"""Gives each node the step that its phase calls for, one at a time."""

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.drivers.boot import BootError
from cobaltlike.drivers.power import PowerError
from cobaltlike.drivers.probe import ProbeError
from cobaltlike.faults import Unavailable
from cobaltlike.model.health import Outage
from cobaltlike.model.nodes import COMING_UP, FailureKind, Node, Phase
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.admin_power import AdminPower
from cobaltlike.system.nodes.bench import Bench, Step
from cobaltlike.system.nodes.cleanup import Aftercare
from cobaltlike.system.nodes.deploy import Builds
from cobaltlike.system.nodes.liveness import Liveness
from cobaltlike.system.nodes.predeploy import Predeploy


class NodeReconciler:
    def __init__(self, bench: Bench, watch: Liveness, manual: AdminPower) -> None:
        self._bench = bench
        self._manual = manual
        self._builds = Builds(bench)
        self._aftercare = Aftercare(bench)
        self._ahead = Predeploy(bench)
        self._stuck: dict[str, Outage] = {}  # The nodes that the head cannot link or probe.
        self._steps = {**self._builds.steps, Phase.READY: watch.step, **self._aftercare.steps}
        self.reconciler: Reconciler[str] = Reconciler("node", bench.clock, self._step)
        bench.db.nodes.watch(self._changed)

    def poke_all(self) -> None:
        for node in self._bench.db.nodes.values():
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
            return self._manual.step
        if self._aftercare.is_test_over(node):
            return self._aftercare.end_test
        if self._ahead.due(node):
            return self._await_booking
        if self._ahead.has_failed(node):
            return self._ahead.give_up
        if node.phase in COMING_UP and "mac" not in node.attributes:
            return self._refuse_unwired
        return self._steps.get(node.phase)

    async def _step(self, name: str) -> float | None:
        node = self._bench.db.nodes.get(name)
        if node is None or (step := self._step_for(node)) is None:
            self._stuck.pop(name, None)
            return None
        wake = None
        try:
            wake = await step(node)
        except PowerError as error:
            direction = "on" if node.phase is Phase.POWERING else "off"
            await self._fail(node, FailureKind.POWER, f"cannot power {direction}: {error}")
        except (BootError, ProbeError) as error:
            await self._wait_for_head(node, error)
        self._stuck.pop(name, None)
        return wake

    async def _wait_for_head(self, node: Node, error: BootError | ProbeError) -> None:
        """Have the step repeated. In the end, let the job try another node."""
        now, kind = self._bench.clock.seconds(), FailureKind.HEAD
        label = "boot-files" if isinstance(error, BootError) else "probe"
        self._stuck.setdefault(node.name, Outage(label, now, str(error)))
        pool = self._bench.pool(node)
        if now < self._bench.waited_since(node) + pool.build_timeout_s:
            raise Unavailable(str(error))
        if transitions.deploy_of(node).user_action:
            await self._builds.set_back(node, kind, str(error))
        else:
            await self._bench.move(
                node, lambda n, t: transitions.set_aside(n, kind, str(error), pool, t)
            )

    async def _fail(self, node: Node, kind: FailureKind, reason: str) -> None:
        """A running job that asked for the work keeps its node, and can ask again."""
        if node.deploy and node.deploy.user_action:
            await self._builds.set_back(node, kind, reason)
        else:
            await self._bench.take_out(node, kind, reason)

    async def _await_booking(self, node: Node) -> float | None:
        if (due := self._ahead.due(node) or 0) <= self._bench.clock.seconds():
            await self._ahead.begin(node)
            return None
        meanwhile = self._steps.get(node.phase)
        return min(due, (await meanwhile(node) if meanwhile else None) or due)

    async def _refuse_unwired(self, seen: Node) -> None:
        reason, pool = "has no 'mac' attribute", self._bench.pool(seen)
        await self._bench.move(
            seen, lambda n, now: transitions.quarantined(n, None, reason, pool, now)
        )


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
        say(
            "{name} is {phase}: {why}", name=new.name, phase=new.phase, why=new.reason or new.action
        )
