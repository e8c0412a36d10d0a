"""Print the ids of the jobs that match every flag, one on each line.

examples:
  qselect -q short -n 2
  qrls $(qselect -u alice -h user_hold)
"""

from cobaltlike.cli.common.arguments import Parser, checked, count, minutes
from cobaltlike.cli.common.output import print_json
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.durations import as_minutes
from cobaltlike.parsing.text import quoted, suggestion

_FIELDS = ("state", "nodes", "walltime", "queue", "project", "user", "mode")


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__, add_help=False)
    add = parser.add_argument
    add("--help", action="help", help="show this")
    add("-h", "--held", dest="state", type=checked(_state), help="in this state, held or not")
    add("-n", "--nodecount", dest="nodes", type=checked(count), help="with so many nodes")
    add("-t", "--time", dest="walltime", type=checked(_walltime), help="with this walltime")
    add("-q", "--queue", help="in this queue")
    add("-A", "--project", help="for this project")
    add("-u", "--user", help="of this user")
    add("--mode", help="with this mode")
    parser.add_json()
    parser.add_customary("-v", "--verbose")
    options = vars(parser.parse_args(["--help"] if arguments == ["-h"] else arguments))
    spec = {field: "*" if options[field] is None else options[field] for field in _FIELDS}
    jobs = Connection("queue-manager").call("get_jobs", [{"jobid": "*"} | spec])
    if options["json"]:
        print_json(jobs)
    else:
        print("".join(f"{job['jobid']}\n" for job in jobs), end="")
    return 0


def _state(text: str) -> str:
    from cobaltlike.model.jobs import JobState  # Slow to import, and often not needed.

    known = [*(state.value for state in JobState if state is not JobState.DONE), "maxrun_hold"]
    if text not in known:
        raise ValueError(f"{quoted(text)} is no state{suggestion(text, known)}")
    return text


def _walltime(text: str) -> float:
    return as_minutes(minutes(text))
