"""Give a running job more time, unless that delays a protected job or enters a reservation.

examples:
  cobaltlike extend 1000 30
  cobaltlike extend 1000 2h
"""

from cobaltlike.cli.common.arguments import Parser, checked, job_id, minutes
from cobaltlike.cli.common.output import moment
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.parsing.durations import as_minutes, as_words


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("job", metavar="JOBID", type=checked(job_id), help="one job's id")
    help = "how much more: minutes, HH:MM:SS or 1h30m"
    parser.add_argument("more_s", metavar="TIME", type=checked(minutes), help=help)
    options = parser.parse_args(arguments)
    spec = {"jobid": options.job, "walltime": "*", "starttime": "*"}
    if not (jobs := Connection("queue-manager").call("get_jobs", [spec])):
        raise Fault(f"there is no job {options.job} in the queue")
    walltime_s = 60 * jobs[0]["walltime"] + options.more_s
    Connection("scheduler").call("extend_job", options.job, as_minutes(walltime_s))
    (job,) = Connection("queue-manager").call("get_history", [spec])
    end = moment(float(job["starttime"]) + walltime_s)
    print(f"{options.job}: the walltime is now {as_words(walltime_s)}, until {end}")
    return 0
