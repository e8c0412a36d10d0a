"""Add the nodes of a file, and update those that are known: all of them, or none.

It reads CSV, YAML, genders, ethers, dnsmasq's and dhcpd's hosts, and powerman.conf. New nodes stay
out of service until 'nodeadm --up', since jobs erase all their disks. A known node keeps its
queues, stays in or out of service, and keeps the attributes that the file does not have.

examples:
  cobaltlike nodes import --dry-run rack.csv
  cobaltlike nodes import --up --queue burn-in new-rack.yaml
  cobaltlike nodes import --power pm /etc/powerman/powerman.conf
"""

import argparse
import json
import shlex
from pathlib import Path

from cobaltlike.cli.common.arguments import Parser, checked
from cobaltlike.cli.common.output import print_table
from cobaltlike.cli.nodes._export import fetch_entries, print_entries_as_json
from cobaltlike.cli.nodes._listing import resources
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault, FaultCause, Unavailable
from cobaltlike.inventory.changes import Changes, plan
from cobaltlike.inventory.formats import FORMATS, read_file
from cobaltlike.inventory.listing import BadInventory, Entry, Listing
from cobaltlike.parsing import fields
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import counted

POWERMAN_CONTROLLER = "pm"
MAX_REQUEST_BYTES = 15 * 2**20

_NEEDS = {"mac": "cannot be booted", "power": "cannot be switched"}


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    options = parser.parse_intermixed_args(arguments)
    try:
        format, listing = read_file(options.file, options.format)
    except BadInventory as error:
        for problem in [*error.problems, "nothing was imported"]:
            parser.warn(problem)
        return 1
    for note in listing.notes:
        parser.warn(note)
    entries = list(listing.entries.values())
    controller = options.power or (format == "powerman" and POWERMAN_CONTROLLER)
    if controller:
        for entry in entries:
            entry.values.setdefault("power", controller)
    changes = None if options.dry_run else _apply(listing, options)
    if options.json:
        print_entries_as_json(entries)
    elif changes:
        _print_changes(changes)
        _print_those_out_of_service(changes, listing)
    else:
        _print_preview(entries, format)
    _warn_of_gaps(parser, changes.outcome if changes else entries, options.dry_run)
    return 0


def _parser(program: str) -> Parser:
    parser = Parser(program, __doc__)
    add = parser.add_argument
    add("file", metavar="FILE", type=_path, help="- is the standard input")
    add("-n", "--dry-run", action="store_true", help="only show what it holds; needs no daemon")
    add("--format", choices=sorted(FORMATS), help="default: told from the content")
    add(
        "--power",
        metavar="CONTROLLER",
        type=checked(fields.name),
        help="a controller of the settings that switches these nodes by their names "
        f"(default for powerman.conf: {POWERMAN_CONTROLLER})",
    )
    either = parser.add_mutually_exclusive_group().add_argument
    either("--up", action="store_true", help="put new nodes in service: jobs erase all their disks")
    either("--down", action="store_true", help="keep them out until nodeadm --up (the default)")
    add("--queue", metavar="QUEUE:...", help="the queues that new nodes serve (default: default)")
    parser.add_json()
    return parser


def _path(text: str) -> Path:
    return Path("/dev/stdin" if text == "-" else text)


def _apply(listing: Listing, options: argparse.Namespace) -> Changes:
    system = Connection("system")
    for_new: dict[str, object] = {"functional": options.up, "scheduled": True}
    if options.queue is not None:
        for_new["queue"] = options.queue
    known = {entry.name: entry for entry in fetch_entries(system)}
    changes = plan(listing.entries.values(), known, for_new)
    if len(json.dumps(changes.specs)) > MAX_REQUEST_BYTES:
        limit = f"{MAX_REQUEST_BYTES // 2**20} MiB"
        raise Fault(f"{listing.file} makes more than the limit of {limit} of changes; split it")
    try:
        system.call("put_resources", changes.specs)
    except Unavailable:
        raise  # The change may have been made.
    except Fault as fault:
        raise Fault(f"{_located(fault, listing)}; nothing was imported") from None
    return changes


def _located(fault: Fault, listing: Listing) -> str:
    """The daemon's refusal, after the place in the file of the node that it concerns."""
    entry = listing.entries.get(fault.node)
    if entry is None:
        return str(fault)
    text = f"{listing.place_of(fault.node)}: {fault}"
    if fault.cause == FaultCause.UNKNOWN_CONTROLLER and ":" not in entry.values.get("power", ""):
        text += " (--power names the controller)"
    return text


def _print_changes(changes: Changes) -> None:
    groups = {"added": changes.added, "updated": changes.updated, "unchanged": changes.unchanged}
    for verb, names in groups.items():
        if names:
            print(f"{counted(len(names), 'node')} {verb}: {fold(names)}")


def _print_those_out_of_service(changes: Changes, listing: Listing) -> None:
    """The command leaves out known nodes, which an admin may have taken down for a reason."""
    nodes = resources(Connection("system"), [], ("name", "status"))
    out = {node["name"] for node in nodes if node["status"] == "down"} & listing.entries.keys()
    if not out:
        return
    print(f"{counted(len(out), 'node')} out of service: {fold(out)}")
    wired = {entry.name for entry in changes.outcome if all(map(entry.values.get, _NEEDS))}
    if ready := out & wired:
        names = shlex.quote(fold(ready)) if ready <= set(changes.added) else "NODES"
        print(f"To let jobs use them, and erase all their disks: nodeadm --up {names}")


def _print_preview(entries: list[Entry], format: str) -> None:
    def row(entry: Entry) -> list[str | None]:
        pairs = " ".join(f"{key}={value}" for key, value in entry.attributes.items())
        return [entry.name, entry.mac, entry.address, pairs]

    print_table(["Name", "MAC", "Address", "Attributes"], map(row, entries))
    print(f"\n{counted(len(entries), 'node')}, read as {format}; nothing was changed")


def _warn_of_gaps(parser: Parser, entries: list[Entry], file_only: bool) -> None:
    for key, consequence in _NEEDS.items():
        if names := [entry.name for entry in entries if not entry.values.get(key)]:
            gap = f"no {key!r} in this file" if file_only else f"still no {key!r}, so {consequence}"
            parser.warn(f"{fold(names)}: {gap}")
