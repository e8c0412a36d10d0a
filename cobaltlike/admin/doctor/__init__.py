"""Looks for what would keep a site from working. Each check yields findings."""

from shlex import quote
from typing import NamedTuple

from cobaltlike.parsing.text import printable


class Finding(NamedTuple):
    """One problem that the doctor found, and how to mend it."""

    area: str
    problem: str
    remedy: str
    is_warning: bool = False  # The site may work as it is.

    def text(self) -> str:
        heading = f"{self.area}: {'warning: ' * self.is_warning}"
        return f"{heading}{printable(self.problem)}\n    {printable(self.remedy)}"


def shell(*words: object) -> str:
    """A command that can be pasted."""
    return " ".join(quote(str(word)) for word in words)
