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

    def __init__(self, settings: Settings, reactor: object) -> None:
        super().__init__(settings.folder)

    def insertions(self, text: str) -> list[Insertion]:
        """An entry is a program, so any of its kernels may be the one that boots."""
        return [
            after_kernel_words(words)
            for words in _commands(text)
            if len(words) > 1 and words[0][0] in _LOADERS
        ]


def _commands(text: str) -> Iterator[list[re.Match[str]]]:
    words: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text):
        if token["end"]:
            yield words
            words = []
        elif not token["skipped"] and (words or token[0] not in _LEADERS):
            words.append(token)
    yield words
