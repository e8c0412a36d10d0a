"""Tells a damaged file in the image store, which is the site's trouble, from a bad image."""

from dataclasses import dataclass, field

from cobaltlike.faults import Unavailable
from cobaltlike.model.managed_images import damage_of
from cobaltlike.model.nodes import Node
from cobaltlike.model.process_groups import Cause, GroupState
from cobaltlike.system.agents.progress import AgentProgress
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.images.managed import ManagedImages
from cobaltlike.system.state import SystemState
from cobaltlike.system.updates import Updates


@dataclass
class BadWrites:
    """Looks into each write for a job in which the agent has found fault with the image."""

    db: SystemState
    updates: Updates
    managed: ManagedImages
    progress: AgentProgress
    _repeated: dict[str, int] = field(default_factory=dict)  # For which group, by node.

    async def settle(self, seen: Node, reason: str) -> bool:
        """False if the image or the node is to blame. Raises Unavailable while the store is away.

        A file that is whole may have been mended only just now, so it is written once more.
        """
        group = None if seen.group is None else self.db.groups.get(seen.group)
        if group is None or group.phase is not GroupState.BUILDING:
            return False
        try:
            is_whole = await self.managed.is_whole(image := deploy_of(seen).image)
        except Unavailable:
            self.progress.note_wait_for_check(seen)
            raise
        if not is_whole:
            news = damage_of(image)
            await self.updates.group(group, lambda it, now: it.failed(now, news, Cause.OUTAGE))
            return True
        if self._repeated.get(seen.name) == group.id:
            return False

        def repeated(node: Node, now: float) -> Node:
            self.db.note(group.id, now, f"{node.name} {reason}; writing it once more")
            return node.moved(node.phase, now, node.reason)

        await self.updates.node(seen, repeated)
        self._repeated[seen.name] = group.id
        return True
