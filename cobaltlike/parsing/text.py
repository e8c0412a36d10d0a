"""Names, and showing other people's text safely."""

import re
from collections.abc import Iterable
from functools import lru_cache

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,127}")


def is_name(text: str) -> bool:
    """Whether text is harmless as a file name, a command's argument and part of a colon list."""
    return _NAME.fullmatch(text) is not None and ".." not in text


@lru_cache(maxsize=65536)
def natural_key(name: str) -> tuple[tuple[str | int, ...], str]:
    """Sort key that puts n2 before n10."""
    parts = re.split(r"([0-9]{1,200})", name)  # int() refuses very long numbers.
    return tuple(int(part) if i % 2 else part for i, part in enumerate(parts)), name


def printable(text: str) -> str:
    """Spell out whatever a terminal or a log would act on."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(value: object) -> str:
    """A value as an error message shows it: escaped, and cut if it is long."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or the choices."""
    from difflib import get_close_matches  # Only errors pay for this import.

    choices = sorted(known)
    if close := get_close_matches(word[:100], choices, n=1):
        return f"; did you mean {close[0]!r}?"
    return f"; choose from {', '.join(choices)}" if 0 < len(choices) <= 20 else ""


def counted(count: int, noun: str) -> str:
    """'1 node', '2 nodes'."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
