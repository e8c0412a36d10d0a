"""The kernels and initrds that a boot entry names."""

import re
from collections.abc import Iterator
from pathlib import Path

_COMMAND = re.compile(
    r"^[ \t]*(kernel|com32|(?:linux|initrd)(?:efi|16)?|append)[ \t]+(.*)", re.I | re.M
)
_HELP = re.compile(r"^\s*text\s+help\b.*?^\s*endtext\b", re.I | re.M | re.S)
_FLAGS = re.compile(r"(?:(?:-n|--name|-t|--timeout)\s+\S+\s+|-\S+\s+)*")
#: A URL, a device or a variable, which only the loader can resolve.
_ELSEWHERE = re.compile(r"[:$(]")
#: The lab's simulated nodes act on these options, and load no kernel.
_SIMULATED = re.compile(r"\slab\.(build|boot)(?!\S)")


def files_named(entry: Path, loader: str) -> list[Path]:
    """The TFTP root is taken to be the folder above the entry's."""
    text = _HELP.sub("", entry.read_text(errors="replace"))
    if _SIMULATED.search(text):
        return []
    names = (name.strip("\"'") for name in _names(text, loader))
    return [
        # iPXE starts from the script's own folder.
        (entry.parent if loader == "ipxe" and name[0] != "/" else entry.parent.parent)
        / name.lstrip("/")
        for name in dict.fromkeys(names)
        if name and not _ELSEWHERE.search(name)
    ]


def _names(text: str, loader: str) -> Iterator[str]:
    for keyword, rest in _COMMAND.findall(text):
        words = _FLAGS.sub("", rest, count=1).partition("#")[0].rstrip("\\\r ").split()
        if keyword.lower().startswith("initrd") and loader != "ipxe":
            yield from (name for word in words for name in word.split(","))
        elif keyword.lower() != "append":
            yield from words[:1]
        if loader == "pxelinux":
            for word in words:
                if word.startswith("initrd="):
                    yield from word.removeprefix("initrd=").split(",")
