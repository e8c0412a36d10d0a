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


def add_where(parser: Parser, help: str) -> None:
    help += ", as in 'memory>=64G and name != node07'"
    parser.add_argument(
        "--where", metavar="EXPRESSION", type=checked(_expression), action=_Joined, help=help
    )


def nodes_where(
    parser: Parser, system: Connection, where: str, among: list[str], is_needed: bool = False
) -> list[str]:
    """Those of these nodes, or of all, that match. With `is_needed`, it raises if none does."""
    found = system.call("find_nodes", where, among or None)
    if is_needed and not found["nodes"]:
        raise Fault(found["note"])
    if found["note"]:
        parser.warn(found["note"])
    return list(found["nodes"])


def chosen_nodes(
    parser: Parser, system: Connection, options: argparse.Namespace, is_needed: bool = False
) -> list[str] | None:
    """As the options `nodes` and `where` say. None stands for all."""
    names = known_nodes(system, options.nodes)
    if options.where:
        return nodes_where(parser, system, options.where, names, is_needed)
    return names or None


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


def list_nodes(system: Connection, names: list[str] | None, options: argparse.Namespace) -> None:
    """These nodes, or with None all, as the options `json`, `details` and `noheader` say."""
    more = ["activity", "since", "attributes"] if options.json or options.details else []
    nodes = [] if names == [] else resources(system, names or [], [*_LISTED, *more])
    if options.json:
        ends = _free_until(system)
        print_json([n | {"state": n["status"], "free_until": ends.get(n["name"])} for n in nodes])
        return
    add_queues_and_backfill(system, nodes, options.debug)
    if options.details:
        for node in nodes:
            pairs = [(label, node[key]) for label, key in _COLUMNS.items()]
            print_fields([*pairs, ("Attributes", attribute_words(node))])
            print()
    else:
        rows = ([node[key] for key in _COLUMNS.values()] for node in nodes)
        print_table(list(_COLUMNS), rows, with_header=not options.noheader)


def add_queues_and_backfill(system: Connection, nodes: list[dict[str, Any]], debug: bool) -> None:
    """Give each node its reservation's queue, and the time for which it is free."""
    ends = _free_until(system)
    reserved = _reservation_queues(debug)
    now = time.time()
    for node in nodes:
        queues = [*node["queue"].split(":"), reserved.get(node["name"])]
        node["queue"] = ":".join(dict.fromkeys(filter(None, queues)))
        node["backfill"] = as_clock(ends[node["name"]] - now) if node["name"] in ends else None


def _free_until(system: Connection) -> dict[str, int]:
    windows = system.call("get_backfill_windows")
    return {name: int(end) for end, members in windows.items() for name in members}


class _Joined(argparse.Action):
    """If --where is given twice, both must hold."""

    def __call__(self, parser: Any, options: Any, where: Any, flag: Any = None) -> None:
        options.where = f"({options.where}) and ({where})" if options.where else where


def _expression(text: str) -> str:
    """An empty variable in a script must not be taken for 'all nodes'."""
    from cobaltlike.parsing.where import parse_where  # Only --where pays for this import.

    if not (where := parse_where(text).text):
        raise ValueError("the expression is empty")
    return where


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
