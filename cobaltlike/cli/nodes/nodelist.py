"""List the nodes. Backfill is how long an idle one is free, until a job or a reservation needs it.

examples:
  nodelist
  nodelist -b node07
  nodelist 'node[01-04]' --json
  nodelist --where 'memory>=64G and cpu contains xeon'
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.calls import add_debug, connect
from cobaltlike.cli.nodes._listing import add_nodes, add_where, chosen_nodes, list_nodes


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    add_nodes(parser)
    add_where(parser, "only those that match")
    add = parser.add_argument
    add("-b", "--list_details", dest="details", action="store_true", help="with their attributes")
    add("--noheader", action="store_true", help="leave out the headings")
    parser.add_json()
    add_debug(parser)
    options = parser.parse_intermixed_args(arguments)
    system = connect("system", options.debug)
    list_nodes(system, chosen_nodes(parser, system, options), options)
    return 0
