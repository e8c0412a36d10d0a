"""Show a job's timeline, or list the latest jobs that have ended.

--record is for the job's owner and admins. It has the 'request' and 'roles' as they were asked
for, and the 'script' with its path, sha256, and text or base64. It also has the 'arguments',
'environment', 'image' with its digest, 'kernel_options', 'networks', 'ids', 'outcome', and
'times' in epoch seconds. 'nodes' has each node's role, attributes and last inspection when the
script started, without the attributes for power, console and BMC.

examples:
  cobaltlike history 1000
  cobaltlike history 1000 --json
  cobaltlike history 1000 --record >record.json
  cobaltlike history '1000[]'
  cobaltlike history -u alice -n 50
"""

from contextlib import suppress
from typing import Any

from cobaltlike.cli.common.arguments import Parser, checked, count
from cobaltlike.cli.common.job_history import start_of
from cobaltlike.cli.common.job_names import ids_of
from cobaltlike.cli.common.job_requests import role_text
from cobaltlike.cli.common.output import hosts, moment, print_fields, print_json, print_table
from cobaltlike.cli.lab._site_log import site_log
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.model.arrays import JobName, array_name
from cobaltlike.parsing.durations import as_clock
from cobaltlike.parsing.text import printable
from cobaltlike.parsing.urls import CONSOLE
from cobaltlike.simulator import swf

_CONSOLE_TIMEOUT_S = 5
_FIELDS = (
    *("jobid", "jobname", "user", "queue", "state", "outcome", "exit_status", "reason", "nodes"),
    *("location", "kernel", "walltime", "command", "outputpath", "errorpath"),
    *("submittime", "starttime", "endtime", "events", "array_id", "array_index"),
    *("where", "alike", "roles", "networks", "begin", "dependencies"),
)


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_jobs("*")
    parser.add_argument("-u", "--user", default="*", help="only this user's jobs")
    parser.add_argument(
        "-n", dest="limit", metavar="N", type=checked(count), default=20, help="how many (20)"
    )
    parser.add_argument(
        "--swf", action="store_true", help="print all in the Standard Workload Format"
    )
    help = "print all that is known of what your job ran, and on what, as JSON"
    parser.add_argument("--record", action="store_true", help=help)
    parser.add_json()
    options = parser.parse_intermixed_args(arguments)
    if options.record:
        if options.swf or not options.jobs:
            parser.error("--record needs a job's id, and does not go with --swf")
        _print_records(options.jobs)
        return 0
    if options.swf:
        if options.jobs or options.json:
            parser.error("--swf goes with neither ids nor --json")
        print("\n".join(swf.write(site_log(options.user))))
        return 0
    wanted = dict.fromkeys(_FIELDS, "*")
    named = ids_of(options.jobs)
    specs = [wanted | {"jobid": jobid} for jobid in named] or [wanted | {"user": options.user}]
    has_arrays = any(isinstance(name, str) for name in options.jobs)
    jobs = Connection("queue-manager").call("get_history", specs, options.limit)
    for job in jobs:
        job["starttime"] = start_of(job)
    if options.jobs and not has_arrays:
        _add_excerpts(jobs)
    if options.json:
        print_json(jobs[0] if len(options.jobs) == 1 and not has_arrays else jobs)
    elif options.jobs and not has_arrays:
        for job in jobs:
            print(end="" if job is jobs[0] else "\n")
            _print_job(job)
    elif jobs:
        _print_table(jobs)
    return 0


def _print_records(names: list[JobName]) -> None:
    """One job's alone, and otherwise a list of them."""
    manager = Connection("queue-manager")
    records = [manager.call("get_record", jobid) for jobid in ids_of(names)]
    print_json(records[0] if len(names) == 1 and isinstance(names[0], int) else records)


def _print_table(jobs: list[dict[str, Any]]) -> None:
    headers = ["JobID", "User", "Ended", "RunTime", "Nodes", "Kernel", "Exit", "Outcome"]
    rows = list(map(_row, jobs))
    if any(job["array_id"] for job in jobs):
        headers.insert(1, "Index")
        for row, job in zip(rows, jobs, strict=True):
            row.insert(1, job["array_index"])
    print_table(headers, rows)


def _needs(job: dict[str, Any]) -> list[tuple[str, object]]:
    """Only those that the job has."""
    lines: list[tuple[str, object]] = [
        ("Array", job["array_id"] and f"{array_name(job['array_id'])}, index {job['array_index']}"),
        ("Where", job["where"]),
        ("Alike", ", ".join(job["alike"])),
        *(("Role", role_text(role)) for role in job["roles"]),
        ("Networks", ", ".join(job["networks"])),
        ("Not before", moment(job["begin"])),
        ("After", job["dependencies"]),
    ]
    return [line for line in lines if line[1]]


def _add_excerpts(jobs: list[dict[str, Any]]) -> None:
    """The last lines of the consoles of nodes that failed. A site need not have the daemon."""
    console = Connection(CONSOLE, patience_s=0, timeout_s=_CONSOLE_TIMEOUT_S)
    with suppress(Fault):
        for job in jobs:
            if excerpts := console.call("get_console_excerpts", job["jobid"]):
                job["console"] = excerpts


def _print_job(job: dict[str, Any]) -> None:
    print_fields(
        [
            ("Job", f"{job['jobid']} of {job['user']}, in queue {job['queue']}"),
            ("Script", job["command"]),
            ("Nodes", f"{hosts(job['location']) or job['nodes']} with image {job['kernel']}"),
            *_needs(job),
            ("State", f"{job['outcome'] or job['state']}: {job['reason']}"),
            ("Exit status", job["exit_status"]),
            ("Output", job["starttime"] and job["outputpath"]),
        ]
    )
    print()
    events = ([moment(event["time"]), event["state"], event["reason"]] for event in job["events"])
    print_table(["Time", "State", "Event"], events)
    for excerpt in job.get("console", ()):
        heading = f"{moment(excerpt['time'])}  {excerpt['node']} {excerpt['reason']}"
        print(f"\n{printable(heading)}; the last lines of its console were:")
        for line in excerpt["lines"]:
            print(f"    {printable(line)}")


def _row(job: dict[str, Any]) -> list[object]:
    ran = job["starttime"] and job["endtime"] and as_clock(job["endtime"] - job["starttime"])
    rest = (job[key] for key in ("nodes", "kernel", "exit_status", "outcome"))
    return [job["jobid"], job["user"], moment(job["endtime"]), ran, *rest]
