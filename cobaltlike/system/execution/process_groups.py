"""Adding, signalling and reaping process groups."""

import secrets
import signal
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault
from cobaltlike.model.failure_policy import FailurePolicy
from cobaltlike.model.lifecycle import Event
from cobaltlike.model.process_groups import Cause, GroupState
from cobaltlike.parsing import fields
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import counted, quoted
from cobaltlike.system.allocation.assignment import Assignment
from cobaltlike.system.allocation.holds import Allocations, can_serve
from cobaltlike.system.cobalt_views import PROCESS_GROUPS, node_status
from cobaltlike.system.leases.transitions import LeaseTransitions
from cobaltlike.system.state import ProcessGroup, SystemState
from cobaltlike.timing.waiting import Clock

_PATH = fields.optional(fields.path)
_READERS: fields.Readers = {
    "key": ("key", fields.optional(fields.line)),
    "jobid": ("jobid", fields.optional(fields.integer)),
    "user": ("user", fields.account),
    "uid": ("uid", fields.optional(fields.integer)),
    "location": ("location", fields.colon_set(fields.name)),
    "provider": ("provider", fields.optional(fields.name)),
    "nodect": ("nodecount", fields.optional(fields.positive)),
    "jobname": ("name", fields.optional(fields.line)),
    "kernel": ("image", fields.optional(fields.name, "default")),
    "kerneloptions": ("options", fields.optional(fields.kernel_options, "")),
    "executable": ("executable", fields.line),
    "script": ("script", fields.optional(fields.script)),
    "args": ("args", fields.optional(fields.listed(fields.text), ())),
    "env": ("env", fields.optional(fields.environment, {})),
    **{key: (key, _PATH) for key in ("cwd", "stdin", "stdout", "stderr")},
    "cobalt_log_file": ("log", _PATH),
    "umask": ("umask", fields.optional(fields.umask, 0o022)),
    "size": ("size", fields.optional(fields.positive)),
    "walltime": ("walltime_s", fields.optional(fields.minutes)),
    "killtime": ("grace_s", fields.optional(fields.minutes)),
    "mode": ("mode", fields.optional(fields.name, "script")),
    **{key: (key, fields.optional(fields.line)) for key in ("queue", "project")},
    "attrs": ("attrs", fields.optional(fields.attributes, {})),
    **{key: (key, fields.optional(fields.integer)) for key in ("resid", "runid")},
}


def read_group(spec: Spec, walltime_s: float, grace_s: float) -> dict[str, Any]:
    """The fields of a new group, with these defaults."""
    values = fields.read(spec, _READERS, Code.VALIDATION, ["user", "location", "executable"])
    if values.get("provider"):
        values |= {"location": (), "nodecount": values.get("nodecount") or 1}
    elif not values["location"]:
        raise Fault("location names no node", Code.VALIDATION)
    FailurePolicy.of(values.get("attrs"))
    values["walltime_s"] = values.get("walltime_s") or walltime_s
    return {"image": "default", **values, "grace_s": values.get("grace_s") or grace_s}


def read_signal(name: str | int) -> signal.Signals:
    try:
        if isinstance(name, int):
            return signal.Signals(name)
        return signal.Signals[f"SIG{name.upper().removeprefix('SIG')}"]
    except (KeyError, ValueError):
        raise Fault(f"{quoted(name)} is not a signal, such as SIGTERM or SIGKILL") from None


