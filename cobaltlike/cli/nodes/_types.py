"""List the kinds of hardware: how many nodes of each are free, and when more will be.

Next free goes by the walltimes of running jobs and by reservations. Waiting jobs may take those
nodes first; qsub --test-only says when yours would start. Where is for qsub --where.

examples:
  cobaltlike nodes types
  cobaltlike nodes types --where 'memory>=64G' --json
  cobaltlike nodes types --by cpu,rack
"""

import shlex
import time
from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.calls import connect
from cobaltlike.cli.common.output import print_json, print_table
from cobaltlike.cli.nodes._listing import add_where, nodes_where
from cobaltlike.parsing.local_time import as_moment


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    add_where(parser, "only the kinds that have such a node")
    help = "the attributes to compare (default: those of the hardware)"
    parser.add_argument("--by", metavar="KEY,...", help=help)
    parser.add_json()
    options = parser.parse_args(arguments)
    system = connect("system", False)
    keys = options.by.replace(",", " ").split() if options.by else None
    types = system.call("get_node_types", keys)
    if options.where:
        chosen = set(nodes_where(parser, system, options.where, []))
        types = [one for one in types if not chosen.isdisjoint(one["nodes"])]
    if options.json:
        print_json(types)
        return 0
    keys = list(dict.fromkeys(key for one in types for key in one["attributes"]))
    headers = ["Nodes", "Free", "Down", "Next free", *keys, "Where"]
    print_table(headers, (_row(one, keys) for one in types))
    return 0


def _row(one: dict[str, Any], keys: list[str]) -> list[object]:
    count = len(one["nodes"])
    values = map(one["attributes"].get, keys)
    where = shlex.quote(one["where"]) if one["where"] else None
    return [count, one["free"], count - one["in_service"], _next(one["releases"]), *values, where]


def _next(releases: list[dict[str, Any]]) -> str | None:
    if not releases:
        return None
    now = time.time()
    moments = ["any moment" if r["time"] <= now else as_moment(r["time"], now) for r in releases]
    count = sum(r["nodes"] for r, at in zip(releases, moments, strict=True) if at == moments[0])
    return f"{count} at {moments[0]}"
