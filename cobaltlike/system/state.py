"""What the system daemon stores."""

import secrets
import signal
from bisect import bisect_right
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from cobaltlike.agent.protocol import Hardware
from cobaltlike.component.store.store import Store
from cobaltlike.component.store.tables import Archive, Table
from cobaltlike.model.demand import ImageUse
from cobaltlike.model.deploys import FailureKind
from cobaltlike.model.images import ImageRecord
from cobaltlike.model.leases import Lease
from cobaltlike.model.lifecycle import Event, recorded
from cobaltlike.model.nodes import Node
from cobaltlike.model.process_groups import (
    GROUP_LIFECYCLE,
    SYSTEM_FAILURE,
    Cause,
    GroupState,
    GroupSummary,
)
from cobaltlike.model.requests import RunRequest
from cobaltlike.model.roles import network_names
from cobaltlike.model.run_keys import RunKeys
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.roles import suited_by_role

#: Only a call that is repeated asks for a reaped group, and that comes soon or never.
KEPT_REAPED = 10_000

_OLDEST_REAPED = (
    "SELECT key FROM reaped WHERE rowid <= (SELECT max(rowid) FROM reaped) - ? LIMIT 200"
)

#: Signals that would not end a script, and so do not end a build either.
_HARMLESS = {
    *(signal.SIGCHLD, signal.SIGCONT, signal.SIGSTOP, signal.SIGTSTP),
    *(signal.SIGTTIN, signal.SIGTTOU, signal.SIGURG, signal.SIGWINCH),
}


_OF_IMAGE = ("image", "digest", "boot_methods", "disk_needed")
_summary_of = attrgetter(*GroupSummary.__struct_fields__)


class ProcessGroup(RunRequest, frozen=True, gc=False, omit_defaults=True, kw_only=True):
    """One run of a script: its request, and how far it has got."""

    id: int
    task: str  # Its name in the forker's spool, which a fresh database cannot repeat.
    grace_s: float
    copy_s: float = 0  # The longest that its inputs may take, or its outputs.
    keys: RunKeys | None = None  # With a managed image.

    phase: GroupState = GroupState.BUILDING
    events: tuple[Event, ...]
    event_count: int = 1
    replaced: tuple[str, ...] = ()  # The nodes whose places spares took.
    places: dict[str, int] = field(default_factory=dict)  # With roles: theirs in `location`.
    cleared: tuple[str, ...] = ()  # A name for each time that a failed node passed a test.
    doubted: tuple[str, ...] = ()  # The nodes that were quarantined without proof.
    complaint: str = ""  # The latest failure that was not plainly the node's.
    complaint_kind: FailureKind | None = None
    kept: tuple[str, ...] = ()  # The nodes that did not boot, and that it has asked to keep.
    guests: tuple[str, ...] = ()  # The users whom the owner has let in.
    is_staged: bool = False  # Its inputs are on its hosts.
    notes_seen: int = 0  # How many of the forker's notes are in `events`.
    ending: str = ""  # How it ended, while it is staging out.
    fetch_attempt: int = 1
    signals: tuple[int, ...] = ()  # Accepted, and not yet passed to the forker.
    starttime: float | None = None
    exit_status: int | None = None
    cause: Cause | None = None

    @property
    def since(self) -> float:
        return self.events[-1].time

    @property
    def nodes(self) -> tuple[str, ...]:
        """Those of our own. A leased host is none of them, whatever its name."""
        return () if self.provider else self.location

    @property
    def images(self) -> list[str]:
        return list(dict.fromkeys(role.image or self.image for role in self.roles)) or [self.image]

    def for_node(self, name: str) -> "ProcessGroup":
        """The group with the networks and the image of one node's role in place of its roles."""
        if not self.roles:
            return self
        role = self.roles[self._role_number(name)]
        group = replace(self, roles=(), networks=network_names(self.networks, [role]))
        return replace(group, **{key: getattr(role, key) for key in _OF_IMAGE if role.image})

    def suited_to_replace(self, name: str, machine: Machine) -> int:
        """The nodes that suit this one's role, in service or not."""
        return suited_by_role(machine, self)[self._role_number(name) if self.roles else 0]

    def _role_number(self, name: str) -> int:
        place = self.location.index(name) if name in self.location else self.places[name]
        return bisect_right(list(accumulate(role.nodes for role in self.roles)), place)

    @property
    def stages_files(self) -> bool:
        return bool(self.put or self.get) and not self.skips_script

    @property
    def stages_out(self) -> bool:
        """Whether the head has outputs to fetch after its script, or folders to remove."""
        return self.stages_files or (self.has_working_folder and bool(self.nodes))

    @property
    def fetches(self) -> bool:
        """Whether it may have left outputs. One that never started has none."""
        return self.stages_files and self.has_outputs and self.starttime is not None

    @property
    def put_s(self) -> float:
        return self.has_inputs * self.copy_s

    @property
    def get_s(self) -> float:
        return self.has_outputs * self.copy_s

    @property
    def longest_s(self) -> float:
        """For how long it may need its hosts, once they are ready."""
        return self.put_s + self.walltime_s + self.get_s

    @property
    def may_run_again(self) -> bool:
        """Whether it was cut short in a way for which its job may be requeued."""
        return self.cause in (Cause.NODE, Cause.REQUEUED) and self.mode != "interactive"

    @property
    def skips_script(self) -> bool:
        """Whether it only holds its nodes, so that its owner can debug those that did not boot."""
        return bool(self.kept) and self.mode != "interactive"

    @property
    def holder(self) -> str:
        """The job's id, as its nodes' allocations have it."""
        return "" if self.jobid is None else str(self.jobid)

    def moved(self, phase: GroupState, now: float, reason: str, **changes: Any) -> "ProcessGroup":
        """The group with one more event. Its phase may stay the same."""
        if phase is not self.phase:
            GROUP_LIFECYCLE.check(self.phase, phase)
        events = recorded(self.events, Event(now, phase.value, reason))
        return replace(
            self, phase=phase, events=events, event_count=self.event_count + 1, **changes
        )

    def failed(self, now: float, reason: str, cause: Cause = Cause.SYSTEM) -> "ProcessGroup":
        ending = {"exit_status": SYSTEM_FAILURE, "cause": cause}
        return self.moved(GroupState.TERMINATED, now, reason, **ending)

    def finished(self, now: float, reason: str, **changes: Any) -> "ProcessGroup":
        """The group at its end. If it has files on its hosts, it stages out first."""
        group = replace(self, **changes)
        has_begun = group.is_staged or group.starttime or group.phase is GroupState.STAGING_IN
        if not (group.stages_out and has_begun):
            return group.moved(GroupState.TERMINATED, now, reason)
        step = "fetching its outputs" if group.fetches else "removing its working folder"
        return group.moved(GroupState.STAGING_OUT, now, f"{reason}; {step}", ending=reason)

    def signalled(
        self, number: signal.Signals, now: float, cause: Cause, why: str
    ) -> "ProcessGroup":
        """The group once a signal for it is on record. One that is building never starts."""
        group, is_deadly = self, number in (signal.SIGTERM, signal.SIGKILL)
        match self.phase:
            case GroupState.STAGING_OUT | GroupState.TERMINATED:
                return self
            case GroupState.BUILDING | GroupState.STAGING_IN if number in _HARMLESS:
                return self
            case GroupState.BUILDING | GroupState.STAGING_IN:
                reason = f"{why} before the script started"
                return self.finished(now, reason, exit_status=128 + number, cause=cause)
            case GroupState.LAUNCHING | GroupState.RUNNING if is_deadly:
                group = self.moved(GroupState.KILLING, now, why, cause=cause)
        if number in group.signals:
            return group
        return replace(group, signals=(*group.signals, int(number)))

    def summary(self) -> GroupSummary:
        return GroupSummary(*_summary_of(self))


