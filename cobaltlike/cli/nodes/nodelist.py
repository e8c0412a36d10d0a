"""List the nodes. Backfill is how long an idle one is free, until a job or a reservation needs it.

examples:
  nodelist
  nodelist -b node07
  nodelist 'node[01-04]' --json
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.calls import add_debug, connect
from cobaltlike.cli.nodes._listing import add_nodes, known_nodes, list_nodes


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    add_nodes(parser)
    add = parser.add_argument
    add("-b", "--list_details", dest="details", action="store_true", help="with their attributes")
    add("--noheader", action="store_true", help="leave out the headings")
    parser.add_json()
    add_debug(parser)
    options = parser.parse_intermixed_args(arguments)
    system = connect("system", options.debug)
    list_nodes(system, known_nodes(system, options.nodes), options)
    return 0
