"""List the daemons that have told service-location where they are, within three minutes.

examples:
  slpstat
  slpstat --json
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import moment, print_json, print_table
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.urls import LOCATOR


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_json()
    options = parser.parse_args(arguments)
    spec = {"name": "*", "location": "*", "stamp": "*"}
    services = Connection(LOCATOR).call("get_services", [spec])
    if options.json:
        print_json(services)
    elif services:
        rows = ([each["name"], each["location"], moment(each["stamp"])] for each in services)
        print_table(["Name", "Location", "Update Time"], rows)
    else:
        print("no services registered")
    return 0
