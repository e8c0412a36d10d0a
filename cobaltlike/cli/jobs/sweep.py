"""Run a job for each combination of the parameters in a sweep file.

Interrupt it at any time: running it again resumes, and does only what has no current result.
A result is redone when its image, nodes, attributes, command or inputs have changed.

examples:
  cobaltlike sweep run flops.yaml
  cobaltlike sweep status flops.yaml
  cobaltlike sweep status flops.yaml --csv >flops.csv
  cobaltlike sweep cancel flops.yaml
"""

import argparse
import os
import shlex
import sys
from typing import TYPE_CHECKING

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import print_json, print_table
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import counted

if TYPE_CHECKING:
    from cobaltlike.sweep import Combination, Report

_MAX_COLUMNS = 12
_RUN = """\
The exit status is 1 unless every combination is done then. Ctrl-C leaves the submitted jobs
running, and running it again resumes."""


def main(program: str, arguments: list[str]) -> int:
    if arguments[:1] == ["--job"] and len(arguments) == 3:  # As a sweep's own jobs call it.
        from cobaltlike.sweep._job import carry_out

        return carry_out(*arguments[1:])
    parser = Parser(program, __doc__)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for name, action, help in (
        ("run", _run, "submit what is not done, and wait for it"),
        ("status", _status, "say how each combination stands"),
        ("cancel", _cancel, "stop the run, and delete its jobs; the results stay"),
    ):
        each = parser.add_action(actions, name, help, _RUN if action is _run else "")
        each.add_argument("file", metavar="FILE", help="the sweep, in YAML")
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
            report = Sweep(options.file).run(show)
    except KeyboardInterrupt:
        cancel = f"{parser.prog} cancel {shlex.quote(options.file)}"
        parser.warn(f"submitted jobs go on; run it again to resume, or end them with: {cancel}")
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
    names = ("parameters", "state", "attempts", "jobid", "reason")
    return {name: getattr(each, name) for name in names} | {"folder": str(each.folder)}


def _print_combinations(parser: Parser, report: "Report") -> None:
    from cobaltlike.cli.jobs._sweep_progress import summary

    names = list(report.combinations[0].parameters)
    headings, figures = _figures(parser, report, len(names) + 1)
    rows = (
        [
            *each.parameters.values(),
            *(each.state, each.jobid, each.attempts or None, *own),
            each.reason or _nearby(each),
        ]
        for each, own in zip(report.combinations, figures, strict=True)
    )
    print_table([*names, "State", "Job", "Attempts", *headings, "Results"], rows)
    print(f"\n{report.name}: {summary(report)}")


def _figures(parser: Parser, report: "Report", own: int) -> tuple[list[str], list[list[str]]]:
    """The gathered columns, if they are few and each combination has one row of them."""
    try:
        rows = report.rows()
        if len(rows) == len(report.combinations) and len(rows[0]) - own <= _MAX_COLUMNS:
            return list(rows[0])[own:], [list(row.values())[own:] for row in rows]
        if len(rows[0]) > own:
            parser.warn("the gathered figures do not fit in this table; --csv prints them")
    except Fault as fault:
        parser.warn(f"warning: {fault}")
    return [], [[] for _ in report.combinations]


def _nearby(each: "Combination") -> str | None:
    if each.state != "done":
        return None
    return min(os.path.relpath(each.folder), str(each.folder), key=len)
