"""Give back a reservation of yours. Of a recurring one, only the present or next window.

examples:
  userres demo
"""

from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.calls import add_debug, connect
from cobaltlike.cli.common.output import moment, print_json
from cobaltlike.cli.reservations._listing import find
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault, Unavailable


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("names", metavar="RESERVATION", nargs="+", help="as showres names it")
    parser.add_json()
    add_debug(parser)
    options = parser.parse_intermixed_args(arguments)
    scheduler = connect("scheduler", options.debug)
    reservations = find(scheduler, options.names)
    results = []
    for one in reservations:
        try:
            start = _give_back(scheduler, one)
        except Unavailable:
            raise
        except Fault as fault:
            parser.warn(str(fault))
            continue
        results.append({"name": one["name"], "next_start": start})
        if not options.json:
            print(f"{one['name']}: {f'next at {moment(start)}' if start else 'released'}")
    if options.json:
        print_json(results)
    return int(len(results) < len(reservations))


def _give_back(scheduler: Connection, one: dict[str, Any]) -> float | None:
    """Returns its next start, if it has one."""
    # With its start in the spec, a repeated call does not give up a second window.
    specs = [{"name": one["name"], "start": one["start"]}]
    if not one["cycle"]:
        scheduler.call("del_reservations", specs)
        return None
    scheduler.call("set_reservations", specs, {"defer": True})
    return float(find(scheduler, [one["name"]])[0]["start"])
