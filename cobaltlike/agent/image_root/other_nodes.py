"""Tells an image the addresses and the host key of its job's nodes."""

from ipaddress import ip_address
from itertools import chain

from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.protocol import Access

_MARK = " # cobaltlike"


def list_nodes(root: RootFolder, access: Access) -> None:
    hosts = [
        f"{address} {name}"
        for name, address in access.nodes.items()
        if _leads_to_node(address, is_own=name == access.hostname)
    ]
    private = [(address, *names) for address, names in access.private_hosts.items()]
    _replace_ours(root, "/etc/hosts", [*hosts, *map(" ".join, private)])
    words = chain(access.nodes, access.nodes.values(), *private)
    names = ",".join(dict.fromkeys(words)).lower()
    known = [f"{names} {access.host_public_key.strip()}"] if names else []
    _replace_ours(root, "/etc/ssh/ssh_known_hosts", known)


def _leads_to_node(address: str, is_own: bool) -> bool:
    """Another node's loopback address, as in the lab, would lead to this one."""
    try:
        return not ip_address(address).is_loopback or is_own
    except ValueError:
        return False  # It is a name, which the site's name servers know.


def _replace_ours(root: RootFolder, name: str, lines: list[str]) -> None:
    """Ours come first, since the first line with a name counts."""
    others = [line for line in root.read(name).splitlines() if not line.endswith(_MARK)]
    root.edit(name, [*(line + _MARK for line in lines), *others])
