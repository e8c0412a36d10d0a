"""docs/limits.rst, as the tests read it."""

import re
from functools import cache
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/limits.rst"
_UNITS = {
    "": 1,
    "KiB": 2**10,
    "MiB": 2**20,
    "GiB": 2**30,
    "PiB": 2**50,
    "s": 1,
    "min": 60,
    "days": 86400,
}


@cache
def rows():
    """Each row's limit, in bytes, seconds or pieces, by its first cell."""
    found = re.findall(r"(?m)^(\S.*?)  +([0-9][0-9,]*) ?(\w*)(?:  |$)", PAGE.read_text())
    limits = {what: int(number.replace(",", "")) * _UNITS[unit] for what, number, unit in found}
    assert len(limits) == len(found), "two rows have the same words"
    return limits
