"""Nodes and process groups in Cobalt's terms."""

from operator import attrgetter

from msgspec.structs import asdict

from cobaltlike.model.leases import Lease
from cobaltlike.model.node_activity import Activity, activity_of
from cobaltlike.model.nodes import Node
from cobaltlike.model.process_groups import GroupState
from cobaltlike.parsing.durations import as_minutes
from cobaltlike.parsing.queries import View
from cobaltlike.system.state import ProcessGroup


def resource_state(node: Node) -> str:
    if node.blocked or node.quarantine or node.is_kept_by_switch:
        return "blocked"
    return "idle" if node.at_rest and not node.awaits_switch else "busy"


def node_status(node: Node) -> str:
    if not (node.functional and node.scheduled):
        return "down"
    if node.quarantine:
        return "unavailable" if node.is_unavailable else "quarantined"
    if node.is_kept_by_switch:
        return "unavailable"
    if (activity := activity_of(node)) in (Activity.MAINTENANCE, Activity.ERASING):
        return activity.value
    state = resource_state(node)
    return "allocated" if state == "busy" else state


def _reason(node: Node) -> str:
    activity = activity_of(node)
    if activity is Activity.DRAINING:
        return ": ".join(filter(None, ["going out of service after its job", _trouble(node)]))
    if activity is Activity.MAINTENANCE and node.booking:
        return f"reservation {node.booking.name}"
    return _trouble(node)


def _trouble(node: Node) -> str:
    if node.quarantine is None:
        if node.is_kept_by_switch:
            return "; ".join(filter(None, [node.note, node.port_problem]))
        return node.note or node.reason
    test = node.quarantine.last_test
    news = "" if test in ("", node.quarantine.reason) else f"in its last test, {test}"
    return "; ".join(filter(None, [node.note, node.quarantine.reason, news]))


def _image(node: Node) -> str | None:
    is_private = node.deploy is not None and node.deploy.is_private
    return (node.allocation and node.allocation.image) or (None if is_private else node.image)


def _jobid(node: Node) -> int | str | None:
    jobid = node.allocation.jobid if node.allocation else ""
    return int(jobid) if jobid.isdecimal() and len(jobid) < 10 else jobid or None


RESOURCES: View[Node] = View(
    "name",
    {
        "tag": lambda node: "Resource",
        **{name: attrgetter(name) for name in ("name", "functional", "scheduled", "since")},
        "state": resource_state,
        "status": node_status,
        "activity": lambda node: activity_of(node).value,
        "phase": lambda node: node.phase.value,
        "reason": _reason,
        "switching": lambda node: node.switching and asdict(node.switching),
        "queue": lambda node: ":".join(node.queues),
        "size": lambda node: 1,
        "attributes": lambda node: (
            node.attributes | ({"action": node.action} if node.action else {})
        ),
        "reservation": lambda node: node.booking and node.booking.name,
        "jobid": _jobid,
        "user": lambda node: node.allocation and node.allocation.user,
        "image": _image,
    },
)

PARTITIONS: View[Node] = View(
    "name", {"name": attrgetter("name"), "parents": lambda node: [], "children": lambda node: []}
)

_PLAIN = (
    *("id", "key", "jobid", "user", "executable", "env", "cwd", "stdin", "stdout", "stderr"),
    *("umask", "mode", "queue", "project", "attrs", "resid", "runid", "starttime", "exit_status"),
)

PROCESS_GROUPS: View[ProcessGroup] = View(
    "id",
    {
        "tag": lambda group: "process group",
        **{name: attrgetter(name) for name in _PLAIN},
        # Cobalt takes a group that is not "running" to have ended, so a build counts as running.
        "state": lambda group: "terminated" if group.phase is GroupState.TERMINATED else "running",
        "phase": lambda group: group.phase.value,
        "cause": lambda group: group.cause and group.cause.value,
        "reason": lambda group: group.events[-1].reason,
        "events": lambda group: [event.shown() for event in group.events],
        "location": lambda group: list(group.location),
        "nodect": lambda group: len(group.location) or group.nodecount,
        "provider": attrgetter("provider"),
        "size": lambda group: group.size or len(group.location),
        "args": lambda group: list(group.args),
        "kernel": attrgetter("image"),
        "kerneloptions": lambda group: group.options or None,
        "cobalt_log_file": attrgetter("log"),
        "walltime": lambda group: as_minutes(group.walltime_s),
        "killtime": lambda group: as_minutes(group.grace_s),
    },
    private={"env": None, "args": [], "kerneloptions": None},
)


LEASES: View[Lease] = View(
    "id",
    {
        **{name: attrgetter(name) for name in ("id", "provider", "jobid", "user", "queue")},
        **{name: attrgetter(name) for name in ("handle", "attempt", "since", "reason", "is_over")},
        "tag": lambda lease: "lease",
        "nodes": attrgetter("size"),
        "state": lambda lease: lease.state.value,
        "hosts": lambda lease: list(lease.hosts),
        "events": lambda lease: [event.shown() for event in lease.events],
    },
)
