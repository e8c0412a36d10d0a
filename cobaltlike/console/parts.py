"""Makes jobs' parts, and removes the oldest to keep each node within its size."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass

from cobaltlike.component.auth.directory import Directory
from cobaltlike.console.handover import Tenure
from cobaltlike.console.records import ALL, Records
from cobaltlike.console.state import KEPT_DAYS, ConsoleState, Owner, Part
from cobaltlike.timing.waiting import Clock

KEPT_PARTS = 100  # For each node.


@dataclass
class Parts:
    """The parts of all nodes."""

    db: ConsoleState
    records: Records
    directory: Directory
    clock: Clock

    async def owner_named(self, name: str) -> Owner:
        """The account that has this name today. Raises Unavailable."""
        user = await self.directory.user(name)
        return Owner(name, user.uid if user else None)

    def find(self, node: str, tenure: Tenure) -> Part | None:
        """The part of this run, if it has begun."""
        for part in self.db.parts_of(node)[::-1]:
            if (part.group, part.jobid, part.owner.name) == tenure[:3]:
                return part
        return None

    async def begin(self, node: str, tenure: Tenure) -> Part:
        """Raises Unavailable."""
        owner = await self.owner_named(tenure.user)
        if (part := self.find(node, tenure)) and part.owner == owner:
            return part
        ended = self.db.parts_of(node)
        sizes = await self.records.sizes(node, [part.id for part in ended])
        surplus = []
        while len(ended) >= KEPT_PARTS or sum(sizes) > self.records.room_for_ended:
            surplus.append(ended.pop(0).id)
            sizes.pop(0)
        run = tenure.jobid, tenure.group, owner, tenure.deploy_began
        new = Part(secrets.token_hex(12), node, *run, self.clock.seconds())

        def transaction() -> Part:
            for key in self.db.parts.keys() & surplus:
                self.db.parts.delete(key)
            return self.db.parts.put(new.id, new)

        await self.records.remove(node, surplus)
        return await self.db.write(transaction)

    async def expire(self, open_parts: Collection[str], nodes: Collection[str]) -> None:
        """Remove old parts, and the files that belong to no part and to none of these nodes."""
        oldest = self.clock.seconds() - KEPT_DAYS * 86400

        def transaction() -> None:
            for part in list(self.db.parts.values()):
                if part.time < oldest and part.id not in open_parts:
                    self.db.parts.delete(part.id)

        await self.db.write(transaction)
        names = {node: {ALL} for node in nodes}
        for part in self.db.parts.values():
            names.setdefault(part.node, set()).add(part.id)
        await self.records.keep_only(names)
