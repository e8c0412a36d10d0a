"""MAC addresses, IP addresses and host names."""

import ipaddress
import re

from cobaltlike.parsing.text import is_name, quoted


def parse_mac(text: str) -> str:
    """Any usual spelling of a MAC address, as lower case with colons."""
    mac = text.strip().lower()
    groups = re.split(r"[:.\s-]", mac)
    widths = {len(group) for group in groups}
    if len(groups) == 6 and widths <= {1, 2}:
        digits = "".join(group.zfill(2) for group in groups)
    else:
        digits = "".join(groups) if widths in ({4}, {6}, {12}) else ""
    if not re.fullmatch(r"[0-9a-f]{12}", digits):
        raise ValueError(f"{quoted(text)} is not a MAC address (six octets expected)")
    return ":".join(re.findall("..", digits))


def as_mac(text: str) -> str | None:
    """The one spelling of a MAC address, or None if text is not one."""
    try:
        return parse_mac(text)
    except ValueError:
        return None


def as_ip(text: str) -> str | None:
    """The one spelling of an IP address, or None if text is not one."""
    try:
        ip = ipaddress.ip_address(text)
    except ValueError:
        return None
    return str(getattr(ip, "ipv4_mapped", None) or ip)


def is_loopback(host: str) -> bool:
    """By its spelling alone: no name is looked up."""
    return ipaddress.ip_address(ip).is_loopback if (ip := as_ip(host)) else host == "localhost"


def parse_host(text: str) -> str:
    """An IP address or a host name."""
    ip = None if "%" in text else as_ip(text)
    if ip:
        return ip
    if is_name(text) and not re.fullmatch(r"[0-9.]+", text):
        return text
    raise ValueError(f"{quoted(text)} is not an IP address or a host name")
