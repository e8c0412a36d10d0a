"""The head's address on the nodes' network."""

import json
from ipaddress import IPv4Interface

from cobaltlike.faults import Fault
from cobaltlike.ramdisk.debian import output


def address_on(interface: str, wanted: str | None = None) -> IPv4Interface:
    """The interface's first IPv4 address, or the wanted one, with its prefix."""
    found = [
        IPv4Interface(f"{each['local']}/{each['prefixlen']}")
        for link in json.loads(output("ip", "-json", "address", "show", "dev", interface))
        for each in link["addr_info"]
        if each["family"] == "inet" and wanted in (None, "0.0.0.0", each["local"])
    ]
    if found:
        return found[0]
    if wanted:
        raise Fault(f"system.callback.address is {wanted}, which {interface} does not have")
    raise Fault(f"{interface} has no IPv4 address; give it the head's on the nodes' network")
