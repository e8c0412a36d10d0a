"""Adds, signals and reaps process groups."""

import secrets
import signal
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from msgspec.structs import asdict, replace

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault
from cobaltlike.model.lifecycle import Event
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.process_groups import EVICTIONS, Cause, GroupState
from cobaltlike.model.requests import RunReply, RunRequest
from cobaltlike.parsing.durations import MAX_S
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import printable
from cobaltlike.system.access.key_generation import new_run_keys
from cobaltlike.system.cobalt_views import PROCESS_GROUPS
from cobaltlike.system.execution.forker_tasks import is_placeholder
from cobaltlike.system.execution.host_source import HostSources
from cobaltlike.system.state import ProcessGroup, SystemState
from cobaltlike.timing.waiting import Clock

_WITH_SCRIPT = (GroupState.LAUNCHING, GroupState.RUNNING)


@dataclass
class ProcessGroups:
    """The calls that change process groups. Methods that are not async run in a transaction."""

    db: SystemState
    sources: HostSources
    default_grace_s: float
    staging_timeout_s: float
    clock: Clock

    def __post_init__(self) -> None:
        self._by_identity = self.db.groups.index(lambda group: [group.key or (group.jobid,)])

    def select(self, specs: list[Spec]) -> list[ProcessGroup]:
        return sorted(PROCESS_GROUPS.select(self.db.groups, specs), key=lambda group: group.id)

    def with_key(self, key: str) -> list[ProcessGroup]:
        """The group that has this key and is not reaped, or none."""
        return self._by_identity[key]

    def find(self, key: str) -> ProcessGroup | None:
        """The group that has this key, even if it is reaped."""
        return next(iter(self.with_key(key)), None) or self.db.reaped.get(key)

    def running(self, jobid: int, caller: Caller, admits_guests: bool = False) -> ProcessGroup:
        """The running group of one of the caller's jobs."""
        for group in self.select([{"jobid": jobid}]):
            if not (admits_guests and caller.name in group.guests):
                caller.require_job(jobid, group.user)
            if group.phase in _WITH_SCRIPT:
                return group
            if admits_guests and group.phase is GroupState.KILLING and group.cause in EVICTIONS:
                return group  # Its users may log in to save their work.
        raise Fault(f"job {jobid} is not running", Code.JOB)

    async def add(self, requests: list[tuple[RunRequest, float | None]]) -> list[ProcessGroup]:
        """Add a group for each request and its grace, or none. A repeated one adds nothing."""
        for request, _ in requests:
            if not self._earlier(request):
                await self.sources.of(request).require(request)
        return await self.db.write(
            lambda: [self._earlier(one) or self._create(one, grace_s) for one, grace_s in requests]
        )

    async def start(self, request: RunRequest) -> RunReply:
        """Add one group, and say what kind of refusal it met, if any."""
        if not 0 <= request.walltime_s <= MAX_S:
            raise Fault(f"walltime_s must be from 0 to {MAX_S}")
        try:
            (group,) = await self.add([(request, None)])
        except Fault as fault:
            if fault.code == Code.VALIDATION:
                return RunReply(missing=str(fault))
            if fault.code == Code.RESOURCES:
                return RunReply(taken=str(fault))
            raise
        return RunReply(group.summary())

    def signal(
        self,
        groups: Iterable[ProcessGroup],
        number: signal.Signals,
        why: str | None,
        cause: Cause = Cause.SIGNAL,
    ) -> list[ProcessGroup]:
        now = self.clock.seconds()
        why = printable(why or "")[:500] or f"was sent {number.name}"
        return [self.db.groups.put(g.id, g.signalled(number, now, cause, why)) for g in groups]

    def evict(self, key: str, force: bool, why: str, cause: Cause, grace_s: float | None) -> None:
        """A group that is ending already keeps its cause and its grace, and only takes SIGKILL."""
        for group in self.with_key(key):
            if force:
                self.signal([group], signal.SIGKILL, why, cause)
            elif group.cause is None:
                if grace_s is not None and group.phase in _WITH_SCRIPT:
                    group = replace(group, grace_s=grace_s)
                (group,) = self.signal([group], signal.SIGTERM, why, cause)
                if group.mode == "interactive" and group.starttime and is_placeholder(group):
                    # SIGTERM would end it at once, and the grace is for the person at work.
                    self.db.groups.put(group.id, replace(group, signals=()))

    def end_session(self, jobid: int, caller: Caller) -> None:
        groups = self.select([{"jobid": jobid}])
        for group in groups:
            caller.require_job(jobid, group.user)
            if group.mode != "interactive":
                raise Fault(f"job {jobid} is not interactive", Code.NOT_INTERACTIVE)
        live = [group for group in groups if group.cause is None or group.cause in EVICTIONS]
        self.signal(live, signal.SIGTERM, "its interactive session ended", Cause.SESSION)

    def reap(self, groups: Iterable[ProcessGroup]) -> list[ProcessGroup]:
        """Remove those that have ended, and take their hosts back."""
        ended = [group for group in groups if group.phase is GroupState.TERMINATED]
        for group in ended:
            self.sources.of(group).release(group)
            self.db.groups.delete(group.id)
            if group.key:
                kept = replace(group, env={}, script=None, keys=None, user_data="")
                self.db.reaped.put(group.key, kept)
        return ended

    def _earlier(self, request: RunRequest) -> ProcessGroup | None:
        """The group that this request made before, if it is a repeated one."""
        if request.key:
            return self.find(request.key)
        if request.jobid is None:
            return None
        identity = attrgetter("runid", "location", "executable")
        of_job = self._by_identity[(request.jobid,)]
        return next((group for group in of_job if identity(group) == identity(request)), None)

    def _create(self, request: RunRequest, grace_s: float | None) -> ProcessGroup:
        number, source = self.db.next_id("group"), self.sources.of(request)
        needs_keys = is_managed(request.image) and not request.provider
        group = ProcessGroup(
            id=number,
            task=f"{number}-{secrets.token_hex(6)}",
            grace_s=grace_s or self.default_grace_s,
            copy_s=self.staging_timeout_s,
            keys=new_run_keys() if needs_keys else None,
            events=(Event(self.clock.seconds(), GroupState.BUILDING.value, source.plan(request)),),
            **asdict(request),
        )
        source.acquire(group)
        return self.db.groups.put(number, group)
