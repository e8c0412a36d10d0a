"""Hints, by which admins name disks: `serial=S3Z9`, `model=Samsung*,size>=200G`.

A disk must meet every term. Text is matched as a shell pattern, in any case.
"""

import operator
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from cobaltlike.agent.protocol import HINT_KEYS, Disk
from cobaltlike.parsing.sizes import parse_size

_TERM = re.compile(r"(\w+)\s*(>=|<=|!=|=|>|<)\s*(\S.*)")
_ORDERS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


def checked(hint: str) -> str:
    """The hint itself. Raises ValueError if it is not one."""
    _tests(hint)
    return hint


def matches(hint: str, disk: Disk) -> bool:
    return all(test(disk) for test in _tests(hint))


def _tests(hint: str) -> list[Callable[[Disk], bool]]:
    return [_test(term) for term in hint.split(",")]


def _test(term: str) -> Callable[[Disk], bool]:
    if not (found := _TERM.fullmatch(term.strip())) or found[1] not in HINT_KEYS:
        keys = ", ".join(HINT_KEYS)
        raise ValueError(f"{term.strip()!r} is not a disk hint such as serial=S3Z9 (keys: {keys})")
    key, sign, value = found.groups()
    if (key == "size") != (sign in _ORDERS):
        raise ValueError(f"{term.strip()!r}: size takes <, <=, > or >=, and the rest = or !=")
    if key == "size":
        size = parse_size(value)
        return lambda disk: bool(_ORDERS[sign](disk.size, size))
    if key == "rotational":
        if value.lower() not in _TRUTHS:
            raise ValueError(f"{term.strip()!r}: rotational is true or false")
        return lambda disk: (disk.rotational == _TRUTHS[value.lower()]) == (sign == "=")
    pattern = value.lower().removeprefix("/dev/") if key == "name" else value.lower()
    return lambda disk: fnmatchcase(getattr(disk, key).lower(), pattern) == (sign == "=")
