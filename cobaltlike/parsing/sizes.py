"""Numbers of bytes, as in 512M and 1.5T. Each unit is 1,024 of the one before."""

import re

_UNITS = "KMGTP"
_SIZE = re.compile(
    r"\s*(\d{1,18}(?:\.\d{1,6})?)\s*+(?:([KMGTP])i?)?B?\s*", re.IGNORECASE | re.ASCII
)


def parse_size(text: str) -> int:
    if not (found := _SIZE.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not a size such as 512M or 20G")
    unit = 1 << 10 * (_UNITS.index(found[2].upper()) + 1) if found[2] else 1
    return round(float(found[1]) * unit) if "." in found[1] else int(found[1]) * unit


def as_size(count: int) -> str:
    """A size to about three digits, as in 119M or 1.5G."""
    power = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS))
    if not power:
        return f"{count}B"
    value = count / (1 << 10 * power)
    return f"{round(value, 1 if value < 100 else 0):g}{_UNITS[power - 1]}"
