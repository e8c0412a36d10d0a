"""Switch nodes, and wait for it.

The owner of a running job can switch its nodes. The command then waits until they are up, or
off, and a node that does not come up stays the job's.

An admin can switch any node, and waits only until its controller confirms it. A node that is in
service may be taken by a job at any time. To work on one, take it down first.

examples:
  cobaltlike power cycle node02
  cobaltlike power off --job 1000
  cobaltlike power status
  nodeadm --down node07 && cobaltlike power cycle node07
  cobaltlike power off 'node[01-04]'
"""

import time
from argparse import Namespace
from typing import Any

from cobaltlike.cli.access._node_shell import is_caller
from cobaltlike.cli.access._own_nodes import OwnNodes
from cobaltlike.cli.common.arguments import Parser, checked, job_id
from cobaltlike.cli.common.output import print_json
from cobaltlike.cli.nodes._listing import add_nodes, each_once, known_nodes, resources
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.parsing.hostlists import fold

_POLL_S = 0.2
_STATES = ("on", "off", "switching", "failed", "unknown")


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("action", choices=["on", "off", "cycle", "status"], help="status only asks")
    add_nodes(parser)
    manner = parser.add_mutually_exclusive_group()
    help = "your running job; without NODES, all of its nodes"
    manner.add_argument("--job", metavar="JOBID", type=checked(job_id), help=help)
    manner.add_argument("--force", action="store_true", help="for admins: also under a running job")
    parser.add_json()
    options = parser.parse_intermixed_args(arguments)
    if not (any(options.nodes) or options.action == "status" or options.job is not None):
        parser.error("name the nodes")
    system = Connection("system")
    names = each_once(options.nodes)
    if options.job is None:
        names = known_nodes(system, options.nodes)
        options.job = _job_to_act_for(system, names, options)
    if options.job is not None:
        action = None if options.action == "status" else options.action
        results = OwnNodes(parser, options.job, names).switch(action)
    elif options.action == "status":
        results = system.call("get_power", names or None)
    else:
        system.call("set_power", names, options.action, options.force)
        results = _await_results(system, names)
    return report(parser, results, options.json)


def report(parser: Parser, results: list[dict[str, Any]], as_json: bool) -> int:
    """Print each node's `power` and `error`, and return the exit status."""
    if as_json:
        print_json(results)
    else:
        _print(results, parser)
    return int(any(result["error"] for result in results))


def _job_to_act_for(system: Connection, names: list[str], options: Namespace) -> int | None:
    """None if the caller acts as an admin. An admin switches their own job as its owner."""
    if options.force:
        return None
    nodes = resources(system, names, ["jobid", "user"]) if names else []
    holders = {(node["jobid"], node["user"]) for node in nodes}
    jobid, user = holders.pop() if len(holders) == 1 else (None, None)
    if not isinstance(jobid, int):
        jobid = None
    if jobid is not None and options.action != "status" and is_caller(str(user)):
        return jobid
    if _is_admin(system):
        return None
    if jobid is None:
        advice = "name nodes of one running job of yours, or give --job"
        raise Fault(f"permission denied: you are not an admin; {advice}")
    return jobid


def _is_admin(system: Connection) -> bool:
    try:
        system.call("get_power", [])
    except Unavailable:
        raise
    except Fault:
        return False
    return True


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
    for state in _STATES:
        if names := [result["name"] for result in results if result["power"] == state]:
            print(f"{state}: {fold(names)}")
    for result in results:
        if result["error"]:
            parser.warn(f"{result['name']}: {result['error']}")
