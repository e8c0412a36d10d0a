"""pxelinux, which reads pxelinux.cfg/01-<mac>."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from cobaltlike.drivers.boot.entries import EntryFolder, Insertion, after_kernel_words

Line = list[re.Match[str]]

_WORD = re.compile(r"\S+")
_STARTERS = {"kernel", "linux", "localboot", "com32", "comboot", "config", "pxe", "boot", "bss"}
# KERNEL goes by the file's name, and these are modules, boot sectors, disks and other loaders.
_NOT_LINUX = re.compile(r"(\.(0|bin|bs|bss|c32|cbt|com|img)|memdisk)$", re.IGNORECASE)


@dataclass
class _Label:
    """The lines of a label that matter here. Those before the first label make a nameless one."""

    name: str = ""
    starter: Line | None = None
    append: Line | None = None
    preferred: bool = False

    @property
    def starts_linux(self) -> bool:
        match [word[0].lower() for word in self.starter or ()]:
            case ["linux", _, *_]:
                return True
            case ["kernel", file, *_]:
                return not _NOT_LINUX.search(file)
        return False


class Pxelinux(EntryFolder):
    """The boot driver for pxelinux."""

    class Settings(Struct, frozen=True):
        folder: Path = Path("/tftpboot/pxelinux.cfg")

    node_file = "01-{mac}"
    template = (
        "DEFAULT linux\nLABEL linux\n  KERNEL {kernel}\n  APPEND initrd={initrd} {options}\n"
        "  IPAPPEND 2\n"
    )
    root = ""
    disk_templates: ClassVar = {"bios": "DEFAULT disk\nLABEL disk\n  LINUX {folder}/{file}\n"}

    def __init__(self, settings: Settings, reactor: object) -> None:
        super().__init__(settings.folder)

    def insertions(self, text: str) -> list[Insertion]:
        """Only the label that boots unattended counts."""
        default, (common, *labels) = _parse(text)
        wanted = default[1][0] if default else None
        label = next((label for label in labels if label.name == wanted), None)
        if label is None and default and not _NOT_LINUX.search(default[1][0]):
            return [after_kernel_words(default)]  # DEFAULT may hold a whole command line.
        label = label or next((one for one in labels if one.preferred), (*labels, common)[0])
        return [_insertion(label, common)] if label.starts_linux else []


def _insertion(label: _Label, common: _Label) -> Insertion:
    if label.append and _arguments(label.append) != "-":
        return after_kernel_words(label.append)
    # A label's last APPEND wins, and hides the common one.
    last = label.append or label.starter
    assert last is not None
    inherited = _arguments(common.append) if common.append and not label.append else ""
    return Insertion(last[-1].end(), f"\n  APPEND {inherited}".rstrip() + " ")


def _arguments(line: Line) -> str:
    return " ".join(word[0] for word in line[1:])


def _parse(text: str) -> tuple[Line | None, list[_Label]]:
    default, labels = None, [_Label()]
    for line in _lines(text):
        keyword = line[0][0].lower()
        if keyword == "default" and len(line) > 1:
            default = line
        elif keyword == "label":
            labels.append(_Label(_arguments(line)))
        elif keyword == "append":
            labels[-1].append = line
        elif keyword in _STARTERS:
            labels[-1].starter = line
        elif keyword == "menu" and _arguments(line).lower() == "default":
            labels[-1].preferred = True
    return default, labels


def _lines(text: str) -> Iterator[Line]:
    """The words of each line, but for the prose between TEXT HELP and ENDTEXT."""
    in_help = False
    for found in re.finditer(r".*\S.*", text):
        line = list(_WORD.finditer(text, *found.span()))
        keyword = line[0][0].lower()
        in_help = keyword == "text" or (in_help and keyword != "endtext")
        if not in_help:
            yield line
