"""--export, which passes variables of qsub's own environment on to a job."""

import os
import re
from collections.abc import Callable, Sequence

from cobaltlike.faults import Fault
from cobaltlike.parsing.text import quoted

ALL, NONE = "ALL", "NONE"

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
#: These describe this host, this login or the job that qsub runs in, or hold the user's token.
_LOCAL = (
    r"(COBALT|COBALTLIKE|SSH|XDG_SESSION|DBUS|SUDO)_.*|HOME|USER|LOGNAME|SHELL|HOSTNAME|DISPLAY"
    r"|XAUTHORITY|XDG_RUNTIME_DIR|TMPDIR|PWD|OLDPWD|SHLVL|_"
)
#: XML cannot carry these, and the surrogates stand for bytes that are not UTF-8.
_UNSENDABLE = "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"


def variable_names(text: str) -> list[str]:
    names = [name for name in re.split(r"[,:\s]", text) if name]
    for name in names:
        if not re.fullmatch(_NAME, name):
            hint = "; to set one, use --env NAME=VALUE" if "=" in name else ""
            raise ValueError(f"{quoted(name)} is not ALL or the name of a variable{hint}")
    return names


def exported(names: Sequence[str], warn: Callable[[str], None]) -> dict[str, str]:
    """NONE cancels the names before it, such as those on a #COBALT line."""
    env: dict[str, str] = {}
    for name in names:
        if name == NONE:
            env.clear()
        elif name == ALL:
            env |= _portable(warn)
        elif name in os.environ:
            env[name] = os.environ[name]
        else:
            raise Fault(f"--export: {name} is not set here")
    return env


def _portable(warn: Callable[[str], None]) -> dict[str, str]:
    """Bash's exported functions have no proper names, and are left out too."""
    names = [name for name in os.environ if re.fullmatch(f"(?!({_LOCAL})$){_NAME}", name)]
    if odd := [name for name in names if re.search(_UNSENDABLE, os.environ[name])]:
        warn(f"warning: not passed on, since they are not plain text: {', '.join(sorted(odd))}")
    return {name: os.environ[name] for name in names if name not in odd}
