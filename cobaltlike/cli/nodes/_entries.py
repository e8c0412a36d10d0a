"""What importing and exporting nodes share."""

import json
from collections.abc import Iterable, Sequence

from cobaltlike.client._connection import Connection
from cobaltlike.inventory.changes import from_resource
from cobaltlike.inventory.listing import Entry


def fetch_entries(system: Connection, names: Sequence[str] = ()) -> list[Entry]:
    """These nodes, or all of them."""
    specs = [{"name": name, "attributes": "*"} for name in names or ["*"]]
    return [from_resource(resource) for resource in system.call("get_resources", specs)]


def print_entries_as_json(entries: Iterable[Entry]) -> None:
    keys = ("name", "mac", "address", "attributes")
    nodes = [{key: getattr(entry, key) for key in keys} for entry in entries]
    # The import reads JSON as YAML, which has no escapes in two halves.
    print(json.dumps(nodes, indent=2, ensure_ascii=False))
