"""Import or export nodes, read and list their hardware, or show one with its history.

examples:
  cobaltlike nodes import --dry-run rack.csv
  cobaltlike nodes import --up rack.csv
  cobaltlike nodes import /etc/ethers
  cobaltlike nodes import --power pm /etc/powerman/powerman.conf
  cobaltlike nodes export > nodes.csv
  cobaltlike nodes export --format dnsmasq > /etc/dnsmasq.d/nodes.conf
  cobaltlike nodes inspect 'node[01-08]'
  cobaltlike nodes show node07
  cobaltlike nodes types
"""

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.nodes import _allow_erase, _export, _import, _inspect, _show, _types, _unknown

_ACTIONS = {
    "import": _import.main,
    "export": _export.main,
    "inspect": _inspect.main,
    "show": _show.main,
    "types": _types.main,
    "unknown": _unknown.main,
    "allow-erase": _allow_erase.main,
}


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("action", choices=_ACTIONS, help="each has its own --help")
    action = parser.parse_args(arguments[:1]).action
    return _ACTIONS[action](f"{program} {action}", arguments[1:])
