"""A resource description, in the keys of RADICAL's, as a request of ours."""

import math
from collections.abc import Mapping
from typing import Any

from cobaltlike.client._connection import Connection
from cobaltlike.core.faults import Fault
from cobaltlike.core.text import quoted, suggestion

_AMOUNTS = ("cpus", "gpus", "memory")
_RENAMED = {"walltime": "walltime", "project": "project", "job_name": "name"}
_KEYS = ("resource", "queue", "access_schema", *_AMOUNTS, *_RENAMED)


def read_description(description: Mapping[str, Any], server: str | None) -> dict[str, Any]:
    """The arguments of `allocate` that it stands for."""
    for key in description:
        if key not in _KEYS:
            raise Fault(f"a description has no key {quoted(key)}{suggestion(str(key), _KEYS)}")
    given = {key: value for key, value in description.items() if value not in (None, "", 0)}
    amounts = {key: _amount(key, given[key]) for key in _AMOUNTS if key in given}
    system = Connection("system", server)
    queue, pilots = _queue(str(given.get("resource", "default")), system, server)
    request = {ours: given[key] for key, ours in _RENAMED.items() if key in given}
    if pilots is None:
        if misplaced := given.keys() & {"queue", "access_schema"}:
            raise Fault(f"{min(misplaced)} is for pilots, and queue {queue} has none; leave it out")
        return request | {"queue": queue, "nodes": _nodes_for(amounts, queue, system)}
    if given.get("access_schema", pilots["access_schema"]) != pilots["access_schema"]:
        theirs = pilots["access_schema"] or "the resource's default"
        if not (pilots["access_schema"] is None and given["access_schema"] == "local"):
            raise Fault(f"access_schema: the admins have chosen {theirs} for queue {queue}")
    attrs = amounts | ({"queue": given["queue"]} if "queue" in given else {})
    return request | {"queue": queue, "attrs": attrs}


def _queue(resource: str, system: Connection, server: str | None) -> tuple[str, Any]:
    """By its own name, or by that of its pilots' resource. With the settings of those, if any."""
    spec = dict.fromkeys(["name", "provider", "overflow"], "*")
    queues = Connection("queue-manager", server).call("get_queues", [spec])
    known = system.call("get_pilot_resources")
    pilots = {
        q["name"]: known.get(q["provider"]) if q["overflow"] is None else None for q in queues
    }
    names = {one["resource"]: queue for queue, one in reversed(pilots.items()) if one}
    names |= {queue: queue for queue in pilots}
    if resource not in names:
        raise Fault(f"no queue serves the resource {quoted(resource)}{suggestion(resource, names)}")
    return names[resource], pilots[names[resource]]


def _nodes_for(amounts: dict[str, int], queue: str, system: Connection) -> int:
    """Enough, even if they are the smallest of the queue."""
    count = 1
    nodes = system.call("get_resources", [{"queue": "*", "attributes": "*"}]) if amounts else []
    own = [node["attributes"] for node in nodes if queue in node["queue"].split(":")]
    for key, amount in amounts.items():
        sizes = [str(attributes.get(key)) for attributes in own]
        if not sizes or not all(size.isdecimal() and int(size) for size in sizes):
            problem = f"not every node of queue {queue} has a number as its attribute {key}"
            raise Fault(f"{key}: {problem}; ask for nodes instead")
        count = max(count, math.ceil(amount / min(map(int, sizes))))
    return count


def _amount(key: str, value: object) -> int:
    if not str(value).isdecimal():
        raise Fault(f"{key}: {quoted(value)} is not a whole number")
    return int(str(value))
