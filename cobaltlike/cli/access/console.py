"""Attach to the serial console of a node that your job has, or print what it has shown.

While attached, Ctrl-] and then . leaves, and Ctrl-] and then t takes over the typing.

examples:
  cobaltlike console node01
  cobaltlike console --watch node01
  cobaltlike console --log --job 1000 node01
"""

import sys

from cobaltlike.cli.access._attached import Attached
from cobaltlike.cli.common.arguments import Parser, checked, job_id
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.urls import CONSOLE


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("node", metavar="NODE", help="the node")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--watch", action="store_true", help="leave the typing to others")
    mode.add_argument("--log", action="store_true", help="print what was recorded, as plain text")
    parser.add_argument(
        "--job",
        metavar="JOBID",
        type=checked(job_id),
        help="with --log: this job's part (default: your latest there; for admins, everything)",
    )
    options = parser.parse_args(arguments)
    if options.job is not None and not options.log:
        parser.error("--job goes with --log")
    if not options.log:
        Attached(options.node, options.watch).run()
        return 0
    text = Connection(CONSOLE).call("get_console_log", options.node, options.job)
    text += "\n" if text and not text.endswith("\n") else ""
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "replace"))
    return 0
