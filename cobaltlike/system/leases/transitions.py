"""How a lease changes state, and what each change means for its process group."""

import secrets
import signal
from collections.abc import Mapping

from msgspec.structs import replace

from cobaltlike.faults import Code, Fault
from cobaltlike.model.leases import Lease, LeaseState
from cobaltlike.model.lifecycle import Event
from cobaltlike.model.process_groups import Cause, GroupState
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import counted
from cobaltlike.providers import LeaseReport, LeaseRequest
from cobaltlike.system.leases.providers import ConfiguredProvider, named, provider_attrs
from cobaltlike.system.state import ProcessGroup, SystemState
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock

#: So many leases that are over stay on the list.
KEPT = 200

#: A lease outlasts its job's walltime, grace and staging by this, which covers the launch.
_MARGIN_S = 120
_BEFORE_SCRIPT = (GroupState.LAUNCHING, GroupState.STAGING_IN)


def lease_time_s(group: ProcessGroup) -> float:
    return group.longest_s + group.grace_s + _MARGIN_S


def lease_request(group: ProcessGroup, tag: str) -> LeaseRequest:
    facts = group.cwd or "/", group.name, group.project, provider_attrs(group.attrs)
    return LeaseRequest(tag, group.user, group.nodecount or 1, lease_time_s(group), *facts)


