"""List the nodes, with their attributes as radm --setattr takes them.

examples:
  rstat
  rstat 'node[01-04]' --json
"""

from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import print_json, print_table
from cobaltlike.cli.nodes._listing import add_nodes, attribute_words, known_nodes, resources
from cobaltlike.client._connection import Connection


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    add_nodes(parser)
    parser.add_json()
    options = parser.parse_intermixed_args(arguments)
    system = Connection("system")
    nodes = resources(system, known_nodes(system, options.nodes))
    if options.json:
        print_json(nodes)
    else:
        rows = (
            [node["name"], node["queue"], _state(node), attribute_words(node)] for node in nodes
        )
        print_table(["Name", "Queue", "State", "Attributes"], rows)
    return 0


def _state(node: dict[str, Any]) -> str:
    if not node["functional"]:
        return "non-functional"
    return str(node["state"]) if node["scheduled"] else "non-schedulable"