class ProcessGroups:
    """Each method that changes something is a transaction."""

    def __init__(
        self,
        db: SystemState,
        holds: Allocations,
        assignment: Assignment,
        tenancy: LeaseTransitions,
        clock: Clock,
    ):
        self._tenancy = tenancy
        self._db = db
        self._holds = holds
        self._assignment = assignment
        self._clock = clock
        self._by_identity = db.groups.index(lambda group: [group.key or (group.jobid,)])

    def select(self, specs: list[Spec]) -> list[ProcessGroup]:
        return sorted(PROCESS_GROUPS.select(self._db.groups, specs), key=lambda group: group.id)

    def running(self, jobid: int, caller: Caller) -> ProcessGroup:
        """That of one of the caller's jobs."""
        for group in self.select([{"jobid": jobid}]):
            caller.require_job(jobid, group.user)
            if group.phase in (GroupState.LAUNCHING, GroupState.RUNNING):
                return group
        raise Fault(f"job {jobid} is not running", Code.JOB)

    def earlier(self, values: dict[str, Any]) -> ProcessGroup | None:
        """The group that these fields made before, if this is a repeated call."""
        if key := values.get("key"):
            return next(iter(self._by_identity[key]), None) or self._db.reaped.get(key)
        if (jobid := values.get("jobid")) is None:
            return None
        same = ("runid", "location", "executable")
        for group in self._by_identity[(jobid,)]:
            if all(getattr(group, field) == values.get(field) for field in same):
                return group
        return None

    def images_needed(self, requests: Iterable[dict[str, Any]]) -> set[tuple[str, str | None]]:
        """With their kernel options. A leased group needs none, nor does one that exists."""
        return {
            (values["image"], values.get("options"))
            for values in requests
            if not (values.get("provider") or self.earlier(values))
        }

    def add(self, requests: Iterable[dict[str, Any]]) -> list[ProcessGroup]:
        return [self.earlier(values) or self._create(values) for values in requests]

    def signal(
        self,
        groups: Iterable[ProcessGroup],
        number: signal.Signals,
        why: str,
        cause: Cause = Cause.SIGNAL,
    ) -> list[ProcessGroup]:
        now = self._clock.seconds()
        return [
            self._db.groups.put(group.id, group.signalled(number, now, cause, why))
            for group in groups
        ]

    def end_session(self, jobid: int, caller: Caller) -> None:
        for group in (groups := self.select([{"jobid": jobid}])):
            caller.require_job(jobid, group.user)
            if group.mode != "interactive":
                raise Fault(f"job {jobid} is not interactive", Code.NOT_INTERACTIVE)
        live = [group for group in groups if group.cause is None]
        self.signal(live, signal.SIGTERM, "its interactive session ended", Cause.SESSION)

    def reap(self, groups: Iterable[ProcessGroup]) -> list[ProcessGroup]:
        """Remove those that have ended, and take their nodes back."""
        ended = [group for group in groups if group.phase is GroupState.TERMINATED]
        for group in ended:
            self._assignment.dismiss(group, group.nodes)
            self._db.groups.delete(group.id)
            if group.key:
                self._db.reaped.put(group.key, replace(group, env={}, script=None))
        return ended

    def _create(self, values: dict[str, Any]) -> ProcessGroup:
        now, number = self._clock.seconds(), self._db.next_id("group")
        plan = f"preparing {fold(values['location'])} with image {values['image']}"
        if provider := values.get("provider"):
            plan = f"asking {provider} for {counted(values['nodecount'], 'node')}"
        events = (Event(now, GroupState.BUILDING.value, plan),)
        group = ProcessGroup(
            id=number, task=f"{number}-{secrets.token_hex(6)}", events=events, **values
        )
        jobid = "" if group.jobid is None else str(group.jobid)
        for name in group.location:
            self._require_free(name, jobid)
        self._assignment.enlist(group, group.nodes)
        if group.provider:
            self._tenancy.open(group)
        self._holds.release_jobs([jobid])  # It may have been placed elsewhere first.
        return self._db.groups.put(number, group)

    def _require_free(self, name: str, jobid: str) -> None:
        node = self._db.nodes.get(name)
        if node is None:
            raise Fault(f"there is no node {name}", Code.RESOURCES)
        if not can_serve(node, jobid) or node.group is not None:
            raise Fault(f"{name} is {node_status(node)}", Code.RESOURCES)
