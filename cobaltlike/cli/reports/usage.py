"""Add up the node hours that jobs have had, from their placement to their end.

Times are on the local clock, and a date means its first moment. Others' images that you may not use
are added up as (private), and leased hosts have none. The total counts each job once. A spare that
replaced a node during a build gets all of that time.

--csv has no total, and puts a ' before text that a spreadsheet would take for a formula. --json has
since, until, kept_since, rows and total.

examples:
  cobaltlike usage
  cobaltlike usage --by node --since 7d
  cobaltlike usage --by month,image --since 365d
  cobaltlike usage --by project,user --since 2027-03 --until 2027-04 --csv
"""

import csv
import re
import sys
import time
from typing import Any

from cobaltlike.cli.common.arguments import Parser, checked
from cobaltlike.cli.common.output import moment, print_json, print_table
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.local_time import own_zone_name, parse_past_moment
from cobaltlike.parsing.text import printable

_HOURS = {
    "node_hours": "NodeHours",
    "running_hours": "Running",
    "building_hours": "Building",
    "requeued_hours": "Requeued",
}
_TIMEOUT_S = 600


def main(program: str, arguments: list[str]) -> int:
    now = time.time()
    when = checked(lambda text: parse_past_moment(text, now, None))
    parser = Parser(program, __doc__)
    parser.add_argument(
        "--by",
        metavar="GROUPS",
        action="extend",
        type=lambda text: text.lower().replace(",", " ").split(),
        help="any of user, project, queue, node, month, day, hour and image, with commas (user)",
    )
    parser.add_argument(
        "--since",
        metavar="TIME",
        type=when,
        help="such as 7d, today or 2027-03-01 (30 days before)",
    )
    parser.add_argument("--until", metavar="TIME", type=when, help="up to this moment (now)")
    parser.add_argument("--csv", action="store_true", help="print CSV")
    parser.add_json()
    options = parser.parse_args(arguments)
    if options.csv and options.json:
        parser.error("choose either --csv or --json")
    by = list(dict.fromkeys(options.by or ["user"]))
    until = now if options.until is None else options.until
    since = until - 30 * 86400 if options.since is None else options.since
    connection = Connection("queue-manager", timeout_s=_TIMEOUT_S)
    *rows, total = connection.call("get_usage", since, until, by, own_zone_name())
    kept_since = total.pop("kept_since")
    if kept_since and kept_since > since:
        parser.warn(f"jobs that ended before {moment(kept_since)} are no longer kept, nor counted")
    if options.json:
        period = {"since": since, "until": until, "kept_since": kept_since}
        print_json(period | {"rows": rows, "total": total})
    elif options.csv:
        columns = [*by, "jobs", *_HOURS]
        lines = ([_safe_cell(row[column]) for column in columns] for row in rows)
        csv.writer(sys.stdout, lineterminator="\n").writerows([columns, *lines])
    else:
        print(f"From {moment(since)} to {moment(until)}\n")
        _print_rows(by, rows, total)
    return 0


def _print_rows(by: list[str], rows: list[dict[str, Any]], total: dict[str, Any]) -> None:
    rows = [*rows, dict.fromkeys(by, " ") | total | {by[0]: "(total)"}]
    hours = ([f"{row[key]:{len(title)}.2f}" for key, title in _HOURS.items()] for row in rows)
    print_table(
        [*map(str.title, by), "Jobs", *_HOURS.values()],
        (
            [*(row[name] for name in by), f"{row['jobs']:4}", *amounts]
            for row, amounts in zip(rows, hours, strict=True)
        ),
    )


def _safe_cell(value: object) -> object:
    """A spreadsheet runs a cell that looks like a formula, and may begin one at a semicolon."""
    if not isinstance(value, str):
        return f"{value:f}" if isinstance(value, float) else value
    parts = printable(value).split(";")
    return ";".join(f"'{part}" if re.match('[ "]*[=+@-]', part) else part for part in parts)
