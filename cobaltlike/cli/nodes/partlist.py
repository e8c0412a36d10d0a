"""List the nodes that are in service, as Cobalt lists the partitions of a Blue Gene.

Workflow tools look for this command. 'nodelist' says more.

examples:
  partlist
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.calls import add_debug, connect
from cobaltlike.cli.common.output import print_json, print_table
from cobaltlike.cli.nodes._listing import add_queues_and_backfill, resources

_COLUMNS = {"Name": "name", "Queue": "queue", "State": "status", "Backfill": "backfill"}
_KEYS = ("name", "queue", "status", "functional", "scheduled")


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_json()
    add_debug(parser)
    options = parser.parse_args(arguments)
    system = connect("system", options.debug)
    nodes = [one for one in resources(system, [], _KEYS) if one["functional"] and one["scheduled"]]
    add_queues_and_backfill(system, nodes, options.debug)
    if options.json:
        print_json(nodes)
    else:
        print_table(list(_COLUMNS), ([node[key] for key in _COLUMNS.values()] for node in nodes))
    return 0
