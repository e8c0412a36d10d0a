"""Run a job for each combination of the parameters in a sweep file.

Interrupt it at any time: running it again resumes, and does only what has no current result.
A result is redone when its image, nodes, attributes, command or inputs have changed.

examples:
  cobaltlike sweep run flops.yaml
  cobaltlike sweep status flops.yaml
  cobaltlike sweep status flops.yaml --csv >flops.csv
  cobaltlike sweep redo flops.yaml 'size=128 or node=node07'
  cobaltlike sweep cancel flops.yaml
"""

import argparse
import os
import re
import shlex
import sys
from typing import TYPE_CHECKING

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import hosts, print_json, print_table
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import counted

if TYPE_CHECKING:
    from cobaltlike.sweep import Combination, Report

_MAX_COLUMNS = 12
_RUN = """\
The exit status is 1 unless every combination is done then. Ctrl-C leaves the submitted jobs
running, and running it again resumes. It waits for daemons that are away, for nodes that are
down, and for room under a queue's limit on jobs. The first 100 kinds of job are checked beforehand.

A job that somebody deletes is 'cancelled', and is not retried. A run that resumes an interrupted
one keeps its time to begin and goes on counting failures. A run uses the versions of images that
were the newest when it began. If history has forgotten a job, the results folder decides."""
_STATUS = """\
Every input is read in full. While one is missing, the results that used it are 'pending'.

A gathered file may be in UTF-8, UTF-16 or Windows-1252, with commas, semicolons or tabs. A second
column of one name gets _2, and text that a spreadsheet would run as a formula gets an apostrophe.
image_digest is ROLE=DIGEST for each role if they differ. The plain table has the gathered columns
if there are at most 12, and no combination has several rows. The job of a done combination is the
latest that made one of its gathered files."""
_REDO = """\
ROWS is an expression as for qsub --where, on the parameters and on state, job and node. The old
results move to .sweep/stale in their folders. After Ctrl-C, 'run' resumes. A row that has a
job in the queue is refused."""
_MORE = {"run": _RUN, "redo": _REDO, "status": _STATUS}


def main(program: str, arguments: list[str]) -> int:
    if arguments[:1] == ["--job"] and len(arguments) == 3:  # As a sweep's own jobs call it.
        from cobaltlike.sweep._job import carry_out

        return carry_out(*arguments[1:])
    parser = Parser(program, __doc__)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for name, action, help in (
        ("run", _run, "submit what is not done, and wait for it"),
        ("redo", _run, "set the results of some rows aside, and run"),
        ("status", _status, "say how each combination stands"),
        ("cancel", _cancel, "stop the run, and delete its jobs; the results stay"),
    ):
        each = parser.add_action(actions, name, help, _MORE.get(name, ""))
        each.add_argument("file", metavar="FILE", help="the sweep, in YAML")
        if name == "redo":
            each.add_argument("rows", metavar="ROWS", help="as in 'size=2 and repetition=3'")
        each.add_json()
        if action is not _cancel:
            each.add_argument("--csv", action="store_true", help="print the results as CSV")
        each.set_defaults(action=action, csv=False)
    options = parser.parse_args(arguments)
    if options.csv and options.json:
        parser.error("choose either --csv or --json")
    return int(options.action(parser, options))


def _run(parser: Parser, options: argparse.Namespace) -> int:
    from cobaltlike.cli.jobs._sweep_progress import progress
    from cobaltlike.sweep import Sweep

    try:
        with progress(parser) as show:
            sweep = Sweep(options.file)
            report = sweep.redo(options.rows, show) if "rows" in options else sweep.run(show)
    except KeyboardInterrupt:
        cancel = f"{parser.prog} cancel {shlex.quote(options.file)}"
        resume = "use 'run'" if "rows" in options else "run it again"
        parser.warn(f"submitted jobs go on; {resume} to resume, or end them with: {cancel}")
        raise
    _print(parser, report, options)
    return 0 if report.ok else 1


def _status(parser: Parser, options: argparse.Namespace) -> int:
    from cobaltlike.sweep import Sweep

    report = Sweep(options.file).status()
    for warning in report.warnings:
        parser.warn(f"warning: {warning}")
    _print(parser, report, options)
    return 0


def _cancel(parser: Parser, options: argparse.Namespace) -> int:
    from cobaltlike.sweep import Sweep

    jobids = Sweep(options.file).cancel()
    if options.json:
        print_json(jobids)
    else:
        print(f"{counted(len(jobids), 'job')} deleted")
    return 0


def _print(parser: Parser, report: "Report", options: argparse.Namespace) -> None:
    if options.json:
        print_json(list(map(_as_json, report.combinations)))
    elif options.csv:
        report.write_csv(sys.stdout)
    else:
        _print_combinations(parser, report)


def _as_json(each: "Combination") -> dict[str, object]:
    names = ("parameters", "state", "attempts", "jobid", "reason", "nodes", "image_digest")
    return {name: getattr(each, name) for name in names} | {"folder": str(each.folder)}


def _print_combinations(parser: Parser, report: "Report") -> None:
    from cobaltlike.cli.jobs._sweep_progress import summary

    names = list(report.combinations[0].parameters)
    headings, figures = _figures(parser, report, len(names) + 1)
    images = ["Image"] if any(each.image_digest for each in report.combinations) else []
    rows = (
        [
            *each.parameters.values(),
            *(each.state, each.jobid, each.attempts or None, *own),
            hosts(each.nodes),
            *(_short(each.image_digest) for _ in images),
            each.reason or _nearby(each),
        ]
        for each, own in zip(report.combinations, figures, strict=True)
    )
    print_table([*names, "State", "Job", "Attempts", *headings, "Nodes", *images, "Results"], rows)
    print(f"\n{report.name}: {summary(report)}")


def _figures(parser: Parser, report: "Report", own: int) -> tuple[list[str], list[list[str]]]:
    """The gathered columns, if they are few and each combination has one row of them."""
    from cobaltlike.sweep._report import ORIGIN_COLUMNS

    try:
        rows = [dict(list(row.items())[: -len(ORIGIN_COLUMNS)]) for row in report.rows()]
        if len(rows) == len(report.combinations) and len(rows[0]) - own <= _MAX_COLUMNS:
            return list(rows[0])[own:], [list(row.values())[own:] for row in rows]
        if len(rows[0]) > own:
            parser.warn("the gathered figures do not fit in this table; --csv prints them")
    except Fault as fault:
        parser.warn(f"warning: {fault}")
    return [], [[] for _ in report.combinations]


def _short(digests: str) -> str | None:
    return re.sub(r"(?:sha256:)?([0-9a-f]{12})[0-9a-f]{52}", r"\1", digests) or None


def _nearby(each: "Combination") -> str | None:
    if each.state != "done":
        return None
    return min(os.path.relpath(each.folder), str(each.folder), key=len)
