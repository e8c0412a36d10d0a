"""Check the settings, permissions, images, daemons, queues, nodes and power controllers.

It changes and switches nothing, and works with the daemons down. Run it as root, or in a lab as
the lab's user. The exit status is 0 if it finds nothing but warnings, and otherwise 1.

examples:
  cobaltlike doctor
  cobaltlike doctor --config lab/cobaltlike.yaml --json
"""

from cobaltlike.admin.doctor.checks import examine
from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.config_option import add_config
from cobaltlike.cli.common.output import print_json
from cobaltlike.parsing.text import counted


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    add_config(parser)
    parser.add_json()
    options = parser.parse_args(arguments)
    findings = list(examine(options.config))
    problems = sum(not finding.is_warning for finding in findings)
    if options.json:
        print_json([finding._asdict() for finding in findings])
    else:
        for finding in findings:
            print(finding.text())
        print(f"{counted(problems, 'problem')} found" if problems else "no problems found")
    return 1 if problems else 0
