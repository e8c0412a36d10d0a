"""End reservations, with all their later windows. Their running jobs go on.

Users may end those that they have made, and leads those that users charge to their project, once
no job runs in them.

examples:
  releaseres demo class
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.calls import add_debug, connect
from cobaltlike.cli.common.output import print_json
from cobaltlike.cli.reservations._listing import find


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("names", metavar="RESERVATION", nargs="+", help="as showres names it")
    parser.add_json()
    add_debug(parser)
    options = parser.parse_intermixed_args(arguments)
    scheduler = connect("scheduler", options.debug)
    reservations = find(scheduler, options.names)
    scheduler.call("release_reservations", [{"name": one["name"]} for one in reservations])
    if options.json:
        print_json(reservations)
    else:
        print("\n".join(f"{one['name']}: released" for one in reservations))
    return 0
