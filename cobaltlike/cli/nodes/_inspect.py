"""Boot idle nodes into the agent, and record their hardware as attributes. No disk is written.

A node that later shows less than it did here is quarantined. Inspect it again to accept the change.
A node without the attribute `ports` gets the listed switch ports that its interfaces hear by LLDP.

examples:
  cobaltlike nodes inspect 'node[01-08]'
  cobaltlike nodes inspect --json node07
"""

import sys
import time
from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.calls import connect
from cobaltlike.cli.common.output import cell, print_json, print_table
from cobaltlike.cli.nodes._listing import add_nodes, known_nodes
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.sizes import as_size

COLUMNS = ("Processor", "Cores", "Memory", "Disks", "Interfaces", "GPUs", "Firmware", "Serial")

_POLL_S = 0.5


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    add_nodes(parser, nargs="+")
    parser.add_json()
    options = parser.parse_intermixed_args(arguments)
    system = connect("system", False)
    names = known_nodes(system, options.nodes)
    found = inspect(system, names)
    if options.json:
        print_json(found)
    elif found:
        rows = ([node["name"], *summary(node["hardware"])] for node in found)
        print_table(["Node", *COLUMNS], rows)
    return int(len(found) < len(names))


def inspect(system: Connection, names: list[str]) -> list[dict[str, Any]]:
    """Wait until they have been inspected. Those that fail are reported, and left out."""
    system.call("inspect_nodes", names)
    print(f"booting {fold(names)} into the agent ...", file=sys.stderr)
    while True:
        nodes = system.call("get_hardware", names)
        if not any(node["inspecting"] for node in nodes):
            break
        time.sleep(_POLL_S)
    found = []
    for node in nodes:
        if node["problem"] or not node["hardware"]:
            print(f"{node['name']} {cell(node['problem'] or 'was not inspected')}", file=sys.stderr)
        else:
            found.append(node)
    return found


def summary(hardware: dict[str, Any]) -> list[object]:
    """A value for each of COLUMNS."""
    return [
        hardware["cpu"],
        hardware["cores"],
        as_size(hardware["memory"]),
        "+".join(as_size(disk["size"]) for disk in hardware["disks"]),
        len(hardware["interfaces"]),
        len(hardware["gpus"]),
        hardware["firmware"],
        hardware["serial"],
    ]