class HookEvent(Struct, frozen=True, gc=False):
    """An event that one of the site's hooks has yet to be run for."""

    event: str
    nodes: tuple[str, ...]
    user: str
    jobid: int | None
    image: str


class Inspection(Struct, frozen=True, gc=False, omit_defaults=True):
    """What a node had when last inspected or first seen, and why a later inspection failed."""

    time: float
    hardware: Hardware | None = None
    problem: str = ""
    most_disks: int = 0  # That it has ever shown.


class UserKeys(Struct, frozen=True, gc=False, omit_defaults=True):
    """The public keys that one user has added, as lines of authorized_keys."""

    uid: int | None  # A later account of the same name does not inherit them.
    lines: tuple[str, ...]


class SystemState:
    """The system daemon's tables."""

    def __init__(self, store: Store) -> None:
        self.write = store.write
        self._browse = store.browse
        self.nodes: Table[str, Node] = store.table("nodes", Node)
        self.groups: Table[int, ProcessGroup] = store.split_table(
            "groups",
            ProcessGroup,
            "group_requests",
            set(RunRequest.__struct_fields__) - {"location"} | {"keys"},
        )
        self.reaped: Archive[str, ProcessGroup] = store.archive("reaped", ProcessGroup)
        self.leases: Table[int, Lease] = store.table("leases", Lease)
        self.images: Table[str, ImageRecord] = store.table("images", ImageRecord)
        self.fingerprints: Table[str, dict[str, str]] = store.table("fingerprints", dict[str, str])
        self.inspections: Table[str, Inspection] = store.table("inspections", Inspection)
        self.user_keys: Table[str, UserKeys] = store.table("user_keys", UserKeys)
        #: The latest uses of managed images in each pool.
        self.demand: Table[str, tuple[ImageUse, ...]] = store.table("demand", tuple[ImageUse, ...])
        self.hook_events: Table[int, HookEvent] = store.table("notices", HookEvent)
        self._counters: Table[str, int] = store.table("counters", int)
        self.nodes_in = self.nodes.index(lambda node: [node.phase])
        self._machine, self._machine_version = Machine(()), -1

    def machine(self) -> Machine:
        if self._machine_version != self.nodes.version:
            self._machine = self._machine.updated(self.nodes)
            self._machine_version = self.nodes.version
        return self._machine

    def next_id(self, kind: str) -> int:
        return self._counters.put(kind, self._counters.get(kind, 0) + 1)

    def tag_prefix(self) -> str:
        """Tells our leases from another site's. The first call, in a transaction, makes it up."""
        if "site" not in self._counters:
            self._counters.put("site", secrets.randbits(32))
        return f"cobaltlike-{self._counters['site']:08x}-"

    async def prune_reaped(self) -> None:
        def forget(rows: list[tuple[str]]) -> None:
            for (key,) in rows:
                self.reaped.delete(key)

        while rows := await self._browse(_OLDEST_REAPED, KEPT_REAPED):
            await self.write(partial(forget, rows))

    def note(self, number: int | None, now: float, news: str) -> None:
        """Add to the timeline of a group that is building."""
        if number is not None and (group := self.groups[number]).phase is GroupState.BUILDING:
            self.groups.put(number, group.moved(group.phase, now, news))

    def public_keys(self, user: str, uid: int | None) -> tuple[str, ...]:
        keys = self.user_keys.get(user)
        return keys.lines if keys and keys.uid == uid else ()

    def save(self, node: Node) -> Node:
        return self.nodes.put(node.name, node)
