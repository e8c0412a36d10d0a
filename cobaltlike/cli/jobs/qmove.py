"""Move jobs that have not started to another queue.

examples:
  qmove short 1000 1001
  qmove long $(qselect -q short -u alice)
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.job_changes import JobChanges


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("queue", metavar="QUEUE", help="where they go")
    parser.add_jobs()
    parser.add_json()
    parser.add_customary()
    options = parser.parse_intermixed_args(arguments)
    if options.queue in ("", "*"):
        parser.error("name one queue")
    changes = JobChanges(parser, options)
    return changes.alter({"queue": options.queue}, "move", lambda job: f"in queue {job['queue']}")
