"""Storing the result of slow work, unless its node or process group has moved on meanwhile."""

from collections.abc import Callable

from cobaltlike.model.nodes import Node
from cobaltlike.system.state import ProcessGroup, SystemState
from cobaltlike.timing.waiting import Clock


class Updates:
    """Each change is given the present record and the time, and returns the new record."""

    def __init__(self, db: SystemState, clock: Clock) -> None:
        self._db = db
        self._clock = clock

    async def node(self, seen: Node, change: Callable[[Node, float], Node]) -> None:
        """Change a node, unless it has made a transition since it was `seen`."""

        def transaction() -> None:
            node = self._db.nodes.get(seen.name)
            if node and node.revision == seen.revision:
                self._db.save(change(node, self._clock.seconds()))

        await self._db.write(transaction)

    async def group(
        self,
        seen: ProcessGroup,
        change: Callable[[ProcessGroup, float], ProcessGroup],
        in_any_phase: bool = False,
    ) -> None:
        """Change a process group, unless it has left the phase in which it was `seen`."""

        def transaction() -> None:
            group = self._db.groups.get(seen.id)
            if group and (in_any_phase or group.phase is seen.phase):
                self._db.groups.put(group.id, change(group, self._clock.seconds()))

        await self._db.write(transaction)
