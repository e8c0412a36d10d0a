"""Delete jobs. A running script gets SIGTERM, and SIGKILL after the site's grace.

examples:
  qdel 1000 1001
  qdel '1000[]'
  qdel $(qselect -q short)
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.job_changes import JobChanges


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_jobs()
    parser.add_argument("-f", "--force", action="store_true", help="send SIGKILL at once")
    parser.add_json()
    parser.add_customary()
    options = parser.parse_intermixed_args(arguments)
    return JobChanges(parser, options).delete()
