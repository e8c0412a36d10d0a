"""Makes what a node wrote safe for a terminal: as plain text, or with harmless sequences left in.

Both work by what they let through, so a sequence that they do not know is never passed on.
"""

import codecs
import re

#: Control characters, but for tab, newline, return, backspace and ESC; and those that reorder text.
_CONTROL = r"[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]"
_STRING = r"[\]PX^_][^\x07\x1b\r\n]{0,1000}"  # A title, the clipboard, and the like.
_CSI = r"\[[0-?]{0,100}[ -/]{0,4}"
_SEQUENCE = re.compile(rf"\x1b(?:{_STRING}|{_CSI}[@-~]|[ -/]{{0,4}}[0-~])?|{_CONTROL}+")
_UNFINISHED = re.compile(rf"\x1b(?:{_STRING}|{_CSI}|[ -/]{{0,4}})\Z")
_MODE = r"(?:1|7|25|47|1047|1048|1049|2004)"
_HARMLESS = re.compile(
    rf"""\x1b(?:
        \[ (?:[0-9]{{0,4}} (?:;[0-9]{{0,4}})?) [@A-HKLMPSTXZ`abdefr]  # Move, insert and delete.
      | \[ [012]? J                        # Erase the screen, but not the lines scrolled away.
      | \[ [0-9;:]{{0,60}} m               # Colours.
      | \[ \? {_MODE} (?:;{_MODE})* [hl]   # Cursor, wrapping, second screen, marked paste.
      | \[ 4 [hl] | \[ [su] | [78DEM=>] | \( [B0]
    )""",
    re.VERBOSE,
)
_LINE_END = re.compile(r"\r*\n\r*|\r+")
_RETURNS = re.compile(r"\r+")


def plain(data: bytes) -> str:
    """Text with no control character but tabs and newlines."""
    text = _UNFINISHED.sub("", data.decode(errors="replace"))
    text = _LINE_END.sub("\n", _RETURNS.sub("\r", _SEQUENCE.sub("", text)))
    return "\n".join(map(_with_backspaces_applied, text.split("\n"))) if "\b" in text else text


def _with_backspaces_applied(line: str) -> str:
    if "\b" not in line:
        return line
    kept: list[str] = []
    for character in line:
        if character != "\b":
            kept.append(character)
        elif kept:
            kept.pop()
    return "".join(kept)


class LiveFilter:
    """Lets through what a shell or an editor needs to draw, in whole sequences only."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""

    def feed(self, data: bytes) -> str:
        text = self._unfinished + self._decoder.decode(data)
        unfinished = _UNFINISHED.match(text, max(text.rfind("\x1b"), 0))
        self._unfinished = unfinished[0] if unfinished else ""
        return _SEQUENCE.sub(_if_harmless, text.removesuffix(self._unfinished))


def _if_harmless(sequence: re.Match[str]) -> str:
    return sequence[0] if _HARMLESS.fullmatch(sequence[0]) else ""
