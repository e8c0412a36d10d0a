"""List the jobs that have not ended. 'cobaltlike history' shows the others.

Prints nothing when no job matches; if jobs were named, the exit status is then 1.
'qstat -fl' shows the name of every column. QSTAT_HEADER in the environment chooses
columns as --header does, and QSTAT_HEADER_FULL those of -f. The same names with CQSTAT_ take
precedence. The columns are Cobalt's, with Est_Start_Time if a job has an estimate.

examples:
  qstat -u alice
  qstat -fl 1000
  qstat --header JobID:State:Kernel:Reason --sort State:JobID
  qstat --header JobID:Array_Index:State '1000[]'
  qstat -Q
"""

import argparse
import os
import sys
from collections.abc import Collection, Sequence
from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.job_names import spec_of
from cobaltlike.cli.common.output import cell, print_columns, print_json, print_table
from cobaltlike.cli.common.queue_table import FOR_USERS, HEADERS, fetch_queues, queue_rows
from cobaltlike.cli.jobs._columns import COLUMNS, DEFAULT, EVERYTHING, FULL, JobColumns, rows_of
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.model.arrays import job_name
from cobaltlike.parsing.text import natural_key, quoted, suggestion

Record = dict[str, Any]

_ESTIMATE = "Est_Start_Time"


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    help = "ids, whole arrays as in 1000[], or queues"
    parser.add_argument("names", metavar="JOBID|QUEUE", nargs="*", help=help)
    parser.add_argument("-u", "--user", help="only this user's jobs")
    parser.add_argument("-f", "--full", action="store_true", help="more columns; with -l, all")
    parser.add_argument("-l", "--long", action="store_true", help="a line for each column")
    parser.add_argument("--header", metavar="A:B", help="these columns")
    parser.add_argument("--sort", metavar="A:B", help="by these columns, shown or not")
    parser.add_argument("--reverse", action="store_true", help="last first")
    parser.add_argument("-Q", dest="queues", action="store_true", help="list queues")
    parser.add_json()
    parser.add_customary()
    options, rest = parser.parse_known_args(arguments)
    if rest:  # This way is slow, since it formats the usage first.
        options = parser.parse_intermixed_args(arguments)
    found = (_list_queues if options.queues else _list_jobs)(parser, options)
    if found or not options.names:
        return 0
    if (
        sys.stdout.isatty() and sys.stderr.isatty()
    ):  # Workflow tools take any message for a failure.
        parser.warn("nothing matches; 'cobaltlike history' has the jobs that have ended")
    return 1


def _list_queues(parser: Parser, options: argparse.Namespace) -> bool:
    order = _columns(parser, "--sort", options.sort, HEADERS)
    queues = fetch_queues(options.names)
    keys = [[_queue_value(queue, header) for queue in queues] for header in order]
    queues = [queues[place] for place in _places(len(queues), keys, options.reverse)]
    if options.json:
        print_json(queues)
    else:
        _print(*queue_rows(queues, FOR_USERS), options.long)
    return bool(queues)


def _list_jobs(parser: Parser, options: argparse.Namespace) -> bool:
    chosen = _chosen_headers(parser, options)
    everything = options.json or (options.full and options.long)
    headers = chosen or (EVERYTHING if everything else FULL if options.full else DEFAULT)
    order = _columns(parser, "--sort", options.sort, COLUMNS)
    order = order or (["Score"] if "Score" in chosen else headers[:1])
    needed = ["JobID", "State", *headers, *order, *([] if chosen else [_ESTIMATE])]
    wanted = {field: "*" for header in needed for field in COLUMNS[header].fields}
    jobs = _fetch(options.names, wanted | ({"user": options.user} if options.user else {}))
    if not jobs["jobid"]:
        if options.json:
            print_json([])
        return False
    keys = [COLUMNS[header].values(jobs) for header in order]
    places = _places(len(jobs["jobid"]), keys, options.reverse)
    if places != list(range(len(places))):
        jobs = {field: list(map(values.__getitem__, places)) for field, values in jobs.items()}
    if not chosen and _ESTIMATE not in headers and any(jobs["est_start_time"]):
        headers = [*headers, _ESTIMATE]
    columns = [COLUMNS[header] for header in headers]
    if options.json:
        print_json(rows_of(jobs))
    elif options.long:
        shown = (map(column.show, column.values(jobs)) for column in columns)
        _print(headers, list(zip(*shown, strict=True)), long=True)
    else:
        print_columns(headers, [column.cells(jobs) for column in columns])
    return True


def _fetch(names: list[str], wanted: Record) -> JobColumns:
    specs = []
    queues = []
    for name in names or ["*"]:
        try:
            specs.append(wanted | spec_of(job_name(name)))
        except ValueError:
            specs.append(wanted | {"queue": name})
            if name != "*":
                queues.append(name)
    known = [queue["name"] for queue in fetch_queues([])] if queues else []
    if unknown := [name for name in queues if name not in known]:
        name = unknown[0]
        raise Fault(f"{quoted(name)} is neither a job's id nor a queue{suggestion(name, known)}")
    jobs: JobColumns = {field: [] for spec in specs for field in spec}
    for block in Connection("queue-manager").call("get_job_columns", specs):
        for field, values in block.items():
            jobs[field] += values
    return jobs


def _chosen_headers(parser: Parser, options: argparse.Namespace) -> list[str]:
    if options.header or options.json or (options.full and options.long):
        return _columns(parser, "--header", options.header, COLUMNS)
    for variable in ("CQSTAT_HEADER", "QSTAT_HEADER"):
        name = f"{variable}_FULL" if options.full else variable
        if text := os.environ.get(name):
            return _columns(parser, name, text, COLUMNS)
    return []


def _columns(parser: Parser, source: str, text: str | None, headers: Collection[str]) -> list[str]:
    known = {header.lower(): header for header in headers}
    known |= {"short_state": "S"} if "S" in headers else {}
    names = (text or "").lower().replace(":", " ").replace(",", " ").split()
    for name in names:
        if name not in known:
            parser.error(f"{source}: no column {quoted(name)}{suggestion(name, known)}")
    return [known[name] for name in names]


def _queue_value(queue: Record, header: str) -> object:
    try:
        return float(queue[header.lower()])
    except (TypeError, ValueError):
        return queue[header.lower()]


def _places(count: int, keys: Sequence[list[Any]], reverse: bool) -> list[int]:
    """The indexes of so many records, in the order of their values for these keys."""
    places = list(range(count))
    for values in reversed(keys):
        is_numeric = set(map(type, values)) <= {int, float}
        ranks = values if is_numeric else list(map(_rank, values))
        places.sort(key=ranks.__getitem__)
    return places[::-1] if reverse else places


def _rank(value: object) -> tuple[int, Any]:
    """Numbers, then text, then what has no value."""
    if isinstance(value, int | float):
        return 0, value
    return (2, 0) if value is None else (1, natural_key(str(value)))


def _print(headers: list[str], rows: Sequence[Sequence[object]], long: bool) -> None:
    width = max(map(len, headers))
    for first, *rest in rows if long else ():
        print(f"{headers[0]}: {cell(first)}")
        for header, value in zip(headers[1:], rest, strict=True):
            print(f"    {header:{width}} : {'' if value == '' else cell(value)}".rstrip())
        print()
    if rows and not long:
        print_table(headers, rows)
