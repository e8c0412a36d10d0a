"""Lengths of time, as people write and read them."""

import re

from cobaltlike.parsing.text import quoted

MAX_S = 3650 * 86400

_NUMBER = r"[0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+"
_UNITS_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_CLOCK_FIELDS_S = {2: (3600, 60), 3: (3600, 60, 1), 4: (86400, 3600, 60, 1)}


def parse_duration(text: str, bare_unit_s: float = 1) -> float:
    """Seconds in '90', '1h30m', 'HH:MM', 'HH:MM:SS' or 'DD:HH:MM:SS'."""
    compact = text.strip().lower()
    if re.fullmatch(_NUMBER, compact):
        seconds = float(compact) * bare_unit_s
    elif re.fullmatch(r"[0-9]{1,9}(:[0-9]{1,9}){1,3}", compact):
        fields = compact.split(":")
        units = _CLOCK_FIELDS_S[len(fields)]
        seconds = sum(int(field) * unit for field, unit in zip(fields, units, strict=True))
    elif re.fullmatch(rf"(?:(?:{_NUMBER}) ?[dhms] ?){{1,4}}", compact):
        terms = re.findall(rf"({_NUMBER}) ?([dhms])", compact)
        seconds = sum(float(number) * _UNITS_S[unit] for number, unit in terms)
    else:
        bare = "minutes" if bare_unit_s == 60 else "seconds"
        raise ValueError(f"{quoted(text)} is not a length of time ({bare}, HH:MM:SS or 1h30m)")
    if seconds > MAX_S:
        raise ValueError(f"{quoted(text)} is longer than the limit of ten years")
    return float(seconds)


def as_minutes(seconds: float) -> int | float:
    """Cobalt's unit. Its clients need an int, so a fraction appears only where there is one."""
    if not seconds % 60:  # Rounding is slow, and a listing does this for every job.
        return int(seconds // 60)
    minutes = round(seconds / 60, 9)
    return int(minutes) if minutes == int(minutes) else minutes


def as_clock(seconds: float) -> str:
    """HH:MM:SS."""
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def as_words(seconds: float) -> str:
    """'1h30m', '45s', '0.5s'."""
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    words = ""
    rest = round(seconds)
    for unit, size in _UNITS_S.items():
        count, rest = divmod(rest, size)
        words += f"{count}{unit}" if count else ""
    return words
