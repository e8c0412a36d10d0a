"""The settings for jobs' private networks."""

from ipaddress import IPv4Network
from typing import Annotated

from msgspec import Struct

from cobaltlike.config.reader import Section
from cobaltlike.config.values import Period
from cobaltlike.faults import Code, Fault
from cobaltlike.parsing import fields
from cobaltlike.parsing.text import quoted

_LONGEST_PREFIX = 20
_LEAST_HOST_BITS = 8


def vlan_ids(text: str) -> frozenset[int]:
    """Reads ids and ranges, such as `100-199,300`. Id 1 is every switch's default VLAN."""
    ids: set[int] = set()
    for part in text.split(","):
        ends = [end.strip() for end in part.split("-")]
        are_numbers = len(ends) <= 2 and all(end.isdecimal() and len(end) < 5 for end in ends)
        if not (are_numbers and 2 <= int(ends[0]) <= int(ends[-1]) <= 4094):
            raise ValueError("this must be VLAN ids from 2 to 4094, such as 100-199,300")
        ids.update(range(int(ends[0]), int(ends[-1]) + 1))
    return frozenset(ids)


def _private_range(text: str) -> IPv4Network:
    try:
        network = IPv4Network(text)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not an IPv4 network, such as 10.240.0.0/12") from None
    if not network.is_private or network.is_loopback or network.prefixlen > _LONGEST_PREFIX:
        raise ValueError(f"{network} must be a private range of /{_LONGEST_PREFIX} or larger")
    return network


class NetworkSettings(Struct, frozen=True):
    """The `system.networks` section of the settings."""

    vlans: Annotated[frozenset[int], vlan_ids] = frozenset()  # The ids that jobs may be given.
    subnets: Annotated[IPv4Network, _private_range] = IPv4Network("10.240.0.0/12")
    check_interval_s: Period = 300
    switches: dict[str, Section] = {}

    def __post_init__(self) -> None:
        for name in self.switches:
            fields.name(name)
        if self.switches and not self.vlans:
            raise ValueError("'vlans' is required with switches: the ids that jobs may be given")

    def subnets_for(self, count: int, nodes: int) -> list[IPv4Network]:
        """The same for every job, since no two jobs' networks meet. Raises Fault."""
        whole, bits = self.subnets, max((nodes + 1).bit_length(), _LEAST_HOST_BITS)
        if count << bits > whole.num_addresses:
            problem = f"system.networks.subnets is too small for {count} networks of {nodes} nodes"
            raise Fault(problem, Code.VALIDATION)
        return [IPv4Network((int(whole[number << bits]), 32 - bits)) for number in range(count)]
