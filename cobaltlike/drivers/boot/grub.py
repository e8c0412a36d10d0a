"""GRUB from the network, which reads grub.cfg-01-<mac> in the folder that is its prefix."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from cobaltlike.drivers.boot.entries import EntryFolder, Insertion, after_kernel_words

_TOKEN = re.compile(
    r"""
    (?P<skipped> \#.* | \\\r?\n )
    | (?P<end> [\n;{}] )
    | (?: \$\{\w+\} | "(?:\\[\s\S]|[^"\\])*" | '[^']*' | \\[^\r\n] | [^\s;{}\\] )+
    """,
    re.VERBOSE,
)
_LOADERS = {"linux", "linuxefi", "linux16"}
_LEADERS = {"if", "elif", "then", "else", "do"}
_OTHER_STARTERS = {
    *("chainloader", "configfile", "source", "multiboot", "multiboot2"),
    *("kfreebsd", "knetbsd", "kopenbsd", "exit", "fwsetup", "halt", "reboot"),
}
# `test -e` finds nothing over the network, and `source` does not tell of a missing file.
_FIND_NODE_FILE = """\
# cobaltlike wrote this for a GRUB that does not look for each node's file by itself.
regexp -s 1:m1 -s 2:m2 -s 3:m3 -s 4:m4 -s 5:m5 -s 6:m6 \\
  '^(..):(..):(..):(..):(..):(..)$' "$net_default_mac"
set own="$prefix/grub.cfg-01-$m1-$m2-$m3-$m4-$m5-$m6"
if cat "$own"; then
  source "$own"
else
  source "$prefix/default"
fi
"""

Command = list[re.Match[str]]


class Grub(EntryFolder):
    """The boot driver for GRUB."""

    class Settings(Struct, frozen=True):
        folder: Path = Path("/tftpboot/grub")

    node_file = "grub.cfg-01-{mac}"
    template = "linux {kernel} {options} BOOTIF=${{net_default_mac}}\ninitrd {initrd}\nboot\n"
    disk_templates: ClassVar = {
        "bios": "linux16 $prefix/{file}\nboot\n",
        "uefi": "chainloader $prefix/{file}\nboot\n",
    }
    shared_files: ClassVar = {"grub.cfg": _FIND_NODE_FILE}

    def __init__(self, settings: Settings, reactor: object) -> None:
        super().__init__(settings.folder)

    def insertions(self, text: str) -> list[Insertion]:
        """An entry is a program, so any of its kernels may be the one that boots."""
        has_mac_line_ends = re.search(r"\r[^\r\n]", text)  # GRUB takes those for no ends at all.
        if has_mac_line_ends or any(map(_starts_no_kernel, _default_items(text))):
            return []
        return [
            after_kernel_words(words)
            for words in _commands(text)
            if len(words) > 1 and words[0][0] in _LOADERS
        ]


def _starts_no_kernel(item: str) -> bool:
    names = {words[0][0] for words in _commands(item) if words}
    return bool(names & _OTHER_STARTERS) and not names & _LOADERS


def _default_items(text: str) -> list[str]:
    """The text of each item of the menu that may boot unattended."""
    items, outside = _split_menu(text)
    commands = [[word[0] for word in words] for words in _commands(outside)]
    if ["boot"] in commands:
        return []
    settings = (re.fullmatch("(?:set )?default=(.*)", " ".join(words)) for words in commands)
    paths = [found[1].strip("\"'") for found in settings if found] or ["0"]
    return [item for path in paths for item in _items_at(path, items)]


def _items_at(path: str, items: list[str]) -> list[str]:
    """A path is a number, a title or an id for each level of the menu, joined by `>`."""
    if "$" in path:
        return items
    name, _, rest = path.partition(">")
    is_named = re.compile(rf"""\S+ .*(?<![\w-]){re.escape(name)}(["']|\s*[{{-])""").match
    named = items[int(name) :] if name.isdecimal() else list(filter(is_named, items))
    chosen = (named or items)[:1]
    if chosen and chosen[0].startswith("submenu"):
        inner, _ = _split_menu(chosen[0].removeprefix("submenu"))
        return _items_at(rest or "0", inner) or chosen
    return chosen


def _split_menu(text: str) -> tuple[list[str], str]:
    """The items at the menu's top level, and all other text."""
    items, outside = [], ""
    start: int | None = None
    depth = end = 0
    for token in _TOKEN.finditer(text):
        if start is None:
            if token[0] in ("menuentry", "submenu"):
                start = token.start()
                outside += text[end:start]
        elif token[0] in "{}":
            depth += 1 if token[0] == "{" else -1
            if depth <= 0:
                items.append(text[start : token.end()])
                start, depth, end = None, 0, token.end()
    return items, outside + text[end:]


def _commands(text: str) -> Iterator[Command]:
    words: Command = []
    for token in _TOKEN.finditer(text):
        if token["end"]:
            yield words
            words = []
        elif not token["skipped"] and (words or token[0] not in _LEADERS):
            words.append(token)
    yield words
