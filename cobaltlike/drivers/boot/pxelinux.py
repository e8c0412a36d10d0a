"""pxelinux, which reads pxelinux.cfg/01-<mac>."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from cobaltlike.drivers.boot.entries import EntryFolder, Insertion, after_kernel_words

Line = list[re.Match[str]]

_MOST_INCLUDES = 100
_WORD = re.compile(r"\S+")
_STARTERS = {"kernel", "linux", "localboot", "com32", "comboot", "config", "pxe", "boot", "bss"}
# KERNEL goes by the file's name, and these are modules, boot sectors, disks and other loaders.
_NOT_LINUX = re.compile(r"(\.(0|bin|bs|bss|c32|cbt|com|img)|memdisk)$", re.IGNORECASE)
# pxelinux also finds a module by its name without the .c32.
_MENU = re.compile(r"(.*/)?(vesa)?menu(\.c32)?", re.IGNORECASE)
_MODULE = re.compile(r"(.*/)?((vesa)?menu|chain|ifcpu(64)?|localboot|mboot|pxechn|sanboot)")


@dataclass
class _Label:
    """The lines of a label that matter here. Those before the first label make a nameless one."""

    name: str = ""
    starter: Line | None = None
    append: Line | None = None
    preferred: bool = False
    is_listed: bool = True  # In the top menu.

    @property
    def starts_linux(self) -> bool:
        match [word[0].lower() for word in self.starter or ()]:
            case ["linux", _, *_]:
                return True
            case ["kernel", file, *_]:
                return _is_linux(file)
        return False

    @property
    def starts_menu(self) -> bool:
        return bool(self.starter and self.starter[1:] and _MENU.fullmatch(self.starter[1][0]))


@dataclass
class _Config:
    """An entry and the files that it includes."""

    common: _Label = field(default_factory=_Label)
    labels: list[_Label] = field(default_factory=list)
    settings: dict[str, Line] = field(default_factory=dict)  # The last line with each keyword.

    def label(self, command: Line | None) -> _Label | None:
        return next((one for one in self.labels if command and one.name == command[1][0]), None)

    def is_set(self, keyword: str, default: bool = False) -> bool:
        line = self.settings.get(keyword)
        return bool(line[1][0].strip("0")) if line else default

    def unattended(self) -> list[_Label | Line | None]:
        """What may boot if nobody presses a key: labels, or command lines. None is not known."""
        first = self.settings.get("ui") or self.settings.get("default")
        later = self.settings.get("ontimeout")
        label = self.label(first)
        after_timeout = self.label(later) or later
        if first is None or (later and self.is_set("prompt")):
            return [after_timeout or self._menu_default()]
        if label.starts_menu if label else _MENU.fullmatch(first[1][0]):
            shows_another_file = label.append if label else first[2:]
            return [None if shows_another_file else after_timeout or self._menu_default()]
        if label or not later:
            return [label or first]
        return [first, after_timeout]  # The second boots if the first names no file.

    def _menu_default(self) -> _Label | None:
        if "ui" in self.settings and (named := self.label(self.settings.get("default"))):
            return named
        listed = [label for label in self.labels if label.is_listed]
        preferred = [label for label in listed if label.preferred]
        return (preferred[-1:] or listed or [self.common])[0]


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
        """Only what boots unattended counts, and that must not be in an included file."""
        config = _parse(self._with_includes(text, set()))
        insertions = []
        for choice in config.unattended():
            if isinstance(choice, _Label) and choice.starts_linux:
                line = choice.append or choice.starter
                insertion = _insertion(choice, config.common)
            elif isinstance(choice, list) and _is_linux(choice[1][0]):
                line = choice if config.is_set("allowoptions", default=True) else None
                insertion = after_kernel_words(choice)
            else:
                return []
            if line is None or line[0].string is not text:
                return []
            insertions.append(insertion)
        return insertions

    def _with_includes(self, text: str, seen: set[str]) -> Iterator[Line]:
        """Like pxelinux, it passes over a file that it cannot read."""
        for line in _lines(text):
            match [word[0].lower() for word in line]:
                case ["include", _, *_] | ["menu", "include", _, *_]:
                    name = (
                        line[1 + (line[0][0].lower() == "menu")][0].removeprefix("::").lstrip("/")
                    )
                    file = self._folder.parent / name
                    with suppress(OSError, ValueError):
                        if name not in seen and len(seen) < _MOST_INCLUDES and file.is_file():
                            seen.add(name)
                            yield from self._with_includes(file.read_text("latin-1"), seen)
                case _:
                    yield line


def _is_linux(file: str) -> bool:
    return not (_NOT_LINUX.search(file) or _MODULE.fullmatch(file))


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


def _parse(lines: Iterable[Line]) -> _Config:
    config = _Config()
    label = config.common
    depth = 0  # Of submenus.
    for line in lines:
        keyword = line[0][0].lower()
        action = line[1][0].lower() if keyword == "menu" and line[1:] else ""
        if keyword == "label":
            label = _Label(_arguments(line), is_listed=not depth)
            config.labels.append(label)
        elif keyword == "append":
            label.append = line
        elif keyword in _STARTERS:
            label.starter = line
        elif action == "default":
            label.preferred = True
        elif action in ("hide", "disable"):
            label.is_listed = False
        elif action in ("begin", "end"):
            label = _Label(is_listed=not depth and action == "begin")  # The submenu's own item.
            config.labels.append(label)
            depth = max(depth + (1 if action == "begin" else -1), 0)
        elif line[1:] and not depth:
            config.settings[keyword] = line
    return config


def _lines(text: str) -> Iterator[Line]:
    """The words of each line, but for the prose between TEXT HELP and ENDTEXT."""
    in_help = False
    for found in re.finditer(r".*\S.*", text):
        line = list(_WORD.finditer(text, *found.span()))
        keyword = line[0][0].lower()
        in_help = keyword == "text" or (in_help and keyword != "endtext")
        if not in_help:
            yield line
