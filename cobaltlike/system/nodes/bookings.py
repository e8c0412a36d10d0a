"""Marks the nodes whose reservation has begun, so that the feed and the listings show it."""

from msgspec.structs import replace

from cobaltlike.component.rpc.decorators import automatic
from cobaltlike.model.nodes import Node
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock


class BookedNodes:
    """Keeps each node's `is_booked` in step with its booking and the clock."""

    def __init__(self, db: SystemState, clock: Clock) -> None:
        self._db = db
        self._clock = clock
        self._by_window = db.nodes.index(_window)

    @automatic(period=1)
    async def mark_booked_nodes(self) -> None:
        """Note where a reservation has begun or ended, also while the scheduler is down."""
        if self._wrongly_marked():
            await self._db.write(self.mark)

    def mark(self) -> None:
        """A transaction."""
        for node in self._wrongly_marked():
            self._db.save(replace(node, is_booked=not node.is_booked))

    def _wrongly_marked(self) -> list[Node]:
        now = self._clock.seconds()
        return [
            node
            for start, end, is_booked in self._by_window.labels()
            if is_booked != (start <= now < end)
            for node in self._by_window[start, end, is_booked]
        ]


def _window(node: Node) -> list[tuple[float, float, bool]]:
    if node.booking:
        return [(node.booking.start, node.booking.end, node.is_booked)]
    return [(0, 0, True)] if node.is_booked else []
