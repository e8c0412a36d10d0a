"""Wait until jobs have ended, however they end. Carries on while the daemons are out of reach.

examples:
  cqwait $(qsub -n 2 -t 30 job.sh)
  cqwait --start 1000
  cqwait '1000[]'
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.job_names import ids_of
from cobaltlike.cli.jobs._watch import JobWatch
from cobaltlike.client._connection import Connection


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_jobs("*")
    parser.add_argument("--start", action="store_true", help="only until they have nodes")
    parser.add_customary("-r")
    options = parser.parse_intermixed_args([word for word in arguments if word != "*"])
    jobids = ids_of(options.jobs)
    if "*" in arguments:
        jobids = [
            j["jobid"] for j in Connection("queue-manager").call("get_jobs", [{"jobid": "*"}])
        ]
    elif not jobids:
        parser.error("name the jobs, or '*' for all that are in the queue now")
    JobWatch(parser).wait(jobids, {"is_active": False} if options.start else {})
    return 0
