"""Says why a job cannot have nodes whose pool withholds root or kernel options."""

from collections.abc import Sequence

from cobaltlike.model.deploys import USER_IMAGE
from cobaltlike.model.nodes import Node
from cobaltlike.model.privileges import Privilege
from cobaltlike.model.requests import PinnedImage


def why_withheld(node: Node, privileges: Sequence[Privilege], image: PinnedImage) -> str | None:
    """What the node's pool withholds from a job with this image there. None if nothing."""
    pool = f"pool {node.pool}"
    if Privilege.ROOT in node.withheld:
        if USER_IMAGE in image.boot_methods:
            return f"{pool} gives no root, so it starts only admins' images, and not {image.image}"
        if Privilege.ROOT in privileges:
            return f"{pool} gives no root, so it takes no user data"
    if Privilege.KERNEL_OPTIONS in node.withheld and Privilege.KERNEL_OPTIONS in privileges:
        return f"{pool} takes no kernel options"
    return None
