"""Change jobs that have not started. 'cobaltlike extend' gives a running job more time.

examples:
  qalter -n 4 -t 2:00:00 1000
  qalter -t +30 1000 1001
  qalter --dependencies none '1002[]'
"""

import re

from cobaltlike.cli._arguments import Parser, checked, minutes
from cobaltlike.cli._each_job import Changes, Job
from cobaltlike.cli._job_options import add_alterable, alterable_fields
from cobaltlike.core.durations import as_clock, as_minutes
from cobaltlike.core.faults import Fault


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
    if options.nodecount:
        updates.setdefault("procs", None)  # It follows the nodes.
    changes = Changes(parser, options)

    def alter(spec: Job) -> list[Job]:
        call, altered = changes.manager.call, []
        spec = spec | {"is_active": False}
        if options.defer:
            call("adjust_job_scores", [spec], "0")
        if not options.time:
            return list(call("set_jobs", [spec], updates))
        # Each call names its jobs and a sum, so that it can be repeated.
        by_walltime: dict[float, list[Job]] = {}
        for job in call("get_jobs", [spec]):
            walltime = _walltime(job, *options.time)
            by_walltime.setdefault(walltime, []).append(spec | {"jobid": job["jobid"]})
        for walltime, specs in by_walltime.items():
            altered += call("set_jobs", specs, updates | {"walltime": walltime})
        return altered

    def describe(job: Job) -> str:
        return f"altered (walltime {as_clock(60 * job['walltime'])})" if options.time else "altered"

    return changes.make(alter, "alter", describe)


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


def _walltime(job: Job, sign: int, seconds: float) -> float:
    if not sign:
        return as_minutes(seconds)
    if (total_s := 60 * job["walltime"] + sign * seconds) <= 0:
        raise Fault(f"job {job['jobid']} has a walltime of only {as_clock(60 * job['walltime'])}")
    return as_minutes(total_s)
