"""Copy the databases and accounting logs, as they are at one moment, into a file.

The daemons may be running. The file holds jobs' environments and the digests of users' tokens, so
only its owner can read it. It does not hold the settings, the secrets or the images.

examples:
  cobaltlike backup /var/backups/cobaltlike-monday.tar.gz
  cobaltlike backup /var/backups
"""

import time
from pathlib import Path

from cobaltlike.admin.backups import take
from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.config_option import add_config
from cobaltlike.config.settings import load_settings


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("target", metavar="PATH", type=Path, help="a new file, or a folder for one")
    add_config(parser)
    options = parser.parse_args(arguments)
    target = options.target
    if target.is_dir():
        target /= time.strftime("cobaltlike-%Y%m%d-%H%M%S.tar.gz")
    take(load_settings(options.config), target)
    print(target)
    return 0
