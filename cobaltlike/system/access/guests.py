"""The colleagues whom an owner lets into a job."""

from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.component.auth.directory import Directory
from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import quoted
from cobaltlike.system.execution.process_groups import ProcessGroups
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock

MAX_GUESTS = 100


@dataclass
class Guests:
    """A guest is given the run's login key, and may use its nodes' consoles."""

    db: SystemState
    groups: ProcessGroups
    directory: Directory
    clock: Clock

    async def change(self, jobid: int, users: list[str], revoke: bool, caller: Caller) -> list[str]:
        """The job's guests afterwards."""
        self.groups.running(jobid, caller)
        if len(users) > MAX_GUESTS:
            raise Fault(f"a job can have at most {MAX_GUESTS} guests")
        for user in () if revoke else users:
            if await self.directory.user(user) is None:
                raise Fault(f"there is no user {quoted(user)}")
        return await self.db.write(lambda: self._store(jobid, set(users), revoke, caller))

    def _store(self, jobid: int, users: set[str], revoke: bool, caller: Caller) -> list[str]:
        group = self.groups.running(jobid, caller)
        before = set(group.guests)
        if revoke and users - before:
            raise Fault(f"{quoted(min(users - before))} is not a guest of job {jobid}")
        guests = tuple(sorted(before - users if revoke else (before | users) - {group.user}))
        if len(guests) > MAX_GUESTS:
            raise Fault(f"a job can have at most {MAX_GUESTS} guests")
        if changed := ", ".join(sorted(before.symmetric_difference(guests))):
            news = f"{caller.name} {'revoked the invitation of' if revoke else 'invited'} {changed}"
            group = group.moved(group.phase, self.clock.seconds(), news, guests=guests)
            self.db.groups.put(group.id, group)
            for node in (self.db.nodes[name] for name in group.nodes):
                allocation = node.allocation and replace(node.allocation, guests=guests)
                self.db.save(replace(node, allocation=allocation))
        return list(guests)
