"""Groups nodes into kinds of hardware, each with a --where expression that selects it."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.where import NAME, parse_where
from cobaltlike.parsing.where_terms import amount_of
from cobaltlike.planner.explain import check_where
from cobaltlike.planner.machine import Machine

MAX_TYPES = 200

#: What inspection finds. These come first, in this order.
_INSPECTED = ("cpu", "cores", "memory", "gpus", "disks", "disk_size", "interfaces")
#: Attributes that say where a node is, or which one it is, and not what it has.
_NOT_HARDWARE = {
    *(NAME, "mac", "address", "power", "pool", "device", "plug", "loader", "console", "ports"),
    *("serial", "firmware", "firmware_version", "location", "row", "slot", "note", "comment"),
}
#: An attribute that at least so many nodes have, each with its own value, is taken for a label.
_LABELLED = 4
_WORD = re.compile(r"(?!(?:and|or|not|in|contains)$)[A-Za-z0-9][A-Za-z0-9._+-]*", re.IGNORECASE)


class NodeType(NamedTuple):
    """The nodes that agree in some attributes."""

    nodes: int
    attributes: dict[str, str]


def hardware_keys(machine: Machine, locality: Collection[str]) -> list[str]:
    counts = Counter(key for node in machine.nodes for key in node.attributes)
    others = sorted(counts.keys() - _NOT_HARDWARE - {*_INSPECTED, *locality})
    shared = (key for key in others if not _LABELLED <= counts[key] == len(machine.by_value(key)))
    return [*(key for key in _INSPECTED if key in counts), *shared]


def node_types(machine: Machine, keys: Sequence[str]) -> list[NodeType]:
    """The commonest comes first. Raises ValueError if there are too many."""
    types = [NodeType(machine.everything, {})] if machine.nodes else []
    for key in keys:
        values = _values(machine, key)
        parts = []
        for nodes, attributes in types:
            if lacking := nodes & ~sum(values.values()):
                parts.append(NodeType(lacking, attributes))
            for text, having in values.items():
                if nodes & having:
                    parts.append(NodeType(nodes & having, attributes | {key: text}))
            if len(parts) > MAX_TYPES:
                problem = f"the nodes are of more than the limit of {MAX_TYPES} kinds"
                raise ValueError(f"{problem}; compare fewer attributes, with --by")
        types = parts
    return sorted(types, key=lambda one: (-one.nodes.bit_count(), one.nodes))


def expressions(machine: Machine, types: Sequence[NodeType]) -> list[str | None]:
    """For each type, a short expression that matches exactly its nodes, if there is one."""
    keys = dict.fromkeys(key for one in types for key in one.attributes)
    values = {key: _values(machine, key) for key in keys}
    return [_selecting(machine, one, values) for one in types]


def _selecting(machine: Machine, one: NodeType, values: dict[str, dict[str, int]]) -> str | None:
    terms = {}
    for key, masks in values.items():
        if (text := one.attributes.get(key)) is not None:
            terms[f"{key}={_literal(key, text)}"] = masks[text]
        else:
            listed = ", ".join(_literal(key, text) for text in masks)
            term = f"{key}!={listed}" if len(masks) == 1 else f"{key} not in ({listed})"
            terms[term] = ~sum(masks.values())
    for term in sorted(terms, key=len, reverse=True):
        nodes = machine.everything
        for other, mask in terms.items():
            nodes &= -1 if other == term else mask
        if nodes == one.nodes and len(terms) > 1:
            del terms[term]
    with suppress(ValueError):
        where = " and ".join(terms)
        check_where(machine, where)
        if machine.meeting(where) == one.nodes:
            return where
    with suppress(ValueError):
        return parse_where(f"{NAME} in {fold(machine.names(one.nodes))}").text
    return None


def _values(machine: Machine, key: str) -> dict[str, int]:
    """As `by_value`, but 64G and 64 GiB are one value."""
    spellings: dict[Hashable, str] = {}
    values: dict[str, int] = {}
    for text, nodes in machine.by_value(key).items():
        first = spellings.setdefault(amount_of(key, text) or text, text)
        values[first] = values.get(first, 0) | nodes
    return values


def _literal(key: str, text: str) -> str:
    if amount_of(key, text) or _WORD.fullmatch(text):
        return text
    return f"'{text}'" if '"' in text else f'"{text}"'
