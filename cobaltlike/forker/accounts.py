"""What the forker needs of the host's accounts. Its own loop never looks one up."""

import ctypes
import os
import pwd
import re
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_DAY_S = 86400
_LOOK_UP_TIMEOUT_S = 20
_SOURCES = re.compile(r"^\s*(?:passwd|group|initgroups|shadow)\s*:([^#\n]*)", re.MULTILINE)


class _Shadow(ctypes.Structure):
    """struct spwd, of shadow(5). Dates are in days since 1970, and an empty field is -1."""

    _fields_ = (
        ("name", ctypes.c_void_p),
        ("password", ctypes.c_void_p),
        ("changed", ctypes.c_long),
        ("min_days", ctypes.c_long),
        ("max_days", ctypes.c_long),
        ("warning_days", ctypes.c_long),
        ("inactive_days", ctypes.c_long),
        ("expires", ctypes.c_long),
    )


_getspnam = ctypes.CDLL(None).getspnam
_getspnam.restype = ctypes.POINTER(_Shadow)


def expiry_of(user: str) -> float | None:
    """When an account's date of expiry, or its password's period of inactivity, closes it.

    A locked password does not close an account, since its user may log in with a key.
    """
    if not (found := _getspnam(os.fsencode(user))):
        return None
    entry = found.contents
    days = [entry.expires] if entry.expires >= 0 else []
    if entry.changed > 0 and entry.max_days >= 0 and entry.inactive_days >= 0:
        days.append(entry.changed + entry.max_days + entry.inactive_days + 1)
    return float(_DAY_S * min(days)) if days else None


def expiries_of(users: Iterable[str]) -> dict[str, float | None]:
    """The expiry of each of these users who exists. If a look-up hangs, this process is killed."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    expiries = {}
    for user in users:
        signal.alarm(_LOOK_UP_TIMEOUT_S)
        with suppress(KeyError):
            pwd.getpwnam(user)
            expiries[user] = expiry_of(user)
    return expiries


def load_libraries() -> None:
    """Load the name service's libraries, which each fork would otherwise load again.

    A look-up would load them too, but it may wait for a directory server.
    """
    with suppress(OSError):
        sources = " ".join(_SOURCES.findall(Path("/etc/nsswitch.conf").read_text(errors="replace")))
        for source in set(filter(str.isidentifier, sources.split())):
            with suppress(OSError):
                ctypes.CDLL(f"libnss_{source}.so.2")