class LeaseTransitions:
    """The changes to leases. Each is part of a transaction."""

    def __init__(
        self,
        db: SystemState,
        providers: Mapping[str, ConfiguredProvider],
        deadlines: Deadlines,
        clock: Clock,
    ) -> None:
        self._db = db
        self._providers = providers
        self._deadlines = deadlines
        self._now = clock.seconds
        self._by_group = db.leases.index(lambda one: [None if one.is_over else one.group])

    def of_group(self, number: int) -> Lease | None:
        """A group's present lease. The next is asked for only when the last is over."""
        return next(iter(self._by_group[number]), None)

    def group_of(self, lease: Lease) -> ProcessGroup | None:
        """The lease's process group, unless that has ended."""
        group = self._db.groups.get(lease.group)
        return group if group and group.phase is not GroupState.TERMINATED else None

    def open(self, group: ProcessGroup, attempt: int = 1) -> None:
        """Record the intent to ask for a lease."""
        provider, number = named(self._providers, str(group.provider)), self._db.next_id("lease")
        # The random part keeps a tag unique even after a restore has turned the counter back.
        tag = f"{self._db.tag_prefix()}{number}-{secrets.token_hex(3)}"
        if (size := provider.size_of(lease_request(group, tag))) != group.nodecount:
            counts = f"{counted(size, 'node')}, not {group.nodecount}"
            raise Fault(f"{provider.name} counts the job as {counts}", Code.VALIDATION)
        asked = Event(self._now(), LeaseState.REQUESTED.value, f"for {counted(size, 'node')}")
        lease = Lease(
            id=number,
            tag=tag,
            provider=provider.name,
            group=group.id,
            jobid=group.jobid,
            user=group.user,
            queue=group.queue,
            size=size,
            attempt=attempt,
            since=asked.time,
            events=(asked,),
        )
        self._db.leases.put(number, lease)

    def note(self, lease: Lease, news: str) -> None:
        self._save(lease.moved(lease.state, self._now(), news))
        if self.group_of(lease):
            self._db.note(lease.group, self._now(), news)

    def accepted(self, lease: Lease, handle: str) -> None:
        news = f"{lease.provider} has the request"
        self._save(lease.moved(LeaseState.PENDING, self._now(), news, handle=handle))

    def granted(self, lease: Lease, status: LeaseReport) -> None:
        news = f"{lease.provider} has granted {fold(status.hosts)}"
        facts = {"hosts": status.hosts, "env": status.env, "through": status.through}
        self._save(lease.moved(LeaseState.ACTIVE, self._now(), news, **facts))
        if group := self.group_of(lease):
            ready = group.moved(GroupState.LAUNCHING, self._now(), news, location=status.hosts)
            self._db.groups.put(group.id, ready)

    def why_unneeded(self, lease: Lease) -> str | None:
        """A script is dead after its walltime and grace, even if the forker cannot tell us so."""
        if (group := self.group_of(lease)) is None:
            return "its job has ended"
        started = group.starttime
        if started and self._deadlines.after(started, lease_time_s(group)).has_passed:
            return "its job's time is up"
        return None

    def give_up(self, lease: Lease, why: str) -> None:
        self._save(lease.moved(LeaseState.RELEASING, self._now(), why))

    def lose(self, lease: Lease, why: str, final: bool = False) -> None:
        """What is left of it is released too. A job that has not started may get another."""
        self._save(lease.moved(LeaseState.RELEASING, self._now(), why, loss=why))
        self._tell_group(lease, why, final)

    def abandon(self, lease: Lease, why: str) -> None:
        """Its allocator cannot be reached. That is not the job's doing, so the job waits again."""
        self._save(lease.moved(LeaseState.RELEASING, self._now(), why, loss=why))
        self.end_group(lease, why, Cause.OUTAGE)

    def write_off(self, lease: Lease, why: str) -> None:
        """There is nothing to release, or nobody to release it."""
        self._tell_group(lease, why, final=True)
        if lease.state not in (LeaseState.REQUESTED, LeaseState.RELEASING):
            lease = lease.moved(LeaseState.RELEASING, self._now(), why)
        self.close(replace(lease, loss=why))

    def close(self, lease: Lease, last_words: str = "") -> None:
        state = LeaseState.LOST if lease.loss else LeaseState.RELEASED
        quote = f"; {lease.provider} says: {last_words}" if last_words else ""
        reason = lease.loss or f"given back{quote}"
        self._save(lease.moved(state, self._now(), reason, env={}, through=()))
        for old in sorted(self._by_group[None], key=lambda one: one.since)[:-KEPT]:
            self._db.leases.delete(old.id)
        if (group := self.group_of(lease)) and group.phase is GroupState.BUILDING:
            try:
                self.open(group, lease.attempt + 1)
            except Fault as fault:  # The settings have changed.
                self.end_group(lease, str(fault))

    def end_group(self, lease: Lease, why: str, cause: Cause = Cause.SYSTEM) -> None:
        """End the lease's process group. `cause` is for one that has yet to get its hosts."""
        if (group := self.group_of(lease)) is None:
            return
        if group.phase in (GroupState.BUILDING, GroupState.STAGING_IN):
            self._db.groups.put(group.id, group.failed(self._now(), why, cause))
        elif group.cause is None:
            ending = group.signalled(signal.SIGTERM, self._now(), Cause.SYSTEM, why)
            self._db.groups.put(group.id, ending)

    def _tell_group(self, lease: Lease, why: str, final: bool) -> None:
        group = self.group_of(lease)
        if group and not final and group.phase in _BEFORE_SCRIPT:
            self._end_for_another_run(group, why)
        elif group is None or final or group.phase is not GroupState.BUILDING:
            self.end_group(lease, why)
        elif lease.attempt >= self._providers[lease.provider].terms.attempts:
            self.end_group(lease, f"{why}; it was asked {counted(lease.attempt, 'time')}")
        else:
            self._db.note(group.id, self._now(), f"{why}; asking again")

    def _end_for_another_run(self, group: ProcessGroup, why: str) -> None:
        """Its start may be on the way to the forker, so the job is requeued as for a lost node."""
        if group.phase is GroupState.STAGING_IN:
            ending = group.failed(self._now(), why, Cause.NODE)
        else:
            ending = group.signalled(signal.SIGTERM, self._now(), Cause.NODE, why)
        self._db.groups.put(group.id, ending)

    def _save(self, lease: Lease) -> None:
        self._db.leases.put(lease.id, lease)
