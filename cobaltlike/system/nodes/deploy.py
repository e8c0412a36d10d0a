"""The steps that take a node from off to ready."""

from msgspec.structs import replace

from cobaltlike.model.nodes import FailureKind, Node, Phase
from cobaltlike.parsing.durations import as_words
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.bench import Bench, Step


class Builds:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._drivers = bench.drivers
        self._linked: dict[str, int] = {}  # The turn in which each node's link was last written.
        self.steps: dict[Phase, Step] = {
            Phase.CHECKING: self._check,
            Phase.CYCLING: self._power_off,
            Phase.POWERING: self._power_on,
            Phase.BUILDING: self._await_callback,
            Phase.BOOTING: self._await_probe,
            Phase.PREPARING: self._run_prologue,
        }

    async def set_back(self, seen: Node, failure_kind: FailureKind, reason: str) -> None:
        def retried_or_failed(node: Node, now: float) -> Node:
            if self._should_have_worked(node, failure_kind):
                node = self._bench.outages.note_failure(node, failure_kind, reason)
            node = transitions.set_back(node, failure_kind, reason, self._bench.pool(node), now)
            if node.phase is Phase.CYCLING:
                self._bench.db.note(node.group, now, f"{node.name} {reason}; trying again")
            return node

        await self._bench.move(seen, retried_or_failed)

    def _should_have_worked(self, node: Node, failure_kind: FailureKind) -> bool:
        """Whether nothing of a job's can explain this failure."""
        deploy = transitions.deploy_of(node)
        if deploy.user_action or deploy.met_outage:
            return False
        if deploy.is_test:
            return True
        is_plain = failure_kind is FailureKind.DEADLINE and not deploy.options
        return is_plain and self._bench.record.is_known_good(node.pool, deploy.image)

    async def _check(self, node: Node) -> None:
        if await self._drivers.answers(node):
            await self._bench.move(node, self._up)
        else:
            await self._go(node, Phase.CYCLING, "did not answer, though it was left up")

    async def _power_off(self, node: Node) -> None:
        await self._link(node)
        await self._drivers.power.set(node, on=False)
        await self._drivers.power.drain(node)
        await self._go(node, Phase.POWERING)

    async def _power_on(self, node: Node) -> None:
        await self._drivers.power.set(node, on=True)
        await self._bench.move(node, self._powered_on)

    def _powered_on(self, node: Node, now: float) -> Node:
        node, pool = (
            self._bench.outages.note_success(node, FailureKind.POWER),
            self._bench.pool(node),
        )
        if transitions.is_build(node.action):
            reason = f"has {as_words(pool.build_timeout_s)} to call back"
            return node.moved(Phase.BUILDING, now, reason)
        return node.moved(Phase.BOOTING, now, transitions.awaiting_probe(pool))

    async def _await_callback(self, node: Node) -> float | None:
        timeout_s = self._bench.pool(node).build_timeout_s
        return await self._deadline(node, timeout_s, f"did not finish {node.action}")

    async def _await_probe(self, node: Node) -> float | None:
        pool = self._bench.pool(node)
        if self._linked.get(node.name) != node.revision:
            await self._link(node)
        answers = await self._drivers.answers(node)
        if transitions.deploy_of(node).awaiting_reboot:
            return await self._await_reboot(node, answers)
        if answers:
            await self._bench.move(node, self._up)
            return None
        failure = f"did not come up in {node.action}"
        deadline = await self._deadline(node, pool.boot_timeout_s, failure)
        return deadline and min(deadline, self._bench.clock.seconds() + pool.probe_interval_s)

    async def _await_reboot(self, node: Node, answers: bool) -> float | None:
        """What answers may still be the build image, until the node has been seen down."""
        pool, now = self._bench.pool(node), self._bench.clock.seconds()
        deploy = replace(transitions.deploy_of(node), awaiting_reboot=False)
        if not answers:
            await self._bench.move(node, lambda current, _: replace(current, deploy=deploy))
        elif now >= node.since + pool.boot_timeout_s / 2:
            reason = "was not seen to reboot after its build"
            await self._bench.move(
                node, lambda n, t: n.moved(Phase.CYCLING, t, reason, deploy=deploy)
            )
        return now + pool.probe_interval_s

    async def _run_prologue(self, node: Node) -> None:
        prologue = self._bench.pool(node).prologue
        if problem := prologue and await self._bench.run_script(prologue, node):
            await self.set_back(node, FailureKind.PROLOGUE, f"failed the prologue: {problem}")
        else:
            await self._bench.move(node, self._ready)

    def _up(self, node: Node, now: float) -> Node:
        deploy = transitions.deploy_of(node)
        if node.phase is Phase.BOOTING:
            self._bench.record.note_up(node, now)
            if deploy.from_scratch:
                node = self._bench.outages.note_success(node, FailureKind.DEADLINE)
            deploy = replace(deploy, boot_s=now - node.since)
        if deploy.ahead:
            fresh = {"unused": deploy.from_scratch, "image": deploy.image, "deploy": None}
            user = None if deploy.from_scratch else node.last_user
            return node.moved(
                Phase.WARM,
                now,
                "is ready for its reservation",
                last_user=user,
                failure=None,
                **fresh,
            )
        node = replace(node, deploy=deploy, image=deploy.image, last_user=deploy.user)
        if self._bench.pool(node).prologue:
            return node.moved(Phase.PREPARING, now)
        return self._ready(node, now)

    def _ready(self, node: Node, now: float) -> Node:
        self._bench.record.note_ready(node, now)
        node = self._bench.outages.note_success(node, FailureKind.PROLOGUE)
        deploy = replace(transitions.deploy_of(node), met_outage=False)
        failure = node.failure if node.quarantine else None  # Its test may yet fail the epilogue.
        return node.moved(Phase.READY, now, deploy=deploy, failure=failure)

    async def _deadline(self, node: Node, timeout_s: float, failure: str) -> float | None:
        """Set back a node that is late, or say when it will be."""
        if self._bench.clock.seconds() < (deadline := self._bench.waited_since(node) + timeout_s):
            return deadline
        await self.set_back(node, FailureKind.DEADLINE, f"{failure} within {as_words(timeout_s)}")
        return None

    async def _link(self, node: Node) -> None:
        await self._drivers.boot.link(node)
        self._linked[node.name] = node.revision

    async def _go(self, seen: Node, phase: Phase, reason: str = "") -> None:
        await self._bench.move(seen, lambda node, now: node.moved(phase, now, reason))
