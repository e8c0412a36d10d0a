"""Take nodes out of service, put them back, or choose their queues. Running jobs go on.

examples:
  nodeadm --down --reason 'bad fan' node07
  nodeadm --down --wait --where rack=r1
  nodeadm --up 'node[05-08]'
  nodeadm --queue default:short node07 node08
  nodeadm --rebuild 'node[01-08]'
  nodeadm --queue default:big --where 'memory>=1T'
"""

import time

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.calls import add_debug, connect
from cobaltlike.cli.nodes._listing import add_nodes, add_where, chosen_nodes, list_nodes, resources
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.hostlists import fold

_POLL_S = 0.5
#: The phases of a node that no job has, and on which the system daemon is still at work.
_PASSING = {
    *("checking", "cycling", "powering", "building", "booting", "preparing"),
    *("cleaning", "releasing"),
}


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    add_nodes(parser)
    add_where(parser, "those of NODES, or of all, that match")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--down", action="store_true", help="give them no more jobs")
    action.add_argument(
        "--up", action="store_true", help="put them in service: their disks are erased"
    )
    help = "write their disks anew for their next job"
    action.add_argument("--rebuild", action="store_true", help=help)
    action.add_argument("--queue", metavar="QUEUE:...", help="make them serve exactly these")
    action.add_argument(
        "-l", "--list_nstates", "--list", dest="list", action="store_true", help="list them, or all"
    )
    action.add_argument(
        "-b", "--list_details", dest="details", action="store_true", help="with their attributes"
    )
    parser.add_argument("--reason", help="with --down or --up: shown by 'cobaltlike nodes show'")
    help = "with --down: return only when their jobs have left them"
    parser.add_argument("--wait", action="store_true", help=help)
    parser.add_json()
    add_debug(parser)
    parser.set_defaults(noheader=False)
    options = parser.parse_intermixed_args(arguments)
    is_listing = options.list or options.details
    if options.reason is not None and not (options.down or options.up):
        parser.error("--reason goes with --down or --up")
    if options.wait and not options.down:
        parser.error("--wait goes with --down")
    if not (options.nodes or options.where or is_listing):
        parser.error("name the nodes, or choose them with --where")
    system = connect("system", options.debug)
    names = chosen_nodes(parser, system, options, is_needed=not is_listing)
    if options.down:
        taken = system.call("nodes_down", names, None, options.reason)
        _name_jobs(parser, system, taken)
        while options.wait and _is_any_busy(system, taken):
            time.sleep(_POLL_S)
        news = f"{fold(taken)}: down"
    elif options.up:
        news = f"{fold(system.call('nodes_up', names, None, options.reason))}: in service"
    elif options.rebuild:
        news = f"{fold(system.call('nodes_rebuild', names))}: to be rebuilt for the next job"
    elif options.queue is not None:
        changed = system.call("set_queue_assignments", options.queue, names)
        news = f"{fold(changed)}: serving {options.queue or 'no queue'}"
    if is_listing or options.json:
        list_nodes(system, names, options)
    else:
        print(news)
    return 0


def _name_jobs(parser: Parser, system: Connection, names: list[str]) -> None:
    """So that nobody takes 'down' to mean that a node can be unplugged."""
    held: dict[int | str, list[str]] = {}
    for node in resources(system, names, ["jobid"]):
        if node["jobid"]:
            held.setdefault(node["jobid"], []).append(node["name"])
    for jobid, nodes in held.items():
        parser.warn(f"job {jobid} keeps {fold(nodes)} until it ends")


def _is_any_busy(system: Connection, names: list[str]) -> bool:
    nodes = resources(system, names, ["jobid", "phase"])
    return any(node["jobid"] or node["phase"] in _PASSING for node in nodes)
