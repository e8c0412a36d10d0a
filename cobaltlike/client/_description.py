"""A resource description, in the keys of RADICAL's, as a request of ours."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.model import failure_policy
from cobaltlike.parsing import fields
from cobaltlike.parsing.hostlists import fold, members
from cobaltlike.parsing.text import counted, quoted, suggestion

T = TypeVar("T")
Request = dict[str, Any]
Node = dict[str, Any]

_NODE = dict.fromkeys(["name", "queue", "attributes"], "*")
_AMOUNTS = ("cpus", "gpus", "memory")
_RENAMED = {"walltime": "walltime", "project": "project", "job_name": "name"}
_KEYS = ("resource", "queue", "access_schema", *_AMOUNTS, *_RENAMED)


def with_description(own: Request, description: Mapping[str, Any], server: str | None) -> Request:
    """The arguments of `allocate`, completed from a description."""
    for key in description:
        if key not in _KEYS:
            raise Fault(f"a description has no key {quoted(key)}{suggestion(str(key), _KEYS)}")
    given = {key: value for key, value in description.items() if value not in (None, "", 0)}
    amounts = {key: _amount(key, given[key]) for key in _AMOUNTS if key in given}
    if amounts and own.get("roles"):
        raise Fault(f"{min(amounts)}: each role has its own count; ask for amounts in its where")
    system = Connection("system", server)
    queue, pilots = _queue(str(own.get("queue", given.get("resource", "default"))), system, server)
    request = {ours: given[key] for key, ours in _RENAMED.items() if key in given}
    request |= own | {"queue": queue}
    if pilots is None:
        if misplaced := given.keys() & {"queue", "access_schema"}:
            raise Fault(f"{min(misplaced)} is for pilots, and queue {queue} has none; leave it out")
        return _on_own_nodes(request, amounts, system) if amounts else request
    if given.get("access_schema", pilots["access_schema"]) != pilots["access_schema"]:
        theirs = pilots["access_schema"] or "the resource's default"
        if not (pilots["access_schema"] is None and given["access_schema"] == "local"):
            raise Fault(f"access_schema: the admins have chosen {theirs} for queue {queue}")
    attrs = amounts | ({"queue": given["queue"]} if "queue" in given else {})
    return request | {"attrs": attrs | own["attrs"]}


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


def _on_own_nodes(request: Request, amounts: dict[str, int], system: Connection) -> Request:
    """The request, such that any nodes that it gets have these amounts together."""
    queue = request["queue"]
    attrs = request["attrs"]
    if failure_policy.FailurePolicy.of(attrs).overflow:
        problem = "the size of leased hosts is not known"
        raise Fault(f"{min(amounts)}: {problem}; leave out either this or the attribute overflow")
    everywhere = system.call("get_resources", [_NODE])
    nodes = [node for node in everywhere if queue in node["queue"].split(":")]
    if "nodes" not in request:
        return request | {"nodes": _count_for(amounts, queue, nodes)}
    # A job names its nodes with the attribute location, unless nodes have one of that name.
    takes_names = not any("location" in node["attributes"] for node in everywhere)
    allowed = _having(attrs, nodes, takes_names)
    large = _large_enough(request, amounts, allowed)
    if len(large) == len(allowed):
        return request
    if not takes_names:
        raise Fault(
            f"{min(amounts)}: only some nodes of queue {queue} are large enough, and a job cannot "
            "name them where nodes have an attribute named location; choose them with attrs"
        )
    return request | {"attrs": attrs | {"location": fold(node["name"] for node in large)}}


def _count_for(amounts: dict[str, int], queue: str, nodes: list[Node]) -> int:
    """Enough, even if they are the smallest of the queue."""
    count = 1
    for key, amount in amounts.items():
        if not (smallest := min((_size(node, key) for node in nodes), default=0)):
            problem = f"not every node of queue {queue} has a number as its attribute {key}"
            raise Fault(f"{key}: {problem}; ask for nodes instead")
        count = max(count, math.ceil(amount / smallest))
    return count


def _having(attrs: Mapping[str, Any], nodes: list[Node], takes_names: bool) -> list[Node]:
    """The nodes that a job with these attributes may get."""
    for key in attrs.keys() - failure_policy.KEYS:
        if key == "location" and takes_names:
            names = _read(key, members, str(attrs[key]))
            nodes = [node for node in nodes if node["name"] in names]
        else:
            nodes = [node for node in nodes if _is_same(node["attributes"].get(key), attrs[key])]
    return nodes


def _large_enough(request: Request, amounts: dict[str, int], nodes: list[Node]) -> list[Node]:
    """The nodes that have an equal share of each amount. Raises if they are too few."""
    count = _read("nodes", fields.positive, request["nodes"])
    shares = {key: math.ceil(amount / count) for key, amount in amounts.items()}
    large = [node for node in nodes if all(_size(node, key) >= shares[key] for key in shares)]
    if len(large) < count:
        asked = ", ".join(f"{key}={amount}" for key, amount in amounts.items())
        each = " and ".join(f"{key} of {share} or more" for key, share in shares.items())
        narrowed = " with these attrs" if request["attrs"].keys() - failure_policy.KEYS else ""
        raise Fault(
            f"{asked} on {counted(count, 'node')} takes {each} on each, and queue "
            f"{request['queue']} has {counted(len(large), 'such node')}{narrowed}"
        )
    return large


def _size(node: Node, key: str) -> int:
    """The node's attribute, or 0 if that is no whole number."""
    text = str(node["attributes"].get(key))
    return int(text) if text.isdecimal() else 0


def _is_same(own: object, wanted: object) -> bool:
    """Compares as the planner does, where 4 equals "4" and True equals "true"."""
    texts = {str(value) for value in (own, wanted)}
    return own is not None and (len(texts) == 1 or texts in ({"True", "true"}, {"False", "false"}))


def _read(name: str, convert: Callable[[Any], T], value: object) -> T:
    try:
        return convert(value)
    except ValueError as error:
        raise Fault(f"{name}: {error}") from None


def _amount(key: str, value: object) -> int:
    if not str(value).isdecimal():
        raise Fault(f"{key}: {quoted(value)} is not a whole number")
    return int(str(value))
