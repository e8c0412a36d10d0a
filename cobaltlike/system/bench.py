"""What every step that works on a node needs."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from cobaltlike.config.settings import Pool, SystemSettings
from cobaltlike.core.nodes import Node
from cobaltlike.core.vigil import Vigil
from cobaltlike.core.waiting import Clock
from cobaltlike.system.books import Books
from cobaltlike.system.hardware import Hardware
from cobaltlike.system.moves import order_of
from cobaltlike.system.track_record import TrackRecord

#: Acts on a node, and returns the time at which it wants to see it again.
Step = Callable[[Node], Awaitable[float | None]]


@dataclass(frozen=True)
class Bench:
    books: Books
    hardware: Hardware
    record: TrackRecord
    settings: SystemSettings
    clock: Clock
    vigil: Vigil

    def pool(self, node: Node) -> Pool:
        return self.settings.pool(node.pool)

    def waited_since(self, node: Node) -> float:
        """When its present wait began."""
        return self.vigil.counted_from(node.since)

    async def move(self, seen: Node, change: Callable[[Node, float], Node]) -> None:
        """Store a change, unless a transition has overtaken the step that saw this node."""

        def transition() -> None:
            node = self.books.nodes.get(seen.name)
            if node and node.turn == seen.turn:
                self.books.save(change(node, self.clock.seconds()))

        await self.books.write(transition)

    async def run_script(self, argv: Sequence[str], node: Node) -> str | None:
        """Run a prologue or an epilogue. Returns why it failed, if it did."""
        order = order_of(node)
        facts = {"NODE": node.name, "ADDRESS": node.address, "IMAGE": order.image}
        facts |= {"JOBID": order.jobid, "USER": order.user or ""}
        return await self.hardware.scripts.run([*argv, node.name], facts)
