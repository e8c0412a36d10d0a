"""Whether a file whose format we guessed is about nodes at all.

Much else is a table or YAML, looks like genders, or quotes a line of some format. So a file is
imported only if something in it speaks of machines, and `--format` settles the rest.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable

from cobaltlike.inventory.lines import content_lines, mostly
from cobaltlike.inventory.listing import Entry, Listing
from cobaltlike.parsing.addresses import as_ip
from cobaltlike.parsing.text import quoted

#: Their own keywords, or the MACs that they need, are sign enough.
_ONLY_FOR_HOSTS = ("powerman", "dhcpd", "dnsmasq", "ethers")

_NODE_NAME = re.compile(r"(n|cn|nid|\w*node|host|compute|gpu|server|worker)[-_]?[0-9]", re.I)
_NUMBERED_OTHERWISE = re.compile(
    r"(eth|en[ops]|wlan|br|bond|vlan|tty|user|student|item|step|task|job|chapter)[-_]?[0-9]",
    re.IGNORECASE,
)
_LIBRARY = re.compile(r"lib\D*[0-9]")
_NODE_HEADING = re.compile("host|node|server|machine|compute|fqdn|inventory", re.IGNORECASE)
_NODE_KEYS = re.compile(
    r"(?<![a-z])(rack|chassis|cluster|pool|power|bmc|ipmi|ilo|idrac|pdu|core|cpu|gpu|mem|memory"
    r"|ram|disk|compute|mgmt|serial|ansible)s?(?![a-z])"
)
#: People and goods have these too, so it takes two.
_COMMON_KEYS = re.compile(
    r"(?<![a-z])(room|slot|site|arch|os|model|vendor|login|head|storage|switch)(?![a-z])"
)
_SETTINGS_NAMES = re.compile(
    r"network(ing)?|interfaces?|config(uration)?|settings|options|defaults?|global|general|spec"
    r"|ethernets|bonds|bridges|vlans|wifis|renderer"
    r"|metadata|resources|limits|system|database|listen|localhost|all|export|alias|set(env)?",
    re.IGNORECASE,
)
_SETTINGS_KEY = re.compile(
    r"^[- ] tasks:|^(  \")?(apiVersion|openapi|\$schema|steps|tasks|jobs|services|dependencies"
    r"|ethernets|ntp|runcmd|scrape_configs)\"?:",
    re.MULTILINE,
)
_SECTION = re.compile(r"\[[A-Za-z][^\[\],=]*\]")
_ANSIBLE_VALUES = re.compile(r"\S+(\s+\w+=\S+){2}")
_ABOUT_A_NODE = re.compile(
    r"(?<![\w:-])([0-9a-f]{2}[:-]){5}[0-9a-f]{2}(?![\w:-])"
    r"|\b(mac|ip|ansible_host)[\"']?[:=]|^[- ]*(node|n)\[?[0-9]|^nodes:($| *[\[{])"
    r"|^(--)?dhcp-host|\bhardware ethernet|^host \S+ *\{|^(node|device)\s*\"",
    re.IGNORECASE,
)
_LINES_TO_A_SIGN = 40
_WORD = re.compile(r"[(\"'`*]*[^\W\d_]+('\w+)?[)\"'`*.,:;!?]*")
_CELLS = re.compile(r"\t|\S[,;|]\S")


def other_kind(text: str) -> str | None:
    """What a file that is no inventory is instead, if that is plain to see."""
    lines = [line for _, line in content_lines(text)]
    if text.startswith("#!"):
        return "it is a script"
    is_ansible = "ansible_" in text and mostly(text, _ANSIBLE_VALUES.match)
    if is_ansible or any(map(_SECTION.fullmatch, lines)):
        return (
            "it is an INI file, and those are not read; if it is Ansible's, "
            "import what 'ansible-inventory -i FILE --list' prints"
        )
    return None


def doubt(text: str, format: str, listing: Listing) -> str | None:
    """Why a file that was read without a problem is not imported, as the rest of a sentence."""
    if not listing.entries or format in _ONLY_FOR_HOSTS or _lists_nodes(text, format, listing):
        return None
    if kind := other_kind(text):
        return f"is no inventory: {kind}"
    names = ", ".join(map(quoted, list(listing.entries)[:3]))
    reading = f"read as {format}, its nodes would be {names}{', ...' * (len(listing.entries) > 3)}"
    way_out = f"if those are nodes, give --format {format}"
    if _is_settings(text, format, listing):
        return f"is no inventory: it looks like a program's settings; {reading}; {way_out}"
    return (
        f"may be no inventory, and is ambiguous: {reading}, but they have no MACs, addresses or "
        f"numbered host names; {way_out}"
    )


def doubt_of_faulty(text: str, format: str, listing: Listing) -> str | None:
    """Likewise for a file that has problems. There is none if those are worth telling."""
    is_table = format == "csv" and _is_table_of_nodes(text, listing)
    if not is_table and format != "dhcpd" and (kind := other_kind(text)):
        return f"is no inventory: {kind}"
    lines = [line for _, line in content_lines(text)]
    sentences = sum(map(_is_sentence, lines))
    if sentences > len(listing.entries) and 4 * sentences >= len(lines):
        cause = "it is prose"
    elif format == "yaml" and _is_settings(text, format, listing):
        cause = "it looks like a program's settings"
    elif (
        is_table
        or _LINES_TO_A_SIGN * _count(_ABOUT_A_NODE, lines) >= len(lines)
        or (len(listing.entries) >= listing.problem_count and _lists_nodes(text, format, listing))
    ):
        return None
    else:
        cause = "its lines do not name nodes, MACs or addresses"
    return f"is no inventory: {cause}; if it is one, --format {format} shows its mistakes"


def _lists_nodes(text: str, format: str, listing: Listing) -> bool:
    if _most(listing, _has_node_name) or "genders" in listing.file.name:
        return True
    if format == "csv" and _is_table_of_nodes(text, listing):
        return True
    if _is_settings(text, format, listing):
        return False
    if format == "yaml" and _count(_NODE_HEADING, listing.name_headings):
        return True
    if _most(listing, _is_wired) or _are_numbered(listing):
        return True
    if text.startswith("#!") or not _most(listing, lambda entry: entry.name[0].isalpha()):
        return False
    keys = {key for entry in listing.entries.values() for key in entry.values}
    if "mac" in keys or _count(_COMMON_KEYS, keys) > 1:
        return True
    if _most(listing, lambda entry: _count(_NODE_KEYS, entry.values) > 0):
        return True
    # Many files have lines of a keyword and its value, which genders takes for a node and a flag.
    has_attributes = mostly(text, re.compile(r"\S+\s+[a-z][\w-]*[=,]").match)
    return format == "genders" and has_attributes and len(listing.entries) > 1


def _is_settings(text: str, format: str, listing: Listing) -> bool:
    if _most(listing, _has_node_name):
        return False
    if _most(listing, lambda entry: bool(_SETTINGS_NAMES.fullmatch(entry.name))):
        return True
    if format != "yaml":
        return False
    if "nodes" in listing.name_headings:
        return False
    if not _count(_NODE_HEADING, listing.name_headings):
        if _most(listing, lambda entry: bool(_NUMBERED_OTHERWISE.match(entry.name))):
            return True
        if _most(listing, lambda entry: bool(_LIBRARY.match(entry.name))):
            return not _are_numbered(listing)
    if _most(listing, lambda entry: bool(entry.mac)):
        return False
    keys = {key for entry in listing.entries.values() for key in entry.values}
    is_of_hosts = "hosts" in listing.name_headings or "switch" in keys or _count(_NODE_KEYS, keys)
    is_of_services = "port" in keys and not is_of_hosts and not _are_numbered(listing)
    return is_of_services or bool(_SETTINGS_KEY.search(text))


def _is_table_of_nodes(text: str, listing: Listing) -> bool:
    """A word such as `host` on a line of any long text is a header too, but few rows follow it."""
    if "mac" in listing.headed_roles and listing.name_headings:
        return True
    rows = 1 + len(listing.entries) + listing.problem_count
    is_mostly_rows = 2 * rows >= len(list(content_lines(text)))
    return is_mostly_rows and _count(_NODE_HEADING, listing.name_headings) > 0


def _has_node_name(entry: Entry) -> bool:
    return bool(_NODE_NAME.match(entry.name))


def _is_wired(entry: Entry) -> bool:
    """An address may be a host's name, but one word is more often a town's."""
    return bool(entry.mac or as_ip(entry.name) or re.search("[-.:0-9]", entry.address or ""))


def _are_numbered(listing: Listing) -> bool:
    """Whether most names differ from another only in their numbers, or share its domain."""
    names = [n for n in listing.entries if n[0].isalpha() and not _NUMBERED_OTHERWISE.match(n)]
    stems = Counter(re.sub(r"^[\w-]+(?=(\.[a-z][\w-]*){2})|[0-9]+", "*", name) for name in names)
    alike = sum(count for count in stems.values() if count > 1)
    return 2 * alike > len(listing.entries)


def _most(listing: Listing, test: Callable[[Entry], bool]) -> bool:
    return 2 * sum(map(test, listing.entries.values())) >= max(len(listing.entries), 1)


def _count(pattern: re.Pattern[str], texts: Iterable[str]) -> int:
    return sum(bool(pattern.search(text)) for text in texts)


def _is_sentence(line: str) -> bool:
    words = line.split()
    plain = sum(bool(_WORD.fullmatch(word)) for word in words)
    return plain >= 4 and 2 * plain > len(words) and not _CELLS.search(line)
