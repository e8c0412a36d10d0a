"""The settings for jobs' private networks."""

from typing import Annotated

from msgspec import Struct

from cobaltlike.config.reader import Section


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


class NetworkSettings(Struct, frozen=True):
    """The `system.networks` section of the settings."""

    vlans: Annotated[frozenset[int], vlan_ids] = frozenset()  # The ids that jobs may be given.
    switches: dict[str, Section] = {}
