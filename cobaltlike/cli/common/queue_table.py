"""Listing queues, in Cobalt's columns."""

from collections.abc import Sequence
from typing import Any

from cobaltlike.client._connection import Connection
from cobaltlike.parsing.durations import as_clock

Queue = dict[str, Any]

FOR_USERS = (
    *("Name", "Users", "Groups", "MinTime", "MaxTime", "MaxRunning", "MaxQueued"),
    *("MaxUserNodes", "MaxNodeHours", "TotalNodes", "State"),
)
FOR_ADMINS = (
    *("Queue", "Users", "Groups", "MinTime", "MaxTime", "MaxRunning", "MaxTotalJobs", "MaxQueued"),
    *("MaxUserNodes", "MaxNodeHours", "TotalNodes", "AdminEmail", "State", "Cron", "Policy"),
    "Priority",
)
#: These follow the others, where some queue has a value for them.
_IF_SET: tuple[str, ...] = ("MaxUserJobs", "MaxTotalJobs", "Priority", "Kernel", "Cron", "Policy")
_IF_SET += ("Provider", "MaxLeased", "Overflow", "Preemptable")
HEADERS = tuple(dict.fromkeys([*FOR_USERS, *FOR_ADMINS[1:], *_IF_SET]))
_FIELDS = [header.lower() for header in HEADERS]
PROPERTIES = tuple(field for field in _FIELDS if field not in ("name", "state"))


def fetch_queues(names: list[str]) -> list[Queue]:
    """These queues, or all of them."""
    specs = [dict.fromkeys(_FIELDS, "*") | {"name": name} for name in names or ["*"]]
    return list(Connection("queue-manager").call("get_queues", specs))


def queue_rows(queues: list[Queue], always: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """The headers, and a row for each queue."""
    used = [h for h in _IF_SET if any(q[h.lower()] not in (None, 0, "default") for q in queues)]
    headers = list(dict.fromkeys([*always, *used]))
    return headers, [[_cell(queue, header.lower()) for header in headers] for queue in queues]


def _cell(queue: Queue, field: str) -> str:
    value = queue["name" if field == "queue" else field]
    is_time = value and field in ("mintime", "maxtime", "overflow")
    return as_clock(60 * float(value)) if is_time else str(value)
