"""The formats, and telling from its content which one a file has."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from cobaltlike.config.reader import read_text
from cobaltlike.faults import Fault
from cobaltlike.inventory import dhcpd, dnsmasq, ethers, genders, powerman, spreadsheet, yaml_nodes
from cobaltlike.inventory.lines import content_lines
from cobaltlike.inventory.listing import Entry, Listing
from cobaltlike.inventory.signs import doubt, doubt_of_faulty, other_kind


class Format(Protocol):
    """A module that recognises and reads one format of inventory."""

    def recognises(self, text: str) -> bool: ...

    def read(self, text: str, listing: Listing) -> None: ...


#: The first that recognises a file reads it, so those that accept the most come last.
FORMATS: dict[str, Format] = {
    "powerman": powerman,
    "dhcpd": dhcpd,
    "csv": spreadsheet,
    "yaml": yaml_nodes,
    "dnsmasq": dnsmasq,
    "ethers": ethers,
    "genders": genders,
}
HOST_WRITERS: dict[str, Callable[[Entry], str]] = {
    "dnsmasq": dnsmasq.entry_text,
    "dhcpd": dhcpd.entry_text,
}
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
# Copied text and joined files bring these along, and no editor shows them.
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))
_AROUND_COPIED_TEXT = re.compile(r"^(```\w* *|// .*)$", re.MULTILINE)  # A code fence, or a remark.


def read_file(file: Path, format: str | None = None) -> tuple[str, Listing]:
    """The file's format and its nodes. Raises Fault, or BadInventory with every bad line."""
    if file.suffix.lower() in _WORKBOOKS:
        raise Fault(f"{file} is a workbook; save the sheet as CSV, and import that")
    text = _AROUND_COPIED_TEXT.sub("", read_text(file).translate(_INVISIBLE))
    if not any(content_lines(text)):
        raise Fault(f"{file} names no nodes: it has nothing but blank lines and comments")
    if format not in (None, "powerman") and powerman.recognises(text):
        # The other readers quote what they cannot read, and device lines hold logins.
        raise Fault(f"{file} is a powerman.conf; leave out --format")
    is_guessed = format is None
    format = format or _recognise(text, file)
    listing = Listing(file)
    try:
        FORMATS[format].read(text, listing)
        listing.check()
    except Fault:
        if is_guessed and (reason := doubt_of_faulty(text, format, listing)):
            raise Fault(f"{file} {reason}") from None
        raise
    if is_guessed and (reason := doubt(text, format, listing)):
        raise Fault(f"{file} {reason}")
    if not listing.entries:
        raise Fault("; ".join([f"{file}, read as {format}, names no nodes", *listing.notes[:3]]))
    return format, listing


def _recognise(text: str, file: Path) -> str:
    for name, format in FORMATS.items():
        if format.recognises(text):
            return "yaml" if name != "yaml" and yaml_nodes.is_certain(text) else name
    if yaml_nodes.is_certain(text):
        return "yaml"
    if kind := other_kind(text):
        raise Fault(f"{file} is no inventory: {kind}")
    raise Fault(
        f"{file} is no inventory, or we cannot tell the format; give a table a header row such as "
        f"name,mac,address, or choose a --format from {', '.join(sorted(FORMATS))}"
    )
