"""Serve DHCP and TFTP to the nodes, as system.netboot in the settings says.

The unit cobaltlike-dnsmasq runs this, as root. It follows the inventory by itself.

examples:
  cobaltlike dnsmasq
"""

import signal
import sys

from cobaltlike.admin.netboot.dnsmasq import serve
from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.config_option import add_config
from cobaltlike.config.settings import load_settings


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    add_config(parser)
    options = parser.parse_args(arguments)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    serve(load_settings(options.config))
