"""List what is leased from outside allocators, or work a job's SpiNNaker boards.

For boards, 'on' also resets them, and those that are off stay leased.

examples:
  cobaltlike leases
  cobaltlike leases --all --json
  cobaltlike leases power 1000 off
  cobaltlike leases where 1000 3 7
"""

import argparse
from typing import Any

from cobaltlike.cli.common.arguments import Parser, checked, job_id
from cobaltlike.cli.common.output import hosts, moment, print_fields, print_json, print_table
from cobaltlike.client._connection import Connection

_COLUMNS = {
    "Lease": "id",
    "Provider": "provider",
    "Job": "jobid",
    "User": "user",
    "Queue": "queue",
    "Nodes": "nodes",
    "State": "state",
    "Since": "since",
    "Hosts": "hosts",
    "Reason": "reason",
}


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("-a", "--all", action="store_true", help="the latest that are over, too")
    parser.add_argument("-u", "--user", default="*", help="only this user's")
    parser.add_json()
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    power = parser.add_action(actions, "power", "ask whether a job's boards are on, or switch them")
    where = parser.add_action(actions, "where", "say which board has a chip of a job's machine")
    for each in (power, where):
        each.add_argument("job", metavar="JOBID", type=checked(job_id), help="a job with boards")
        each.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print JSON"
        )
    power.add_argument("state", nargs="?", choices=["on", "off"], help="left out, it only asks")
    where.add_argument("chip", metavar="N", nargs=2, help="the chip's x and y")
    options = parser.parse_args(arguments)
    if options.action:
        _control(options, Connection("system"))
    else:
        _list(options, Connection("system"), parser)
    return 0


def _list(options: argparse.Namespace, system: Connection, parser: Parser) -> None:
    wanted = dict.fromkeys([*_COLUMNS.values(), "handle", "attempt", "events"], "*")
    spec = wanted | {"user": options.user, "is_over": "*" if options.all else False}
    leases = system.call("get_leases", [spec])
    if options.json:
        print_json(leases)
    elif leases:
        print_table(list(_COLUMNS), map(_row, leases))
    else:
        whose = "" if options.user == "*" else f" of {options.user}"
        state = "on record" if options.all else "held; --all lists those that are over"
        parser.warn(f"no lease{whose} is {state}")


def _row(lease: dict[str, Any]) -> list[object]:
    shown = lease | {"since": moment(lease["since"]), "hosts": hosts(lease["hosts"])}
    return [shown[key] for key in _COLUMNS.values()]


def _control(options: argparse.Namespace, system: Connection) -> None:
    words = options.chip if options.action == "where" else list(filter(None, [options.state]))
    answer = system.call("control_lease", options.job, options.action, words)
    if options.json:
        print_json(answer)
    elif answer:
        print_fields(list(answer.items()))
