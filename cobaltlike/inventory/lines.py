"""Cutting configuration files into lines or tokens, without their comments."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cobaltlike.inventory.listing import Listing

_TOKEN = re.compile(r'"(?P<string>(?:[^"\\\n]|\\.)*)"|#.*|(?P<bare>[{};,"]|[^\s{};,"#]+)')
_SAMPLE_LINES = 200


class Token(NamedTuple):
    """A word, a quoted string or a mark in a configuration file."""

    line: int
    text: str
    is_string: bool

    @property
    def word(self) -> str:
        """A keyword or a mark. Nothing in quotes is either."""
        return "" if self.is_string else self.text.lower()


def content_lines(text: str) -> Iterator[tuple[int, str]]:
    """The number and text of each line that is more than a comment."""
    for number, line in enumerate(text.split("\n"), 1):
        if content := line.partition("#")[0].strip():
            yield number, content


def mostly(text: str, test: Callable[[str], object]) -> bool:
    """Whether half the lines pass, so that a few mistakes do not hide a file's format."""
    sample = [line for _, line in content_lines(text)][:_SAMPLE_LINES]
    return bool(sample) and 2 * sum(bool(test(line)) for line in sample) >= len(sample)


def tokens(text: str, listing: Listing) -> list[Token]:
    """Words, quoted strings and the marks { } ; and comma."""
    found = []
    for number, line in enumerate(text.split("\n"), 1):
        for match in _TOKEN.finditer(line):
            if match["bare"] == '"':
                with listing.at(number):
                    raise ValueError("a quotation mark is not closed")
                break
            if match.lastgroup:
                found.append(Token(number, match[match.lastgroup], match.lastgroup == "string"))
    listing.check()
    return found
