"""Show one node with its history: its latest jobs, and when it left service and came back.

examples:
  cobaltlike nodes show node07
  cobaltlike nodes show node07 --json
"""

from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.calls import connect
from cobaltlike.cli.common.output import moment, print_fields, print_json, print_table
from cobaltlike.cli.nodes._listing import attribute_words, resources

_FIELDS = {
    "Host": "name",
    "Queue": "queue",
    "State": "status",
    "Activity": "activity",
    "Phase": "phase",
    "Since": "since",
    "Job": "jobid",
    "User": "user",
    "Image": "image",
    "Reason": "reason",
    "Attributes": "attributes",
}


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("node", metavar="NODE", help="its name; one that was removed will do")
    parser.add_json()
    options = parser.parse_args(arguments)
    system = connect("system", False)
    history = system.call("get_node_history", options.node)
    node: dict[str, Any] = dict.fromkeys(_FIELDS.values())
    found = resources(system, [options.node], node)
    node |= found[0] if found else {"name": options.node, "status": "removed"}
    if options.json:
        print_json(node | history)
        return 0
    node["since"] = moment(node["since"])
    node["attributes"] = node["attributes"] and attribute_words(node)
    print_fields([(label, node[key]) for label, key in _FIELDS.items() if node[key]])
    if history["runs"]:
        print()
        headers = ["Job", "User", "Image", "From", "Until", "Result"]
        print_table(headers, map(_run_row, history["runs"]))
    if history["events"]:
        print()
        print_table(["Time", "Event", "By", "Reason"], map(_event_row, history["events"]))
    return 0


def _run_row(run: dict[str, Any]) -> list[object]:
    result = f"failed: {run['failure']}" if run["failure"] else run["ended"] and "served"
    times = moment(run["began"]), moment(run["ended"])
    return [run["jobid"], run["user"], run["image"], *times, result]


def _event_row(event: dict[str, Any]) -> list[object]:
    return [moment(event["time"]), event["kind"], event["actor"], event["reason"]]
