"""Change jobs that have not started. 'cobaltlike extend' gives a running job more time.

--role replaces all of a job's roles. An empty --role, --where, --alike or --network
removes what the job has. --put and --get replace and clear its lists likewise.

examples:
  qalter -n 4 -t 2:00:00 1000
  qalter -t +30 1000 1001
  qalter --dependencies none '1002[]'
"""

import re
from collections import defaultdict

from cobaltlike.cli.common.arguments import Parser, checked, minutes
from cobaltlike.cli.common.job_changes import ChangeResult, Job, JobChanges
from cobaltlike.cli.common.job_names import spec_of
from cobaltlike.cli.jobs._options import add_alterable, alterable_fields
from cobaltlike.model.arrays import JobName, array_name
from cobaltlike.parsing.durations import as_clock, as_minutes
from cobaltlike.parsing.text import counted

_EXTEND = "; 'cobaltlike extend {jobid} TIME' gives it more time"


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__, add_help=False, usage="%(prog)s FLAG... JOBID...")
    parser.add_argument("--help", action="help", help="show this")
    parser.add_jobs()
    help = "walltime: minutes, HH:MM:SS or 1h30m; with + or -, so much more or less"
    parser.add_argument("-t", "--time", type=checked(_signed), help=help)
    add_alterable(parser)
    help = "give up a score that an admin has granted"
    parser.add_argument("--defer", action="store_true", help=help)
    parser.add_json()
    parser.add_customary("-v", "--verbose")
    options = parser.parse_intermixed_args(["--help"] if arguments == ["-h"] else _glued(arguments))
    updates = {key: value for key, value in alterable_fields(options).items() if value is not None}
    if not (updates or options.time or options.defer):
        parser.error("say what to change, such as -t 30")
    if options.nodecount or options.roles:
        updates.setdefault("procs", None)  # It follows the nodes.
    changes = JobChanges(parser, options, _EXTEND if options.time else "")
    if not options.time:
        return changes.alter(updates, "alter", lambda job: "altered", defer=options.defer)
    sign, seconds = options.time
    if not sign:
        updates["walltime"] = as_minutes(seconds)
        return changes.alter(updates, "alter", _with_walltime, defer=options.defer)
    results = _shift_walltimes(changes, sign * seconds, updates, options.defer)
    return changes.conclude(results, "alter", _with_walltime)


def _shift_walltimes(
    changes: JobChanges, by_s: float, updates: Job, defer: bool
) -> list[ChangeResult]:
    """The call gives each job's new walltime in full, so that it can be repeated."""
    wanted = {"walltime": "*", "array_id": "*", "is_active": False}
    jobs = changes.manager.call("get_jobs", [spec_of(name) | wanted for name in changes.names])
    outcomes: dict[int, ChangeResult] = {}
    edits = []
    for job in jobs:
        jobid = job["jobid"]
        had_s = 60 * job["walltime"]
        if had_s + by_s <= 0:
            outcomes[jobid] = f"job {jobid} has a walltime of only {as_clock(had_s)}"
        else:
            walltime = {"walltime": as_minutes(had_s + by_s)}
            edits.append({"name": jobid, "updates": updates | walltime, "defer": defer})
    results = changes.manager.call("alter_each", edits)
    outcomes |= {edit["name"]: result for edit, result in zip(edits, results, strict=True)}
    by_name: dict[JobName, list[ChangeResult]] = defaultdict(list)
    for job in jobs:
        by_name[job["jobid"]].append(outcomes[job["jobid"]])
        if job["array_id"]:
            by_name[array_name(job["array_id"])].append(outcomes[job["jobid"]])
    return [_merged(by_name[name]) for name in changes.names]


def _merged(results: list[ChangeResult]) -> ChangeResult:
    """Of an array's jobs."""
    changed = [job for result in results if isinstance(result, list) for job in result]
    refusal = next((result for result in results if isinstance(result, str)), None)
    if refusal and changed:
        return f"{refusal}; {counted(len(changed), 'other job')} of its array did change"
    return refusal or changed


def _with_walltime(job: Job) -> str:
    return f"altered (walltime {as_clock(60 * job['walltime'])})"


def _glued(arguments: list[str]) -> list[str]:
    """argparse would take the value in '-t -1:30' for a flag."""
    words: list[str] = []
    for word in arguments:
        if words[-1:] in (["-t"], ["--time"]) and re.match(r"-[0-9]", word):
            words[-1] = f"--time={word}"
        else:
            words.append(word)
    return words


def _signed(text: str) -> tuple[int, float]:
    sign = {"+": 1, "-": -1}.get(text[:1], 0)
    return sign, minutes(text[abs(sign) :])
