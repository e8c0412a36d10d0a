"""Looks for what would keep a site from working. Each check yields findings."""

from shlex import quote
from typing import NamedTuple


class Finding(NamedTuple):
    """One problem that the doctor found, and how to mend it."""

    area: str
    problem: str
    remedy: str


def shell(*words: object) -> str:
    """A command that can be pasted."""
    return " ".join(quote(str(word)) for word in words)
