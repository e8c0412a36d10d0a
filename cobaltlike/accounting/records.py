"""A line of Cobalt's accounting logs, which is PBS's: `date time;TYPE;id;key=value ...`."""

import re
import time
from collections.abc import Mapping
from functools import lru_cache

from cobaltlike.parsing.text import printable

Value = str | float | tuple[str, ...] | None

_needs_quotes = re.compile(r"""[ ,;"'\\]""").search
# Cobalt's own parser starts a field at any " key=", be it in quotes or not.
_LIKE_A_KEY = re.compile(r"( [^ =]*)=")


def as_line(now: float, kind: str, subject: object, fields: Mapping[str, Value]) -> str:
    pairs = " ".join([f"{key}={_value(fields[key])}" for key in sorted(fields)])
    return f"{_local(int(now), '%m/%d/%Y %H:%M:%S')};{kind};{subject};{pairs}\n"


def as_day(now: float) -> str:
    return _local(int(now), "%Y%m%d")


def as_elapsed(seconds: float) -> str:
    """H:MM:SS."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


@lru_cache(maxsize=2)
def _local(second: int, form: str) -> str:
    return time.strftime(form, time.localtime(second))


def _value(value: Value) -> str:
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, tuple):
        return ",".join(map(_text, value))
    return str(round(value, 2) if isinstance(value, float) else value)


def _text(text: str) -> str:
    if text.isprintable() and not _needs_quotes(text):
        return text
    text = printable(text.replace("\\", "\\\\").replace('"', '\\"')).replace(";", r"\x3b")
    return '"' + _LIKE_A_KEY.sub(r"\1\\x3d", text) + '"'
