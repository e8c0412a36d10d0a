"""What every step that works on a node needs."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.config.settings import Pool, Rebuild, SystemSettings
from cobaltlike.faults import Fault
from cobaltlike.model.nodes import FailureKind, Node
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.images.catalog import ImageCatalog
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.nodes.outages import Outages
from cobaltlike.system.nodes.transitions import deploy_of
from cobaltlike.system.state import SystemState
from cobaltlike.timing.clock_jumps import ClockJumpDetector
from cobaltlike.timing.waiting import Clock

#: Acts on a node, and returns the time at which it wants to see it again.
Step = Callable[[Node], Awaitable[float | None]]


@dataclass(frozen=True)
class Bench:
    db: SystemState
    drivers: Drivers
    record: ImageStats
    catalog: ImageCatalog
    outages: Outages
    settings: SystemSettings
    clock: Clock
    jumps: ClockJumpDetector

    def pool(self, node: Node) -> Pool:
        return self.settings.pool(node.pool)

    def waited_since(self, node: Node) -> float:
        """When its present wait began."""
        return self.jumps.counted_from(node.since)

    async def move(self, seen: Node, change: Callable[[Node, float], Node]) -> None:
        """Store a change, unless a transition has overtaken the step that saw this node."""

        def transition() -> None:
            node = self.db.nodes.get(seen.name)
            if node and node.revision == seen.revision:
                self.db.save(change(node, self.clock.seconds()))

        await self.db.write(transition)

    def require_builds(self, nodes: list[Node]) -> list[str]:
        """A transaction. What these nodes' disks hold counts as out of date."""
        for node in nodes:
            if self.pool(node).rebuild is Rebuild.NEVER:
                raise Fault(f"{node.name} is in pool {node.pool}, whose disks are never written")
            self.db.save(replace(node, stale=True))
        return [node.name for node in nodes]

    async def take_out(self, seen: Node, kind: FailureKind, reason: str) -> None:
        """Take a node out of service that has failed at something which is known to work."""

        def failed(node: Node, now: float) -> Node:
            node = self.outages.note_failure(node, kind, reason)
            return self.outages.taken_out(node, kind, reason)

        await self.move(seen, failed)

    async def run_script(self, argv: Sequence[str], node: Node) -> str | None:
        """Run a prologue or an epilogue. Returns why it failed, if it did."""
        deploy = deploy_of(node)
        facts = {"NODE": node.name, "ADDRESS": node.address, "IMAGE": deploy.image}
        facts |= {"JOBID": deploy.jobid, "USER": deploy.user or ""}
        return await self.drivers.scripts.run([*argv, node.name], facts)
