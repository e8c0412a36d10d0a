"""Delete jobs. A running script gets SIGTERM, and SIGKILL after the site's grace.

examples:
  qdel 1000 1001
  qdel '1000[]'
  qdel --reason 'it floods the file server' 1002
  qdel $(qselect -q short)
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.job_changes import JobChanges


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_jobs()
    parser.add_argument("-f", "--force", action="store_true", help="send SIGKILL at once")
    parser.add_argument("--reason", metavar="TEXT", help="why, for their owners and their history")
    parser.add_json()
    parser.add_customary()
    options = parser.parse_intermixed_args(arguments)
    return JobChanges(parser, options).delete()
