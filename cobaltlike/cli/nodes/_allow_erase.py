"""Show the disks of nodes added before the site had the agent, and agree that they are erased.

Until then, a user can read what the one before has left on those nodes, and they take no managed
image. Each node is inspected first, which writes no disk. To keep a disk, name it in its pool's
`keep_disks`, and run this again.

examples:
  cobaltlike nodes allow-erase
  cobaltlike nodes allow-erase --yes 'node[01-08]'
"""

import sys
from collections.abc import Iterator
from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.calls import connect
from cobaltlike.cli.common.output import print_table
from cobaltlike.cli.nodes._inspect import inspect
from cobaltlike.cli.nodes._listing import add_nodes, known_nodes, resources
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.sizes import as_size


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    add_nodes(parser)
    parser.add_argument("--yes", action="store_true", help="agree without being asked")
    options = parser.parse_intermixed_args(arguments)
    system = connect("system", False)
    asked = system.call("get_hardware", known_nodes(system, options.nodes) or None)
    if not (names := [node["name"] for node in asked if not node["may_erase"]]):
        print("no node lacks this consent")
        return 0
    nodes = resources(system, names, ["name", "phase", "jobid", "status"])
    ready = [node["name"] for node in nodes if _may_be_inspected(node, bool(options.nodes))]
    found = inspect(system, ready) if ready else []
    shown = [node["name"] for node in found]
    if found:
        print_table(["Node", "Disk", "Size", "Model", "Serial", "Will be"], _rows(found))
        if not (options.yes or _agrees(shown)):
            print("nothing is changed; --yes agrees to this")
            return 1
        print(f"{fold(system.call('allow_erase', shown))}: erased between users from now on")
    if left := set(names) - set(shown):
        advice = "run this again when they are idle, and name those that are down"
        print(f"{fold(left)}: left as they are; {advice}", file=sys.stderr)
    return int(bool(left))


def _may_be_inspected(node: dict[str, Any], is_named: bool) -> bool:
    """Somebody may be working on a node that is down, so that one is booted only if it is named."""
    idle_phases = ("off", "on", "warm", "standby", "quarantined")
    is_idle = node["jobid"] is None and node["phase"] in idle_phases
    return is_idle and (is_named or node["status"] not in ("down", "blocked"))


def _rows(nodes: list[dict[str, Any]]) -> Iterator[list[object]]:
    for node in nodes:
        for disk in node["hardware"]["disks"]:
            fate = "kept" if disk["name"] in node["kept"] else "erased"
            facts = disk["name"], as_size(disk["size"]), disk["model"], disk["serial"]
            yield [node["name"], *facts, fate]


def _agrees(names: list[str]) -> bool:
    if not sys.stdin.isatty():
        return False
    print(f"Erase these disks of {fold(names)} between users? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
