"""Release jobs from a user's hold, or from their dependencies.

examples:
  qrls 1000 1001
  qrls --dependencies 1002
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.job_changes import JobChanges, after_release


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_jobs()
    parser.add_argument("--dependencies", action="store_true", help="drop their dependencies")
    parser.add_json()
    parser.add_customary()
    options = parser.parse_intermixed_args(arguments)
    no_parents = dict.fromkeys(["all_dependencies", "after_any", "after_failure"], "")
    updates: object = no_parents if options.dependencies else {"user_hold": False}
    return JobChanges(parser, options).alter(updates, "release", after_release)
