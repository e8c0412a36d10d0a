"""Reads the fields of a reservation from a call."""

from typing import Any

from cobaltlike.faults import Code, Fault
from cobaltlike.parsing import fields
from cobaltlike.parsing.fields import optional
from cobaltlike.parsing.local_time import zone_named
from cobaltlike.parsing.queries import ANY, Spec
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.parsing.where import parse_where
from cobaltlike.planner.explain import check_where
from cobaltlike.planner.machine import Machine

_LAST_INSTANT = 32_000_000_000


def _instant(value: Any) -> float:
    epoch = fields.number(value)
    if not 0 < epoch < _LAST_INSTANT:
        raise ValueError(f"{quoted(value)} is not a time in seconds since 1970")
    return epoch


def _length(value: Any) -> float:
    seconds = fields.seconds(value)
    if seconds < 1:
        raise ValueError("this must be a second or more")
    return seconds


def _zone(value: Any) -> str:
    return str(zone_named(fields.line(value)))


def _where(value: Any) -> str:
    return parse_where(fields.text(value)).text


READERS: fields.Readers = {
    "start": ("start", _instant),
    "duration": ("duration_s", _length),
    "cycle": ("cycle_s", optional(_length)),
    "timezone": ("zone", optional(_zone)),
    "partitions": ("nodes", optional(fields.colon_set(fields.name), ())),
    "nodecount": ("count", optional(fields.positive)),
    "attrs": ("attrs", optional(fields.attributes, {})),
    "where": ("where", optional(_where, "")),
    "users": ("users", optional(fields.colon_set(fields.account))),
    "project": ("project", optional(fields.line)),
    "kernel": ("image", optional(fields.image)),
    "block_passthrough": ("block_passthrough", optional(fields.flag, False)),
    "override": ("override", optional(fields.flag, False)),
}
_AT_CREATION: fields.Readers = {
    "name": ("name", fields.name),
    "queue": ("queue", optional(fields.name)),
    "maintenance": ("maintenance", optional(fields.flag, False)),
}


def read_new(spec: Spec, machine: Machine) -> dict[str, Any]:
    """The fields of a new reservation, with `maintenance` and `override` if those are given."""
    readers = READERS | _AT_CREATION
    _refuse_unknown({key: value for key, value in spec.items() if value != ANY}, {*readers, "tag"})
    values = fields.read(spec, readers, Code.RESERVATION, ["name", "start", "duration"])
    _check_nodes(values, machine)
    return values


def read_changes(updates: Spec, machine: Machine) -> dict[str, Any]:
    """The fields that change, with `override` if that is given."""
    _refuse_unknown(updates, {*READERS, "defer"})
    changes = fields.read(updates, READERS, Code.RESERVATION)
    _check_nodes(changes, machine)
    if changes.get("nodes"):
        changes = {"count": None, "attrs": {}, "where": ""} | changes
    if updates.get("users") == ANY:
        changes["users"] = None
    return changes


def own_queue_of(name: str) -> str:
    """Raises Fault if the name leaves no room for the prefix."""
    return str(fields.read({"name": f"R.{name}"}, _AT_CREATION, Code.RESERVATION)["name"])


def refusal(message: str, hint: str = "") -> Fault:
    return Fault(message, Code.RESERVATION, hint)


def _check_nodes(values: dict[str, Any], machine: Machine) -> None:
    if values.get("nodes") and (values.get("count") or values.get("attrs")):
        raise refusal("name the nodes, or give a count and attributes, but not both")
    if values.get("where") and values.get("nodes"):
        raise refusal("name the nodes, or choose them with 'where', but not both")
    try:
        check_where(machine, values.get("where", ""))
    except ValueError as error:
        raise refusal(f"where: {error}") from None


def _refuse_unknown(spec: Spec, known: set[str]) -> None:
    if unknown := spec.keys() - known:
        key = min(unknown)
        raise refusal(f"a reservation's {quoted(key)} cannot be set{suggestion(key, known)}")
