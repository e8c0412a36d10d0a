"""iPXE, which looks for no file by itself: the first script chains to <mac>.ipxe."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from cobaltlike.drivers.boot.entries import EntryFolder, Insertion, after_kernel_words

Command = list[re.Match[str]]

_TOKEN = re.compile(
    r"(?P<skipped>#.*|\\\r?\n)|(?P<end>\n|(?:\|\||&&|;)(?!\S))|(?:(?!\\\r?\n)\S)+",
)
_LOADERS = {"kernel", "imgselect", "imgload"}
# Arguments given to one of these replace the loaded ones, so it gets options only if it has some.
_OVERRIDERS = {"imgargs", "boot", "chain", "imgexec"}
_FLAGS_WITH_VALUE = {"-n", "--name", "-t", "--timeout"}
_OTHER_STARTERS = {"sanboot", "exit", "chain", "autoboot"}
_ITEM = re.compile(r"item ((?:(?:-k|--key|-m|--menu)[ =]\S+ |(?:-d|--default) )*)([^-\s]\S*).*")
_NOT_LINUX = re.compile(r"(\.(0|ipxe|k*pxe)|memdisk|wimboot)$", re.IGNORECASE)


class Ipxe(EntryFolder):
    """The boot driver for iPXE."""

    class Settings(Struct, frozen=True):
        folder: Path = Path("/tftpboot/ipxe")

    node_file = "{mac}.ipxe"
    # Under UEFI, an older kernel finds its initrd only by the name on its command line.
    template = (
        "#!ipxe\nkernel {kernel} initrd=initrd {options} BOOTIF=${{netX/mac}}\n"
        "initrd -n initrd {initrd}\nboot\n"
    )
    disk_templates: ClassVar = dict.fromkeys(("bios", "uefi"), "#!ipxe\nchain {file}\n")

    def __init__(self, settings: Settings, reactor: object) -> None:
        super().__init__(settings.folder)

    def insertions(self, text: str) -> list[Insertion]:
        """An entry is a program, so any of its kernels may be the one that boots."""
        if _menu_leaves_linux(text):
            return []
        return [after_kernel_words(words) for words in _commands(text) if _sets_options(words)]


def _menu_leaves_linux(text: str) -> bool:
    """Whether a menu's default item ends the script or boots a disk, before it loads any kernel."""
    commands = [" ".join(word[0] for word in words) for words in _commands(text)]
    items = [found for line in commands if (found := _ITEM.fullmatch(line))]
    default = re.search(r"^choose .*(?:-d|--default)[ =](\S+)", "\n".join(commands), re.MULTILINE)
    marked = [item for item in items if re.search(r"(-d|--default) ", item[1])]
    name = default[1] if default else next((item[2] for item in marked or items), "")
    section = re.search(rf"^\s*:{re.escape(name)}\s((?s:.*))", text, re.MULTILINE) if name else None
    for words in _commands(section[1] if section else ""):
        if _sets_options(words) or (words and words[0][0] == "goto"):
            break
        if words and words[0][0] in _OTHER_STARTERS:
            return True
    return False


def _sets_options(words: Command) -> bool:
    name, *operands = [word[0] for word in words] or [""]
    while operands and operands[0].startswith("-"):
        del operands[: 2 if operands[0] in _FLAGS_WITH_VALUE else 1]
    if not operands or _NOT_LINUX.search(operands[0]):
        return False
    return name in _LOADERS or (name in _OVERRIDERS and len(operands) > 1)


def _commands(text: str) -> Iterator[Command]:
    words: Command = []
    for token in _TOKEN.finditer(text):
        if token["end"]:
            yield words
            words = []
        elif not token["skipped"] and (words or not token[0].startswith(":")):
            words.append(token)
    yield words
