"""List the process groups. Each is one run of a job's script, from its build to its end.

examples:
  pstat
  pstat --json
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import hosts, print_json, print_table
from cobaltlike.client._connection import Connection

_COLUMNS = {
    "Id": "id",
    "User": "user",
    "State": "state",
    "Location": "location",
    "Job": "jobid",
    "Phase": "phase",
    "Image": "kernel",
}


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument(
        "--wait", action="store_true", help="first drop those that have ended; for admins"
    )
    parser.add_json()
    options = parser.parse_args(arguments)
    system = Connection("system")
    if options.wait:
        system.call("wait_process_groups", [{"state": "terminated"}])
    wanted = dict.fromkeys([*_COLUMNS.values(), "starttime", "exit_status", "reason"], "*")
    groups = system.call("get_process_groups", [wanted])
    if options.json:
        print_json(groups)
    else:
        shown = (group | {"location": hosts(group["location"])} for group in groups)
        print_table(list(_COLUMNS), ([group[key] for key in _COLUMNS.values()] for group in shown))
    return 0
