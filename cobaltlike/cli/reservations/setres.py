"""Reserve nodes, or with -m change a reservation. Its jobs go to the queue R.NAME.

Where the site allows it, users reserve for themselves: 'cobaltlike free' shows when nodes are free.

A start may also be Cobalt's 2027_03_01-14:30. A clash names what is in the way, and unless the
reservation recurs, the earliest start that fits. With -m, --where chooses the nodes anew. Each
reservation, and each window of a recurring one, gets a new id.

examples:
  setres -n mine -s 14:00 -d 2h -N 4 --where 'memory>=64G' --image debian
  setres -n demo -s '2027-03-01 14:00' -d 2h -u ann:bob 'node[01-04]'
  setres -n class -s 09:00 -d 3h -c 7d --nodecount 8 --attrs rack=r1 --kernel teaching
  setres -n big -s +2h -d 1d --where 'memory>=1T'
  setres -n firmware -s +1d -d 4h --maintenance --all
  setres -m -n demo -d 3h
  setres --res_id 500
"""

import argparse
import time
from typing import Any

from cobaltlike.cli.common.arguments import Parser, checked, count, minutes
from cobaltlike.cli.common.calls import add_debug, connect
from cobaltlike.cli.common.output import print_json
from cobaltlike.cli.jobs._options import attribute_pairs
from cobaltlike.cli.nodes._listing import add_where, known_nodes
from cobaltlike.cli.reservations._listing import find, show
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.hostlists import expand
from cobaltlike.parsing.local_time import own_zone_name, parse_moment, zone_named

_FIELDS = ("duration", "cycle", "users", "project", "nodecount", "kernel", "block_passthrough")
_NODES = {"partitions", "nodecount", "where"}
_IDS = ("res_id", "cycle_id")


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    options = parser.parse_intermixed_args(arguments)
    scheduler = connect("scheduler", options.debug)
    name = options.name
    if options.res_id or options.cycle_id or options.force_id:
        _set_ids(parser, scheduler, options)
        return 0
    if name is None:
        parser.error("name the reservation with -n")
    present = find(scheduler, [name])[0] if options.modify or options.defer else {}
    try:
        spec = _spec(options, present)
    except ValueError as error:
        parser.error(str(error))
    if options.defer:
        if {"start", "cycle"} & spec.keys():
            parser.error("-D goes with neither -s nor -c")
        # With its start in the spec, a repeated call does not skip a second window.
        specs = [{"name": name, "start": present["start"]}]
        scheduler.call("set_reservations", specs, spec | {"defer": True})
    elif options.modify:
        if not spec:
            parser.error("say what to change")
        # Without `defer`, a start that is one cycle later would be taken for Cobalt's userres.
        scheduler.call("set_reservations", [{"name": name}], spec | {"defer": False})
    elif {"start", "duration"} <= spec.keys() and _NODES & spec.keys():
        scheduler.call("add_reservations", [{"name": name, **spec}])
    else:
        parser.error("a new reservation needs -s, -d, and nodes: by name, -N, --where or --all")
    show(find(scheduler, [name]), options.json)
    for warning in scheduler.call("check_reservations").splitlines():
        if f"'{name}'" in warning:
            parser.warn(warning.replace("Warning", "warning", 1))
    return 0


def _parser(program: str) -> Parser:
    parser = Parser(program, __doc__)
    add = parser.add_argument
    length = checked(minutes)
    nodes = checked(_node_names)
    add("nodes", metavar="NODES", nargs="*", type=nodes, help="names or ranges")
    add("-n", "--name", metavar="RESERVATION", help="its name")
    add("-s", "--starttime", metavar="TIME", help="now, +2h, 14:30 or '2027-03-01 14:30'")
    add("-d", "--duration", metavar="TIME", type=length, help="minutes, HH:MM:SS or 1h30m")
    add("-c", "--cycletime", dest="cycle", metavar="TIME", type=length, help="recur so often: 7d")
    add("--timezone", metavar="ZONE", help="of the start and the recurrence (default: yours)")
    add(
        "-p",
        "--partitions",
        metavar="NODES:...",
        type=nodes,
        action="append",
        default=[],
        help="nodes",
    )
    add("--all", action="store_true", help="every node")
    add("-N", "--nodecount", metavar="N", type=checked(count), help="any N; sick ones are replaced")
    add("--attrs", metavar="K=V:...", type=checked(attribute_pairs), help="which those must have")
    add_where(parser, "with -N, what those must match; without, all nodes that do")
    add(
        "-u",
        "--user",
        dest="users",
        metavar="USER:...",
        help="who may use it (default: you, or with -A the project; for admins, anyone)",
    )
    add(
        "-k",
        "--kernel",
        "--image",
        metavar="IMAGE",
        help="have the nodes up with this image at the start",
    )
    add("-q", "--queue", help="the queue whose nodes it takes; for admins, whose jobs run in it")
    add("-A", "--project", help="the project that it is for")
    add("--maintenance", action="store_true", help="no job runs, and no node is switched")
    add("--override", action="store_true", help="with that: also overlap admins' reservations")
    add("-m", "--modify_res", dest="modify", action="store_true", help="change the reservation")
    add("-D", "--defer", action="store_true", help="skip its present or next window")
    passthrough: dict[str, Any] = {"dest": "block_passthrough", "action": "store_const"}
    add("--block_passthrough", const=True, help="only recorded, as on any cluster", **passthrough)
    add("--allow_passthrough", const=False, help="the default", **passthrough)
    add("--res_id", metavar="N", type=checked(count), help="raise the next reservation id")
    add("--cycle_id", metavar="N", type=checked(count), help="raise the next cycle id")
    add("--force_id", action="store_true", help="with those: also to one that has been used")
    parser.add_json()
    add_debug(parser, short=False)
    return parser


def _set_ids(parser: Parser, scheduler: Connection, options: argparse.Namespace) -> None:
    given = {key for key, value in vars(options).items() if value not in (None, False, [])}
    if given - {*_IDS, "force_id", "json", "debug"}:
        parser.error("--res_id, --cycle_id and --force_id go with no reservation")
    if not (ids := {kind: getattr(options, kind) for kind in _IDS if kind in given}):
        parser.error("--force_id goes with --res_id or --cycle_id")
    for kind, number in ids.items():
        scheduler.call(f"{'force' if options.force_id else 'set'}_{kind}", number)
        if not options.json:
            print(f"the next {kind} is {number}")
    if options.json:
        print_json(ids)


def _node_names(text: str) -> list[str]:
    return [name for part in text.split(":") for name in expand(part)]


def _spec(options: argparse.Namespace, present: dict[str, Any]) -> dict[str, Any]:
    spec = {key: getattr(options, key) for key in (*_FIELDS, "queue", "where")}
    spec |= {
        "maintenance": options.maintenance or None,
        "override": options.override or None,
        "attrs": options.attrs and dict(options.attrs),
    }
    zone = options.timezone or present.get("timezone") or own_zone_name()
    if options.starttime:
        spec["start"] = parse_moment(options.starttime, time.time(), zone_named(zone))
    if options.timezone or not present:
        spec["timezone"] = zone
    system = connect("system", options.debug)
    if options.all:
        spec["partitions"] = [name for name, *_ in system.call("get_node_status")]
    elif ranges := [*options.nodes, *options.partitions]:
        spec["partitions"] = known_nodes(system, ranges)
    return {key: value for key, value in spec.items() if value is not None}
