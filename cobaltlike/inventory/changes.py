"""What an import asks of the system daemon, given the nodes that it already has."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from cobaltlike.inventory.listing import Entry
from cobaltlike.parsing.queries import Spec


@dataclass
class Changes:
    """What importing a file would change.

    `specs` is for put_resources. `outcome` has each node of the file as it will then be.
    """

    specs: list[Spec] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    outcome: list[Entry] = field(default_factory=list)


def from_resource(resource: Spec) -> Entry:
    """A node of get_resources, with its values in the text that jobs match."""
    values = {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in resource["attributes"].items()
        if key != "action"
    }
    return Entry(resource["name"], values)


def plan(entries: Iterable[Entry], known: Mapping[str, Entry], for_new: Spec) -> Changes:
    """Known nodes are sent only the attributes that differ, so what admins did to them stays."""
    changes = Changes()
    for entry in entries:
        old = known.get(entry.name)
        values = _differences(old, entry) if old else entry.values
        spec = {"name": entry.name, "attributes": values}
        if old is None:
            changes.specs.append(spec | for_new)
            changes.added.append(entry.name)
        elif values:
            changes.specs.append(spec)
            changes.updated.append(entry.name)
        else:
            changes.unchanged.append(entry.name)
        changes.outcome.append(Entry(entry.name, (old.values if old else {}) | values))
    return changes


def _differences(old: Entry, new: Entry) -> dict[str, str]:
    values = {key: value for key, value in new.values.items() if old.values.get(key) != value}
    # 'pm' says nothing against 'pm,pdu1:3', whose fallback an admin has added since.
    power = values.get("power")
    if power is not None and ":" not in power:
        outlets = re.split(r"\s*[,+]\s*", old.values.get("power", ""))
        if power in outlets:
            del values["power"]
    return values
