"""Run the real daemons with a simulated rack, in one folder and without root.

examples:
  cobaltlike lab up ~/lab
  cobaltlike lab up ~/lab --nodes 100 --rebuild image-change --set system.kill_grace=10s
  cobaltlike lab up ~/vm-lab --vm
  cobaltlike lab fault ~/lab node03 no-callback
  cobaltlike lab fault ~/lab switch1 dead
"""

import argparse
from contextlib import suppress
from pathlib import Path

from cobaltlike.cli.common.arguments import Parser, checked, count
from cobaltlike.config.settings import Rebuild
from cobaltlike.lab.faults import NodeFault, set_fault
from cobaltlike.lab.generate_config import (
    DEFAULT_BOOT_SECONDS,
    DEFAULT_GUESTS,
    DEFAULT_NODES,
    LabOptions,
)
from cobaltlike.lab.layout import MAX_NODES, Folder
from cobaltlike.lab.supervisor import Supervisor
from cobaltlike.parsing.durations import parse_duration
from cobaltlike.parsing.hostlists import expand, fold

_UP = """\
Ctrl-C stops it. Run again on the same folder, it carries on. A lab can grow but not shrink, and
stays the kind that it was made as. It has a PDU for every 24 nodes, and a switch for every 500.

A boot's deadline is four times --boot-seconds and 10 s, and 10 s more for every 100 nodes. With
--vm, that flag (45 by default) sets only the deadlines and the delay of a slow node. Guests use
Debian's kernel, BusyBox, Dropbear and pxelinux, of which up to 28 MB are downloaded once if they
are not installed. Without vde_switch, a lab of guests has no switch."""


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    up = parser.add_action(actions, "up", "run a lab in the foreground", _UP)
    up.set_defaults(action=_up)
    up.add_argument("folder", metavar="DIR", type=Path, help="for its settings, state and logs")
    up.add_argument(
        "--nodes",
        metavar="N",
        type=checked(_size),
        help=f"how many (default: {DEFAULT_NODES}, or {DEFAULT_GUESTS} with --vm)",
    )
    up.add_argument("--vm", action="store_true", help="make the nodes QEMU guests that really boot")
    up.add_argument(
        "--boot-seconds",
        metavar="S",
        type=checked(parse_duration),
        help=f"how long each boot takes (default: {DEFAULT_BOOT_SECONDS:g})",
    )
    up.add_argument(
        "--rebuild",
        choices=[str(policy) for policy in Rebuild],
        help="when a node gets a fresh disk (default: always)",
    )
    up.add_argument("--set", metavar="KEY=VALUE", action="append", help="change a setting")
    fault = parser.add_action(actions, "fault", "make a lab's nodes or switch sick, or well")
    fault.set_defaults(action=_fault)
    fault.add_argument("folder", metavar="DIR", type=Path, help="the lab's folder")
    fault.add_argument(
        "nodes", metavar="NODES", type=checked(expand), help="a name or a range, or switch1"
    )
    fault.add_argument(
        "ailment", choices=[str(kind) for kind in NodeFault], help="it lasts until none"
    )
    options = parser.parse_args(arguments)
    options.action(options)
    return 0


def _up(options: argparse.Namespace) -> None:
    lab_options = LabOptions(
        options.nodes, options.boot_seconds, options.rebuild, options.set or (), options.vm
    )
    Supervisor(options.folder, lab_options, _say).run()


def _fault(options: argparse.Namespace) -> None:
    fault = NodeFault(options.ailment)
    set_fault(Folder(options.folder), options.nodes, fault)
    print(f"{fold(options.nodes)}: {'no fault' if fault is NodeFault.NONE else fault}")


def _size(text: str) -> int:
    nodes = count(text)
    if nodes > MAX_NODES:
        raise ValueError(f"a lab has at most {MAX_NODES:,} nodes")
    return nodes


def _say(line: str) -> None:
    with suppress(OSError):  # Whoever started us may have stopped listening.
        print(line, flush=True)
