"""List the reservations, in your time zone. A recurring one shows its present or next window.

Remaining is the time to the end of an active one, and T-Minus the time to the start of another.
What an admin or the scheduler has lately done to yours is said on standard error.

examples:
  showres
  showres -x class
"""

import sys

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.calls import add_debug, connect
from cobaltlike.cli.common.output import moment
from cobaltlike.cli.reservations._listing import find, show


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("names", metavar="RESERVATION", nargs="*", help="default: all")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-l", dest="detail", action="store_const", const=1, help="with the end and the cycle")
    add("-x", dest="detail", action="store_const", const=2, help="with every column")
    parser.add_argument("--oldts", action="store_true", help="print times without their zone")
    parser.add_json()
    add_debug(parser)
    options = parser.parse_intermixed_args(arguments)
    scheduler = connect("scheduler", options.debug)
    reservations = find(scheduler, options.names)
    show(reservations, options.json, options.detail or 0, with_zone=not options.oldts)
    sys.stdout.flush()
    for notice in scheduler.call("get_reservation_notices"):
        if not options.names or notice["name"] in options.names:
            parser.warn(f"{moment(notice['time'])}: your {notice['text']}")
    return 0
