"""List the jobs that ended last, in Cobalt's columns.

It asks the queue-manager and reads no logs, so it works on any host, reaches back as far as history
does, and lists jobs that were deleted while they waited. RunTime is the script's, and QueuedTime
includes the build. The first line counts the jobs that are listed.

examples:
  cqhist
  cqhist -u alice -n 100 -l
  cqhist -q default -n 0 --json
"""

import re
from typing import Any

from cobaltlike.cli.common.arguments import Parser, checked
from cobaltlike.cli.common.job_history import PAGE, every_ended, start_of
from cobaltlike.cli.common.output import moment, print_json
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.durations import as_clock
from cobaltlike.parsing.text import printable, quoted

_FIELDS = (
    *("jobid", "user", "queue", "project", "nodes", "procs", "mode", "walltime", "location"),
    *("kernel", "submittime", "starttime", "endtime", "exit_status", "outcome"),
)
# Each column's title, alignment and least width.
_SHORT = "EndTime<19 JobID>7 User<8 Queue<10 Procs>5 Mode>4 RunTime<8 Exit>4"
_LONG = (
    "EndTime<19 JobID>7 User<8 WallTime<8 QueuedTime<10 RunTime<8 Queue<10 Procs>5 Mode>4 "
    "Location>18 Kernel<6 Account>8 Exit>4"
)


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("-u", "--user", default="*", help="only this user's jobs")
    parser.add_argument("-q", "--queue", default="*", help="only this queue's jobs")
    parser.add_argument(
        "-n",
        "--rows",
        metavar="N",
        type=checked(_rows),
        default=20,
        help="how many (20); 0 for all",
    )
    parser.add_argument("-l", "-a", "--alldetails", action="store_true", help="more columns")
    parser.add_argument("--noheader", action="store_true", help="only the jobs' lines")
    parser.add_customary()
    parser.add_json()
    options = parser.parse_args(arguments)
    jobs = _last_ended({"user": options.user, "queue": options.queue}, options.rows)
    if options.json:
        print_json(jobs)
        return 0
    columns = re.findall(r"(\w+)([<>])(\d+)", _LONG if options.alldetails else _SHORT)
    rows = [_cells(job) for job in jobs]
    if not options.noheader:
        print(f"Cobalt queue history ({len(jobs)} jobs):")
        if not options.alldetails:
            print("-" * 78)
        rows.insert(0, {title: title for title, _, _ in columns})
    forms = {
        title: f"{side}{max([int(width), *(len(row[title]) for row in rows)])}"
        for title, side, width in columns
    }
    for row in rows:
        print(" ".join(format(row[title], form) for title, form in forms.items()))
    return 0


def _rows(text: str) -> int:
    if not text.strip().isdecimal():
        raise ValueError(f"{quoted(text)} is not a number of jobs, or 0 for all")
    return int(text)


def _last_ended(wanted: dict[str, str], count: int) -> list[dict[str, Any]]:
    spec = dict.fromkeys(_FIELDS, "*") | wanted
    if 0 < count <= PAGE:
        latest = spec | {"latest_by": "endtime"}
        found = Connection("queue-manager").call("get_history", [latest], count)
    else:
        found = list(every_ended(spec))
    found.sort(key=lambda job: (job["endtime"], job["jobid"]))
    return [
        {field: job[field] for field in _FIELDS} | {"starttime": start_of(job)}
        for job in found[-count:]
    ]


def _cells(job: dict[str, Any]) -> dict[str, str]:
    started = job["starttime"] or job["endtime"]
    cells = {
        "EndTime": moment(job["endtime"]),
        "JobID": job["jobid"],
        "User": job["user"],
        "WallTime": as_clock(60 * job["walltime"]),
        "QueuedTime": as_clock(started - job["submittime"]),
        "RunTime": as_clock(job["endtime"] - started),
        "Queue": job["queue"],
        "Procs": job["procs"],
        "Mode": job["mode"],
        "Location": job["location"] and ":".join(job["location"]),
        "Kernel": job["kernel"],
        "Account": job["project"],
        "Exit": job["exit_status"],
    }
    return {title: "N/A" if cell is None else printable(str(cell)) for title, cell in cells.items()}
