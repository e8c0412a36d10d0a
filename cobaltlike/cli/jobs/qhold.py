"""Keep jobs from starting until qrls releases them.

examples:
  qhold 1000 1001
  qhold '1000[]'
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.job_changes import JobChanges


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_jobs()
    parser.add_json()
    parser.add_customary()
    options = parser.parse_intermixed_args(arguments)
    return JobChanges(parser, options).alter({"user_hold": True}, "hold", lambda job: "held")
