"""Add, change or remove nodes. One takes jobs when it is functional and schedulable. For admins.

For more than a few nodes, 'cobaltlike nodes import' reads the files that a site has.

examples:
  radm --add node09 --func --sched --setattr 'mac:02:00:00:00:00:09 power:pdu1:9'
  radm --setattr 'gpu:2 memory:512' 'node[01-04]'
  radm --remattr gpu node04
  radm --remove node09
"""

import argparse
import re
import shlex
from typing import Any

from cobaltlike.cli.common.arguments import Parser, checked
from cobaltlike.cli.common.output import print_json
from cobaltlike.cli.nodes._listing import add_nodes, each_once, known_nodes, resources
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import quoted


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    options = parser.parse_intermixed_args(arguments)
    wanted = {key: getattr(options, key) for key in ("functional", "scheduled", "queue", "state")}
    wanted["attributes"] = dict(options.setattr) or None
    changes = {key: value for key, value in wanted.items() if value is not None}
    _check_usage(parser, options, changes)
    system = Connection("system")
    if options.add:
        specs = [{"name": name} | changes for name in each_once(options.nodes)]
        names = [node["name"] for node in system.call("add_resources", specs)]
    else:
        names = known_nodes(system, options.nodes)
    if options.remove:
        nodes = resources(system, names)
        system.call("remove_resources", [{"name": name} for name in names])
    else:
        if not options.add:
            _change(system, names, changes, options.remattr)
        nodes = resources(system, names) if options.json else []
    if options.json:
        print_json(nodes)
    else:
        print(f"{fold(names)}: {', '.join(_news(options))}")
    return 0


def _parser(program: str) -> Parser:
    parser = Parser(program, __doc__)
    add_nodes(parser)
    add = parser.add_argument
    existence = parser.add_mutually_exclusive_group()
    existence.add_argument("--add", action="store_true", help="add them")
    existence.add_argument("--remove", action="store_true", help="remove them, unless in use")
    for flag, key, word in (
        ("func", "functional", "functional"),
        ("sched", "scheduled", "schedulable"),
    ):
        either = parser.add_mutually_exclusive_group().add_argument
        either(f"--{flag}", dest=key, action="store_const", const=True, help=f"mark as {word}")
        either(f"--non{flag}", dest=key, action="store_const", const=False, help="or as not")
    many: dict[str, Any] = {"action": "extend", "default": []}
    add("--setattr", metavar="'K:V ...'", type=checked(_pairs), help="set attributes", **many)
    add("--remattr", metavar="'K ...'", type=str.split, help="remove attributes", **many)
    add("--queue", metavar="QUEUE:...", help="make them serve exactly these queues")
    add("--state", choices=["idle", "blocked"], help="a blocked node gets no more jobs")
    parser.add_json()
    return parser


def _pairs(text: str) -> list[tuple[str, str]]:
    pairs = []
    for word in shlex.split(text):
        if not (found := re.fullmatch(r"([^:=]+)[:=](.*)", word, re.DOTALL)):
            raise ValueError(f"{quoted(word)} is not KEY:VALUE")
        pairs.append((found[1], found[2]))
    return pairs


def _check_usage(parser: Parser, options: argparse.Namespace, changes: dict[str, Any]) -> None:
    if not (options.add or options.remove or options.remattr or changes):
        parser.error("say what to change")
    if not any(options.nodes):
        parser.error("name the nodes")
    if options.remove and (changes or options.remattr):
        parser.error("--remove goes with no other change")
    if options.add and options.remattr:
        parser.error("a new node has no attributes to remove")
    if both := dict(options.setattr).keys() & options.remattr:
        parser.error(f"{quoted(min(both))} cannot be both set and removed")


def _change(system: Connection, names: list[str], changes: dict[str, Any], drop: list[str]) -> None:
    specs = [{"name": name} for name in names]
    if drop:
        present = {key for node in resources(system, names) for key in node["attributes"]}
        for key in drop:
            if key == "action":
                raise Fault("'action' is kept by the system daemon, and cannot be removed")
            if key not in present:
                raise Fault(f"{fold(names)}: no attribute {quoted(key)}; nothing was changed")
    if changes:
        system.call("set_attributes", specs, changes)
    if drop:
        system.call("remove_attributes", specs, drop)


def _news(options: argparse.Namespace) -> list[str]:
    marks = {"functional": options.functional, "schedulable": options.scheduled}
    news = [
        options.add and "added",
        options.remove and "removed",
        *(word if mark else f"non-{word}" for word, mark in marks.items() if mark is not None),
        options.queue is not None and f"serving {options.queue or 'no queue'}",
        options.state and ("blocked" if options.state == "blocked" else "not blocked"),
        options.setattr and f"set {' '.join(dict(options.setattr))}",
        options.remattr and f"unset {' '.join(options.remattr)}",
    ]
    return [item for item in news if item]
