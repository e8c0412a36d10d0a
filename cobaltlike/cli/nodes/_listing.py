"""Naming and listing nodes."""

import argparse
import shlex
import time
from collections.abc import Iterable
from typing import Any

from cobaltlike.cli.common.arguments import Parser, checked
from cobaltlike.cli.common.calls import connect
from cobaltlike.cli.common.output import print_fields, print_json, print_table
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.parsing.durations import as_clock
from cobaltlike.parsing.hostlists import expand, fold

#: Cobalt's four come first, so that a script finds them where they were.
_COLUMNS = {
    "Host": "name",
    "Queue": "queue",
    "State": "status",
    "Backfill": "backfill",
    "Phase": "phase",
    "Job": "jobid",
    "User": "user",
    "Image": "image",
    "Reason": "reason",
}
_LISTED = [key for key in _COLUMNS.values() if key != "backfill"]
_RESOURCE = ("name", "queue", "state", "functional", "scheduled", "attributes")


def add_nodes(parser: Parser, nargs: str = "*") -> None:
    help = "names, or ranges such as 'node[01-04]'"
    parser.add_argument("nodes", metavar="NODES", nargs=nargs, type=checked(_some), help=help)


def each_once(ranges: list[list[str]]) -> list[str]:
    return list(dict.fromkeys(name for each in ranges for name in each))


def known_nodes(system: Connection, ranges: list[list[str]]) -> list[str]:
    """The names, if every one is a node's."""
    names = each_once(ranges)
    if unknown := set(names) - set(system.call("verify_locations", names)):
        raise Fault(f"there is no node {fold(unknown)}")
    return names


def resources(
    system: Connection, names: list[str], keys: Iterable[str] = _RESOURCE
) -> list[dict[str, Any]]:
    """These nodes, or all of them."""
    wanted = dict.fromkeys(keys, "*")
    return list(system.call("get_resources", [wanted | {"name": name} for name in names or ["*"]]))


def attribute_words(node: dict[str, Any]) -> str:
    return shlex.join(f"{key}:{value}" for key, value in sorted(node["attributes"].items()))


def list_nodes(system: Connection, names: list[str], options: argparse.Namespace) -> None:
    """As the options `json`, `details` and `noheader` say."""
    more = ["since", "attributes"] if options.json or options.details else []
    nodes = resources(system, names, [*_LISTED, *more])
    windows = system.call("get_backfill_windows")
    ends = {name: int(end) for end, members in windows.items() for name in members}
    if options.json:
        print_json([n | {"state": n["status"], "free_until": ends.get(n["name"])} for n in nodes])
        return
    reserved = _reservation_queues(options.debug)
    now = time.time()
    for node in nodes:
        queues = [*node["queue"].split(":"), reserved.get(node["name"])]
        node["queue"] = ":".join(dict.fromkeys(filter(None, queues)))
        node["backfill"] = as_clock(ends[node["name"]] - now) if node["name"] in ends else None
    if options.details:
        for node in nodes:
            pairs = [(label, node[key]) for label, key in _COLUMNS.items()]
            print_fields([*pairs, ("Attributes", attribute_words(node))])
            print()
    else:
        rows = ([node[key] for key in _COLUMNS.values()] for node in nodes)
        print_table(list(_COLUMNS), rows, with_header=not options.noheader)


def _some(text: str) -> list[str]:
    """A range that comes to nothing must not be taken for 'all nodes'."""
    if not (names := expand(text)):
        raise ValueError(f"{text[:80]!r} names no node")
    return names


def _reservation_queues(debug: bool) -> dict[str, str]:
    """By node. The nodes are worth listing even while the scheduler is down."""
    scheduler = connect("scheduler", debug, patience_s=0, timeout_s=5)
    spec = {"queue": "*", "partitions": "*", "active": True}
    try:
        active = scheduler.call("get_reservations", [spec])
    except Unavailable:
        return {}
    return {name: one["queue"] for one in active for name in one["partitions"].split(":")}
