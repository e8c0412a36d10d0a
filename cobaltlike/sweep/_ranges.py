"""Ranges of numbers in a sweep's parameters, as in {from: 1, to: 64, times: 2}."""

import re
from collections.abc import Iterator
from decimal import Decimal

from cobaltlike.config.reader import Section
from cobaltlike.parsing.text import quoted, suggestion

_KEYS = ("from", "to", "step", "times")
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,9})?|\.[0-9]{1,9})")


def numbers_in(section: Section) -> Iterator[str]:
    """Both ends count. The arithmetic is decimal, so three steps of 0.1 make 0.3."""
    entries = section.entries()
    for key in entries.keys() - _KEYS:
        section.fail(f"a range has no key {quoted(key)}{suggestion(key, _KEYS)}")
    if not {"from", "to"} <= entries.keys() or {"step", "times"} <= entries.keys():
        section.fail("a range has 'from' and 'to', and may have either 'step' or 'times'")
    given = {key: _number(entry) for key, entry in entries.items()}
    value, last = given["from"], given["to"]
    step = given.get("step", Decimal("times" not in given))
    factor = given.get("times", Decimal(1))
    if "times" in given and min(value, last, factor) <= 0:
        section.fail("with 'times', all three numbers must be above 0")
    direction = (value * factor + step).compare(value)
    if not direction or direction * (last - value) < 0:
        section.fail(f"it would never get from {value} to {last}; give another 'step' or 'times'")
    while direction * (last - value) >= 0:
        yield f"{(value + 0).normalize():f}"  # Adding turns -0 into 0.
        value = value * factor + step


def _number(section: Section) -> Decimal:
    if not _NUMBER.fullmatch(text := section.read(str)):
        section.fail(f"{quoted(text)} is not a plain number, such as 8 or 0.25")
    return Decimal(text)
