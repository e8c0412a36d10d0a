"""List the machines that have booted the agent, and are not nodes. Their disks are never touched.

This needs the setting system.agent.discover. To name one, import a line with its MAC address.

examples:
  cobaltlike nodes unknown
  cobaltlike nodes unknown --json
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.calls import connect
from cobaltlike.cli.common.output import print_json, print_table
from cobaltlike.cli.nodes._inspect import COLUMNS, summary


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_json()
    options = parser.parse_args(arguments)
    machines = connect("system", False).call("get_unknown_machines")
    if options.json:
        print_json(machines)
        return 0
    rows = []
    for machine in machines:
        macs = " ".join(card["mac"] for card in machine["hardware"]["interfaces"])
        rows.append([machine["address"], macs, *summary(machine["hardware"])])
    print_table(["Address", "MAC addresses", *COLUMNS], rows)
    return 0
