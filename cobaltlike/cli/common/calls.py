"""Calls that are shown as they are made, and calls that must not be made twice."""

import json
import sys
from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Unavailable


class _Shown(Connection):
    def call(self, method: str, *arguments: Any) -> Any:
        print(f"{method}({', '.join(map(json.dumps, arguments))})", file=sys.stderr)
        return super().call(method, *arguments)


def add_debug(parser: Parser, short: bool = True) -> None:
    flags = ["-d", "--debug"] if short else ["--debug"]
    parser.add_argument(*flags, action="store_true", help="show each call to a daemon")


def connect(component: str, debug: bool, **options: Any) -> Connection:
    return (_Shown if debug else Connection)(component, **options)


def call_once(component: str, method: str, *arguments: Any, debug: bool = False) -> Any:
    """Wait for a daemon that is restarting, as every call does, and then ask a single time."""
    Connection(component).call("ping")
    try:
        return connect(component, debug, patience_s=0).call(method, *arguments)
    except Unavailable as fault:
        raise Unavailable(
            f"{fault}; {method} may have taken effect, and was not repeated"
        ) from None
