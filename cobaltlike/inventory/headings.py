"""What people call their columns and keys, and which of them must not be kept."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache

from cobaltlike.inventory.listing import Listing
from cobaltlike.parsing.text import quoted

#: Without spaces or punctuation. The first that a file has takes the role; the rest are attributes.
_SYNONYMS = {
    "name": "hostname nodename name node host servername server machinename machine "
    "computername computer devicename fqdn hostnames nodes hosts",
    "mac": "mac macaddress macaddr macadresse bootmac bootmacaddress pxemac pxemacaddress hwaddr "
    "hwaddress hardwareaddress hardwareethernet ethernetaddress ethernetmac physicaladdress ether "
    "eth0mac maceth0 mac0 mac1 nic1mac macaddresses macs",
    "address": "address ip ipaddress ipaddr ipadresse ipv4 ipv4address addr fixedaddress "
    "ansiblehost eth0ip ipv6 ipv6address",
}
_MEANINGS = {
    word: (role, rank)
    for role, words in _SYNONYMS.items()
    for rank, word in enumerate(words.split())
}
_SECRET_KEY = re.compile(
    r"password|passphrase|community|passwd[0-9]*(_|$)"
    r"|(^|_)((bmc|ipmi)?pass|pwd?|secret|token|credentials?"
    r"|(api|auth|priv|private)_?key|user_?name|(bmc|ipmi|ilo|idrac|pdu|pm)_?(user|login))[0-9]*(_|$)"
)
_LOGIN_IN_VALUE = re.compile(r"(^|//)[^\s/:@]+:[^\s@]{1,4096}@")
_PLACEHOLDERS = {"", "-", "--", "?", "n/a", "#n/a", "na", "none", "null", "tbd", "unknown"}


@lru_cache(maxsize=4096)
def as_key(heading: str) -> str:
    """'Serial No.' as serial_no. Empty if nothing of it can be a key."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", heading.casefold()))
    return re.sub(r"[^a-z0-9.+-]+|\.{2,}", "_", plain).strip("_.+-")


def role_of(heading: str) -> str | None:
    """'name', 'mac' or 'address', if the heading can mean that."""
    return meaning[0] if (meaning := _meaning(heading)) else None


def roles(headings: Iterable[str]) -> dict[str, str]:
    """The heading that serves best as the name, the mac and the address."""
    ranked = sorted((meaning, heading) for heading in headings if (meaning := _meaning(heading)))
    return {role: heading for (role, _), heading in reversed(ranked)}


def is_secret(key: str, value: str) -> bool:
    return bool(_SECRET_KEY.search(as_key(key)) or _LOGIN_IN_VALUE.search(value))


def is_placeholder(value: str) -> bool:
    """What people write for a MAC or an address that they do not have yet."""
    return value.lower() in _PLACEHOLDERS


def kept(values: Mapping[str, str], chosen: Mapping[str, str], listing: Listing) -> dict[str, str]:
    """The values under their roles' names, without the node's name and without any login."""
    role_by_key = {key: role for role, key in chosen.items()}
    result = {}
    for key, value in values.items():
        if role := role_by_key.get(key):
            if role != "name" and not is_placeholder(value):
                result[role] = value
        elif is_secret(key, value):
            listing.note(f"{quoted(key)} is left out: it holds a login, and users see attributes")
        else:
            result[key] = value
    return result


@lru_cache(maxsize=4096)
def _meaning(heading: str) -> tuple[str, int] | None:
    without_remark = re.sub(r"\([^()]*\)\s*$", "", heading)
    if re.search(r"bmc|ipmi|ilo|drac", heading, re.IGNORECASE):
        return None
    return _MEANINGS.get(re.sub("[^a-z0-9]", "", as_key(without_remark)))
