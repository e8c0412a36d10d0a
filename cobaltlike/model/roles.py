"""The roles of a job: groups of its nodes, each with its own needs, image and networks.

A job's `location` lists its nodes role by role, so a node's place in it tells its role, and a spare
takes over the role with the place.
"""

from collections.abc import Sequence
from itertools import islice

from msgspec import Struct


class NodeRole(Struct, frozen=True, gc=False, omit_defaults=True):
    """One role. The job's own `where` and `networks` hold for its nodes too."""

    name: str
    nodes: int
    where: str = ""
    networks: tuple[str, ...] = ()
    #: None stands for the job's image. The other three are pinned with the image, as a job's are.
    image: str | None = None
    digest: str | None = None
    boot_methods: tuple[str, ...] = ()
    disk_needed: int = 0


def nodes_by_role(roles: Sequence[NodeRole], location: Sequence[str]) -> dict[str, tuple[str, ...]]:
    names = iter(location)
    return {role.name: tuple(islice(names, role.nodes)) for role in roles}


def network_names(networks: Sequence[str], roles: Sequence[NodeRole]) -> tuple[str, ...]:
    """Each private network of a job once. Each takes one VLAN id."""
    return tuple(dict.fromkeys([*networks, *(name for role in roles for name in role.networks)]))


def each_has_image(roles: Sequence[NodeRole]) -> bool:
    """Whether there are roles, and none of them uses the job's own image."""
    return bool(roles) and all(role.image for role in roles)


def images_by_role(image: str, roles: Sequence[NodeRole]) -> list[str]:
    """`image` is the job's own. A job without roles counts as one role."""
    return [role.image or image for role in roles] or [image]
