"""Ends the process groups whose job the queue-manager no longer has."""

import signal
from dataclasses import dataclass, field
from functools import partial

from cobaltlike.component.rpc.client import Peer
from cobaltlike.system.execution.process_groups import ProcessGroups
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock


@dataclass
class Orphans:
    """Gives each such group a grace, and then ends and reaps it."""

    db: SystemState
    groups: ProcessGroups
    queue_manager: Peer
    grace_s: float
    clock: Clock
    _missing_since: dict[int, float] = field(default_factory=dict)

    async def collect(self) -> None:
        """Raises Unavailable while the queue-manager is down, which proves nothing."""
        groups = [group for group in self.db.groups.values() if group.jobid is not None]
        jobids = [group.jobid for group in groups]
        active = set(await self.queue_manager.call("find_active_jobs", jobids)) if jobids else ()
        now = self.clock.monotonic()
        self._missing_since = {
            group.id: self._missing_since.get(group.id, now)
            for group in groups
            if group.jobid not in active
        }
        overdue = [id for id, then in self._missing_since.items() if now >= then + self.grace_s]
        if overdue:
            await self.db.write(partial(self._end, overdue))

    def _end(self, numbers: list[int]) -> None:
        orphans = [self.db.groups[number] for number in numbers if number in self.db.groups]
        live = [group for group in orphans if group.cause is None]
        self.groups.signal(live, signal.SIGTERM, "its job is gone")
        self.groups.reap(orphans)
