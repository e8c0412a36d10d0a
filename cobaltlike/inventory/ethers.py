"""/etc/ethers:  02:00:00:00:00:01  node01

A line may give an address in place of the name, or beside it. Lines with one MAC are one node.
"""

import re
from dataclasses import dataclass

from cobaltlike.inventory.lines import content_lines, mostly
from cobaltlike.inventory.listing import Listing
from cobaltlike.parsing.addresses import as_ip, as_mac, parse_mac


@dataclass
class _Host:
    line: int
    name: str | None = None
    address: str | None = None


def recognises(text: str) -> bool:
    return mostly(text, _is_entry)


def read(text: str, listing: Listing) -> None:
    hosts: dict[str, _Host] = {}
    for number, line in content_lines(text):
        with listing.at(number):
            if line == "+":
                listing.note("the entries in NIS are not read")
                continue
            mac, words = _split(line.split())
            _fill(hosts.setdefault(mac, _Host(number)), mac, words)
    for mac, host in hosts.items():
        with listing.at(host.line):
            listing.add_host(host.name, mac, host.address)


def _is_entry(line: str) -> bool:
    words = line.split()
    has_mac = any(as_mac(word) or re.fullmatch(r"\w\w?(:\w\w?){2,}", word) for word in words[:3])
    return has_mac and len(words) > 1 and "," not in line


def _split(words: list[str]) -> tuple[str, list[str]]:
    with_colons = [word for word in words if ":" in word and not as_ip(word)]
    mac = (with_colons or list(filter(as_mac, words)) or words)[0]
    parsed = parse_mac(mac)
    words.remove(mac)
    if not 1 <= len(words) <= 2:
        raise ValueError("expected a MAC address, then a name or an IP address")
    return parsed, words


def _fill(host: _Host, mac: str, words: list[str]) -> None:
    for word in words:
        part = "address" if re.fullmatch(r"[0-9]+(\.[0-9]+)+|.*:.*", word) else "name"
        if earlier := getattr(host, part):
            raise ValueError(f"MAC address {mac} already belongs to {earlier} on line {host.line}")
        setattr(host, part, word)
