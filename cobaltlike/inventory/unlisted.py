"""Finds a node's MAC and address by their values, where no heading or key names them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

from cobaltlike.inventory.headings import is_placeholder
from cobaltlike.inventory.listing import Listing
from cobaltlike.parsing.addresses import as_ip, as_mac
from cobaltlike.parsing.text import quoted

#: Keys whose values are those of a BMC or another device, or only look like addresses.
#: A LOM with a number is a port on the mainboard, and one without may be a BMC.
_NOT_THE_NODES = re.compile(
    r"bmc|ipmi|drac|redfish|cimc|irmc|mgmt|manage|gateway|mask|version|firmware|switch|router"
    r"|(?<![a-z])(i?lo|ilom|lom(?!_?[0-9])|imm|xcc|amt|oob|out.of.band|pm|power|pdu|kvm|console"
    r"|gw|dns|ntp|bios|fw|subnet|broadcast|next.?server|name.?servers?)"
    r"(s|ip|mac|addr|address)?(?![a-z])"
)


def _is_mac(text: str) -> bool:
    """Twelve bare digits are more often a serial number."""
    return bool(as_mac(text)) and (
        len(text) > 14 or "." in text or bool(re.search("[a-fA-F]", text))
    )


def _is_address(text: str) -> bool:
    return bool(as_ip(re.sub("/[0-9]{1,3}$", "", text)))


_ROLES = {"mac": ("MAC", _is_mac), "address": ("address", _is_address)}


def choose_by_value(listing: Listing) -> None:
    """Make a node's only MAC its `mac`, and its only IP address its `address`."""
    for role, (noun, fits) in _ROLES.items():
        if role in listing.headed_roles:
            continue
        keys = _keys_with(fits, listing)
        found = {
            name: [key for key in (role, *keys) if key in entry.values]
            for name, entry in listing.entries.items()
        }
        rivals = {key for own in found.values() if len(own) > 1 for key in own}
        rivals |= {key for key, has_lists in keys.items() if has_lists}
        for name, own in found.items():
            if not own or role in own:
                continue
            with listing.at(listing.line_of(name)):
                if own[0] in rivals:
                    names = ", ".join(quoted(key) for key in keys if key in rivals)
                    listing.note(f"no {noun} is chosen from {names}; call the right one {role!r}")
                else:
                    listing.note(f"{quoted(own[0])} is taken for the node's {noun}")
                    if not is_placeholder(value := listing.entries[name].values.pop(own[0])):
                        listing.extend(name, {role: value})


def _keys_with(fits: Callable[[str], bool], listing: Listing) -> dict[str, bool]:
    """The keys whose values mostly fit and differ from node to node, and whether any is a list."""
    columns: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for entry in listing.entries.values():
        for key, value in entry.attributes.items():
            if not is_placeholder(value):
                columns[key][value] += 1
    keys = {}
    for key, values in columns.items():
        is_shared = 2 * len(values) <= values.total()
        if is_shared or key in listing.exact_keys or _NOT_THE_NODES.search(key):
            continue
        sample = [re.split(r"\s*[,;]\s*", value) for value in list(values)[:200]]
        if 2 * sum(all(map(fits, items)) for items in sample) >= len(sample):
            keys[key] = any(items[1:] for items in sample)
    return keys
