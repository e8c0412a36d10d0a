"""Write the nodes to the standard output: as CSV, or as a DHCP server's host entries.

CSV has every attribute, and 'cobaltlike nodes import' reads it back.

examples:
  cobaltlike nodes export > nodes.csv
  cobaltlike nodes export --format dnsmasq > /etc/dnsmasq.d/nodes.conf
  cobaltlike nodes export --format dhcpd 'node[01-16]'
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.nodes._listing import add_nodes, known_nodes
from cobaltlike.client._connection import Connection
from cobaltlike.inventory import spreadsheet
from cobaltlike.inventory.changes import from_resource
from cobaltlike.inventory.formats import HOST_WRITERS
from cobaltlike.inventory.listing import Entry
from cobaltlike.parsing.addresses import as_ip
from cobaltlike.parsing.hostlists import fold


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    add_nodes(parser)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--format", choices=["csv", *HOST_WRITERS], help="default: csv")
    output.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_intermixed_args(arguments)
    system = Connection("system")
    entries = fetch_entries(system, known_nodes(system, options.nodes))
    if options.json:
        print_entries_as_json(entries)
    elif options.format in HOST_WRITERS:
        _print_hosts(parser, entries, options.format)
    else:
        sys.stdout.buffer.write(spreadsheet.write(entries).encode())
    return 0


def fetch_entries(system: Connection, names: Sequence[str] = ()) -> list[Entry]:
    """These nodes, or all of them."""
    specs = [{"name": name, "attributes": "*"} for name in names or ["*"]]
    return [from_resource(resource) for resource in system.call("get_resources", specs)]


def print_entries_as_json(entries: Iterable[Entry]) -> None:
    keys = ("name", "mac", "address", "attributes")
    nodes = [{key: getattr(entry, key) for key in keys} for entry in entries]
    # The import reads JSON as YAML, which has no escapes in two halves.
    print(json.dumps(nodes, indent=2, ensure_ascii=False))


def _print_hosts(parser: Parser, entries: list[Entry], format: str) -> None:
    remarks = defaultdict(list)
    for entry in entries:
        try:
            if not entry.mac:
                raise ValueError("no 'mac'")
            print(HOST_WRITERS[format](entry), end="")
        except ValueError as error:
            remarks[f"left out: {error}"].append(entry.name)
            continue
        if format == "dnsmasq" and entry.address and not as_ip(entry.address):
            remarks["written without 'address': dnsmasq takes only an IP"].append(entry.name)
    for remark, names in remarks.items():
        parser.warn(f"{fold(names)}: {remark}")
