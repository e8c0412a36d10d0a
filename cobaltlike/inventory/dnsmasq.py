"""dnsmasq's hosts:  dhcp-host=02:00:00:00:00:01,10.0.0.1,node01

A file for dhcp-hostsfile has the same lines without the option's name. The fields come in any
order, and are told apart by their looks.
"""

import re
from collections import defaultdict

from cobaltlike.inventory.lines import content_lines, mostly
from cobaltlike.inventory.listing import Entry, Listing
from cobaltlike.parsing.addresses import as_ip, as_mac

_OPTION = re.compile(r"(?:--)?([a-z][a-z0-9-]*)\s*=\s*(.*)")
_INCLUDES = ("conf-file", "conf-dir", "dhcp-hostsfile", "dhcp-hostsdir")
_KINDS = {
    "other": re.compile(r"(?i:id|set|tag|net):.*|[0-9]{1,10}[smhdwSMHDW]?|infinite|"),
    "ignore": re.compile("ignore"),
    "wildcard": re.compile(r".*\*.*"),
    "ipv6": re.compile(r"\[.*\]"),
    "mac": re.compile(r".*:.*"),
    "ipv4": re.compile(r"[0-9]+(\.[0-9]+){2,4}"),
}


def recognises(text: str) -> bool:
    return _is_configuration(text) or mostly(text, _is_bare_host)


def read(text: str, listing: Listing) -> None:
    is_configuration = _is_configuration(text)
    for number, line in content_lines(text):
        with listing.at(number):
            if option := _OPTION.fullmatch(line):
                if option[1] == "dhcp-host":
                    _read_host(option[2], listing)
                elif option[1] in _INCLUDES:
                    listing.note(f"{option[1]} is not followed; import those files too")
            elif line == "read-ethers":
                listing.note("read-ethers is not followed; import /etc/ethers too")
            elif "," in line or not is_configuration:
                _read_host(line, listing)


def entry_text(entry: Entry) -> str:
    """The line for a node that has a MAC. Raises ValueError if dnsmasq would misread its name."""
    ip = as_ip(entry.address or "")
    name = None if entry.name == ip else entry.name
    if name and (_kind(name) != "name" or "+" in name):
        raise ValueError("dnsmasq would not take that for a host name")
    address = f"[{ip}]" if ip and ":" in ip else ip
    return f"dhcp-host={','.join(filter(None, [entry.mac, address, name]))}\n"


def is_host_name(name: str) -> bool:
    """Whether dnsmasq takes it for one, wherever it stands in a line."""
    return _kind(name) == "name" and re.fullmatch(r"\w[\w.-]*", name, re.ASCII) is not None


def _is_configuration(text: str) -> bool:
    return any(re.match(r"(--)?dhcp-[a-z-]+\s*=", line) for _, line in content_lines(text))


def _is_bare_host(line: str) -> bool:
    fields = _fields(line)
    if len(fields) < 2 or any(re.search(r"[\s=]", field) for field in fields):
        return False
    return any(as_mac(field) or _kind(field) in ("mac", "ipv4") for field in fields)


def _fields(text: str) -> list[str]:
    return [field.strip() for field in text.replace('"', "").split(",")]


def _kind(field: str) -> str:
    return next((kind for kind, looks in _KINDS.items() if looks.fullmatch(field)), "name")


def _by_kind(fields: list[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    has_usual_mac = any(_kind(field) == "mac" for field in fields)
    for field in fields:
        # Twelve hex digits beside a MAC with colons are a name.
        found["mac" if not has_usual_mac and as_mac(field) else _kind(field)].append(field)
    return found


def _read_host(text: str, listing: Listing) -> None:
    found = _by_kind(_fields(text))
    if found["ignore"] or (found["wildcard"] and not found["name"]):
        listing.note("this and any other ignored hosts or patterns of MACs are left out")
        return
    if len(found["name"]) > 1 or len(found["ipv4"]) > 1:
        raise ValueError(
            "a host has one name and one IPv4 address; "
            "if this is a table, give it a header row such as name,mac,address"
        )
    macs = [re.sub(r"^0?1-(?=.*:)", "", mac) for mac in found["mac"]]  # 1 is Ethernet's ARP type.
    if len(macs) > 1:
        listing.note("of a host's several MAC addresses, the first is taken")
    ipv6 = [field[1:-1] for field in found["ipv6"] if not field.startswith("[::")]
    name, mac, address = (
        next(iter(each), None) for each in (found["name"], macs, found["ipv4"] + ipv6)
    )
    listing.add_host(name, mac, address)
