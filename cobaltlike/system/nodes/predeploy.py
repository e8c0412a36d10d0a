"""Builds a reservation's nodes before it begins."""

from msgspec.structs import replace

from cobaltlike.component.log import log
from cobaltlike.model.nodes import Deploy, FailureKind, Node, Phase
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.bench import Bench


class Predeploy:
    """Each node gets one try for each window. If that fails, its first job settles the blame."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    def due(self, node: Node) -> float | None:
        """When to start on a node, if it is waiting for that."""
        booking = node.booking
        if not (booking and booking.image and node.at_rest and node.in_service):
            return None
        done = node.prepared_for == (booking.start, booking.image)
        return None if done or booking.end <= self._bench.clock.seconds() else booking.begins

    async def begin(self, seen: Node) -> None:
        def begun(node: Node, now: float) -> Node:
            if not (self.due(node) and node.booking and node.booking.image):
                return node
            image, reason = node.booking.image, f"for reservation {node.booking.name}"
            node = replace(node, prepared_for=(node.booking.start, image))
            deploy = Deploy(image, now, ahead=True)
            return transitions.begun(node, deploy, self._bench.pool(node), now, reason)

        await self._bench.move(seen, begun)

    @staticmethod
    def has_failed(node: Node) -> bool:
        return node.phase is Phase.FAILED and transitions.deploy_of(node).ahead

    async def give_up(self, seen: Node) -> None:
        deploy = transitions.deploy_of(seen)
        log.warn("{name} is not ready for its reservation: {why}", name=seen.name, why=seen.reason)

        def judged(node: Node, now: float) -> Node:
            if (self._bench.record.last_worked(node.pool, deploy.image) or 0) >= deploy.began:
                kind = deploy.failure_kind or FailureKind.DEADLINE
                return self._bench.outages.taken_out(node, kind, node.reason, in_doubt=True)
            return transitions.shut_down(node, now, node.reason)

        await self._bench.move(seen, judged)
