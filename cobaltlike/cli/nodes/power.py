"""Switch nodes, and wait until their controllers confirm it. For admins.

A node that is in service may be taken by a job at any time. To work on one, take it down first.

examples:
  cobaltlike power status
  nodeadm --down node07 && cobaltlike power cycle node07
  cobaltlike power off 'node[01-04]'
"""

import time
from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import print_json
from cobaltlike.cli.nodes._listing import add_nodes, known_nodes
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.hostlists import fold

_POLL_S = 0.2


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("action", choices=["on", "off", "cycle", "status"], help="status only asks")
    add_nodes(parser)
    parser.add_argument("--force", action="store_true", help="also under a running job")
    parser.add_json()
    options = parser.parse_intermixed_args(arguments)
    if not (any(options.nodes) or options.action == "status"):
        parser.error("name the nodes")
    system = Connection("system")
    names = known_nodes(system, options.nodes)
    if options.action == "status":
        results = system.call("get_power", names or None)
    else:
        system.call("set_power", names, options.action, options.force)
        results = _await_results(system, names)
    if options.json:
        print_json(results)
    else:
        _print(results, parser)
    return int(any(result["error"] for result in results))


def _await_results(system: Connection, names: list[str]) -> list[dict[str, Any]]:
    specs = [{"name": name, "switching": "*"} for name in names]
    while True:
        commands = {node["name"]: node["switching"] for node in system.call("get_resources", specs)}
        if not any(command["pending"] for command in commands.values()):
            return [_result(name, command) for name, command in commands.items()]
        time.sleep(_POLL_S)


def _result(name: str, command: dict[str, Any]) -> dict[str, Any]:
    power = "off" if command["action"] == "off" else "on"
    return {
        "name": name,
        "power": "unknown" if command["error"] else power,
        "error": command["error"],
    }


def _print(results: list[dict[str, Any]], parser: Parser) -> None:
    for state in ("on", "off", "unknown"):
        if names := [result["name"] for result in results if result["power"] == state]:
            print(f"{state}: {fold(names)}")
    for result in results:
        if result["error"]:
            parser.warn(f"{result['name']}: {result['error']}")
