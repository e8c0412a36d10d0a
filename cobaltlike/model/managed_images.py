"""A managed image, as the image store publishes it.

A job's image is always stored as NAME@VERSION if it is managed. A version is never used twice, so
that pins the digest. The name of an entry image never has an @.
"""

from msgspec import Struct

from cobaltlike.model.deploys import AGENT, USER_IMAGE

#: What stands for an image's name before those who may not know it.
PRIVATE = "(private)"


class ManagedImage(Struct, frozen=True, gc=False, omit_defaults=True):
    """One version of a managed image."""

    name: str
    version: int
    owner: str
    digest: str  # The SHA-256 of the stored file, in hexadecimal.
    format: str  # One of agent.image_file.Format.
    size: int  # Of the stored file, in bytes.
    needs: int  # The bytes of disk that it needs.
    added: float = 0
    by_admin: bool = False  # An admin added it, so it may start where users get no root.

    @property
    def boot_methods(self) -> tuple[str, ...]:
        return (AGENT if self.by_admin else USER_IMAGE,)

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"


class ListedImage(ManagedImage, frozen=True, gc=False, omit_defaults=True):
    """A version, as a listing of the catalogue has it."""

    all: bool = False  # Whether it is shared with every user.


def is_managed(image: str) -> bool:
    return "@" in image


def damage_of(label: str) -> str:
    return f"the file of image {label} is damaged or missing in the image store"
