"""Run an ended job again, and print the new job's id.

It gets the same script, environment, images and request, whatever has become of the
script's file and however many versions the images have got since. It has no dependencies.
Of an array, the jobs that did not complete are run again, as a new array.

examples:
  cobaltlike resubmit 1000
  cobaltlike resubmit -t 2h '1000[]'
"""

from cobaltlike.cli.common.arguments import Parser, checked, minutes
from cobaltlike.cli.common.output import print_json
from cobaltlike.client._connection import Connection, new_submit_key
from cobaltlike.model.arrays import array_name, job_name
from cobaltlike.parsing.durations import as_minutes


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    help = "an id, or an array as in 1000[]"
    parser.add_argument("job", metavar="JOBID", type=checked(job_name), help=help)
    help = "another walltime: minutes, HH:MM:SS or 1h30m"
    parser.add_argument("-t", "--time", type=checked(minutes), help=help)
    parser.add_argument("-q", "--queue", metavar="QUEUE", help="another queue")
    parser.add_argument("-A", "--project", metavar="PROJECT", help="another project")
    help = "wait for qrls, so that qalter can change more"
    parser.add_argument("--held", action="store_true", help=help)
    parser.add_json()
    options = parser.parse_intermixed_args(arguments)
    updates: dict[str, object] = {"user_hold": options.held}
    if options.time is not None:
        updates["walltime"] = as_minutes(options.time)
    if options.queue:
        updates["queue"] = options.queue
    if options.project is not None:
        updates["project"] = options.project
    key = new_submit_key()
    job = Connection("queue-manager").call("resubmit_job", options.job, key, updates)
    if job["message"]:
        parser.warn(f"warning: {job['message']}")
    if options.json:
        print_json(job)
    else:
        print(array_name(job["jobid"]) if job["array_size"] else job["jobid"])
    return 0
