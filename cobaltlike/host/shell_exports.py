"""An environment, as lines for a POSIX shell on a node."""

import shlex
from collections.abc import Mapping


def exports(env: Mapping[str, str]) -> list[str]:
    """A line for each variable. Those whose names no shell takes are left out."""
    # `command` keeps the shell alive when a name is one of its own, and read-only.
    return [
        f"command export {name}={shlex.quote(value)} 2>/dev/null"
        for name, value in env.items()
        if name.isascii() and name.isidentifier()
    ]
