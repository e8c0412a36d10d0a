"""Process groups whose job the queue-manager no longer has."""

import signal

from cobaltlike.component.rpc.client import Peer
from cobaltlike.system.execution.process_groups import ProcessGroups
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock


class Orphans:
    def __init__(
        self, db: SystemState, groups: ProcessGroups, jobs: Peer, grace_s: float, clock: Clock
    ):
        self._db = db
        self._groups = groups
        self._jobs = jobs
        self._grace_s = grace_s
        self._clock = clock
        self._missing_since: dict[int, float] = {}

    async def collect(self) -> None:
        """End and reap them after a grace. A queue-manager that is down proves nothing."""
        groups = [group for group in self._db.groups.values() if group.jobid is not None]
        specs = [{"jobid": group.jobid, "is_active": True} for group in groups]
        active = {job["jobid"] for job in await self._jobs.call("get_jobs", specs)} if specs else ()
        now = self._clock.monotonic()
        self._missing_since = {
            group.id: self._missing_since.get(group.id, now)
            for group in groups
            if group.jobid not in active
        }
        overdue = [
            {"id": id} for id, then in self._missing_since.items() if now >= then + self._grace_s
        ]

        def end() -> None:
            orphans = self._groups.select(overdue)
            live = [group for group in orphans if group.cause is None]
            self._groups.signal(live, signal.SIGTERM, "its job is gone")
            self._groups.reap(orphans)

        if overdue:
            await self._db.write(end)
