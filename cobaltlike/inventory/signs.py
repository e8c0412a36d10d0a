"""Whether a file whose format we guessed is about nodes at all.

Much else is a table or YAML, looks like genders, or quotes a line of some format.
"""

import re

from cobaltlike.inventory.lines import content_lines, mostly
from cobaltlike.inventory.listing import Listing

_OF_NODES = re.compile(
    r"\b([0-9a-f]{2}[:-]){5}[0-9a-f]{2}\b"
    r"|\b(mac|ip|ansible_host)[\"']?[:=]|^[- ]*(node|n)[0-9]|^nodes:($| *[\[{])",
    re.IGNORECASE | re.MULTILINE,
)
#: A script, an INI file, or one of keywords in capitals.
_OTHER_FILE = re.compile(r"\A#!|^\[\w+\]$|^[A-Z]{4,} ", re.MULTILINE)
_NODE_KEY = re.compile(
    r"\b(nodes|hosts|machines|servers|computes|inventory)[\"']?: *([\[{#]|$)"
    r"|^[-{ ]*[\"']?(hostname|nodename|fqdn)[\"']?:",
    re.MULTILINE,
)
_SWEEP = re.compile(r"^steps:", re.MULTILINE)
_NODE_ATTRIBUTE = re.compile(
    "rack|room|chassis|cluster|pool|bmc|ipmi|core|cpu|gpu|mem|ram|disk|arch|model|vendor|serial"
    "|compute|login|head|mgmt|storage"
)
_NUMBERED = re.compile(r"[a-zA-Z].*[0-9]|[0-9]+(\.[0-9]+){3}$")
_WORD = re.compile(r"[(\"'`*]*[^\W\d_]+('\w+)?[)\"'`*.,:;!?]*")
_CELLS = re.compile(r"\t|\S[,;|]\S")


def is_inventory(text: str, format: str, listing: Listing) -> bool:
    """For a file that was read without a problem."""
    if format == "yaml" and _NODE_KEY.search(text):
        return True
    if format == "yaml" and _SWEEP.search(text):
        return False
    if _names_nodes(text, format, listing) or "genders" in listing.file.name:
        return True
    if listing.has_nested_values or _OTHER_FILE.search(text):
        return False
    if format == "csv" or not listing.entries:
        return True
    entries = listing.entries.values()
    if not any(entry.name[0].isalpha() for entry in entries):
        return False
    keys = {key for entry in entries for key in entry.values}
    if not keys or any(map(_NODE_ATTRIBUTE.match, keys)):
        return True
    # Many files have lines of a keyword and its value, which genders takes for a node and a flag.
    return format == "genders" and mostly(text, re.compile(r"\S+\s+[a-z][\w-]*[=,]").match)


def is_faulty_inventory(text: str, format: str, listing: Listing) -> bool:
    """For a file that has problems. Whether they are worth telling."""
    lines = [line for _, line in content_lines(text)]
    sentences = sum(map(_is_sentence, lines))
    if sentences > len(listing.entries) and 4 * sentences >= len(lines):
        return False
    is_mostly_read = format == "csv" and len(listing.entries) >= listing.problem_count
    return is_mostly_read or _names_nodes(text, format, listing)


def _is_sentence(line: str) -> bool:
    words = line.split()
    plain = sum(bool(_WORD.fullmatch(word)) for word in words)
    return plain >= 4 and 2 * plain > len(words) and not _CELLS.search(line)


def _names_nodes(text: str, format: str, listing: Listing) -> bool:
    if format not in ("csv", "yaml", "genders"):
        return True  # The others have their own keywords, or MACs.
    if _OF_NODES.search("\n".join(line for _, line in content_lines(text))):
        return True
    entries = listing.entries.values()
    numbered = sum(bool(_NUMBERED.match(entry.name)) for entry in entries)
    wired = sum(bool(entry.values.keys() & {"mac", "address", "power"}) for entry in entries)
    return wired > listing.problem_count or 2 * numbered > max(len(entries), listing.problem_count)
