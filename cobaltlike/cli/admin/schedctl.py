"""Stop or start scheduling, or change jobs' scores. For admins.

Anyone may ask for --status, and lower the score of a job of their own.

With --inherit, when the job completes, jobs of the same project that depend on it get that part of
the score that an admin gave it, unless they have more already.

examples:
  schedctl --stop
  schedctl --status
  schedctl --score 100 1000 1001
  schedctl --score=+10 '*'
  schedctl --inherit 0.8 1000
"""

import argparse
import math
from typing import Any

from cobaltlike.cli.common.arguments import Parser, checked, job_id
from cobaltlike.cli.common.calls import add_debug, call_once, connect
from cobaltlike.cli.common.output import print_json
from cobaltlike.parsing.text import printable, quoted


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    options = parser.parse_intermixed_args(arguments)
    is_for_jobs = options.score is not None or options.inherit is not None
    if is_for_jobs == bool(options.action or options.savestate is not None):
        parser.error("give --score, --inherit or both, or else one of the other actions")
    if is_for_jobs != bool(options.jobs):
        parser.error("name the jobs" if is_for_jobs else "only --score and --inherit take jobs")
    if is_for_jobs:
        return _change_jobs(parser, options)
    scheduler = connect("scheduler", options.debug)
    if options.savestate is not None:
        news = scheduler.call("save")
        parser.warn(f"{options.savestate} is not written; 'cobaltlike backup' makes a copy")
        _report(options, {"message": news}, news)
    elif options.action == "reread":
        connect("queue-manager", options.debug).call("define_user_utility_functions")
        news = "Each queue's formula is in force as soon as cqadm --policy has set it."
        _report(options, {"message": news}, news)
    else:
        if options.action != "status":
            scheduler.call(options.action)
        enabled = scheduler.call("sched_status")
        state = "ENABLED" if enabled else "DISABLED"
        _report(options, {"enabled": enabled}, f"Job Scheduling: {state}")
    return 0


def _parser(program: str) -> Parser:
    parser = Parser(program, __doc__)
    add = parser.add_argument
    group = parser.add_mutually_exclusive_group()
    add("jobs", metavar="JOBID", nargs="*", type=checked(_job), help="'*' stands for every job")
    for flag, action, help in (
        ("--stop", "disable", "start no more jobs; running ones go on"),
        ("--start", "enable", "start jobs again"),
        ("--status", "status", "say whether jobs are started"),
        ("--reread-policy", "reread", "for Cobalt's scripts: formulas need no rereading"),
    ):
        group.add_argument(flag, dest="action", action="store_const", const=action, help=help)
    group.add_argument("--savestate", metavar="FILE", help="for Cobalt's scripts: all is saved")
    add("--score", metavar="N", type=checked(_number), help="set it; +N and -N change it")
    add("--inherit", metavar="PART", type=checked(_number), help="of its score, for dependants")
    parser.add_json()
    add_debug(parser)
    return parser


def _job(text: str) -> int | str:
    return text if text == "*" else job_id(text)


def _number(text: str) -> str:
    """It stays text, because its sign has a meaning."""
    try:
        if math.isfinite(float(text)):
            return text.strip()
    except ValueError:
        pass
    raise ValueError(f"{quoted(text)} is not a number")


def _change_jobs(parser: Parser, options: argparse.Namespace) -> int:
    named = list(dict.fromkeys(options.jobs))
    specs = [{"jobid": jobid} for jobid in named]
    changed: dict[str, list[int]] = {}
    # The part first: if it is refused, the same command can be run again.
    if options.inherit is not None:
        updates = {"dep_frac": float(options.inherit)}
        jobs = connect("queue-manager", options.debug).call("set_jobs", specs, updates)
        changed["inheritance fraction"] = [job["jobid"] for job in jobs]
    if options.score is not None:
        changed["scores"] = call_once(
            "queue-manager", "adjust_job_scores", specs, options.score, debug=options.debug
        )
    found = sorted(set.intersection(*map(set, changed.values())))
    if options.json:
        print_json({"jobs": found})
    elif found:
        for what in changed:
            print(f"updating {what} for jobs: {', '.join(map(str, found))}")
    missing = [jobid for jobid in named if jobid not in found and not (jobid == "*" and found)]
    for jobid in missing:
        parser.warn("no jobs matched" if jobid == "*" else f"there is no job {jobid} in the queue")
    return int(bool(missing))


def _report(options: argparse.Namespace, value: dict[str, Any], text: str) -> None:
    if options.json:
        print_json(value)
    else:
        print(printable(text))
