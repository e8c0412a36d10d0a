"""The system daemon's questions to the image store."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from cobaltlike.component.rpc.client import Peer
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.health import Outage
from cobaltlike.model.managed_images import ListedImage, ManagedImage
from cobaltlike.model.nodes import Node
from cobaltlike.timing.waiting import Clock

_TAKEOVER_TIMEOUT_S = 5


class ManagedImages:
    """Each method may raise Unavailable. Without a store to ask, there are no managed images."""

    def __init__(self, store: Peer | None, clock: Clock) -> None:
        self.outage: Outage | None = None
        self.damaged: set[str] = set()  # The versions whose files failed their last check.
        self._store = store
        self._clock = clock
        self._seen: dict[str, ManagedImage] = {}  # A version never changes.

    async def resolve(self, user: str, name: str) -> ManagedImage | None:
        """The version that this name stands for, if the user may use it."""
        return self._noted(await self._call("resolve_image", user, name))

    async def describe(self, label: str) -> ManagedImage | None:
        return self._seen.get(label) or self._noted(await self._call("describe_image", label))

    async def is_whole(self, label: str) -> bool:
        """The store reads the version's file, unless it has done so lately."""
        if await self._call("is_image_damaged", label):
            self.damaged.add(label)
        else:
            self.damaged.discard(label)
        return label not in self.damaged

    def known(self, label: str) -> ManagedImage | None:
        """Without asking the store."""
        return self._seen.get(label)

    def owned_by(self, user: str) -> list[str]:
        """Without asking the store."""
        return [label for label, image in self._seen.items() if image.owner == user]

    async def all(self) -> list[ListedImage]:
        images = msgspec.convert(await self._call("get_managed_images") or [], list[ListedImage])
        self._seen = {image.label: image for image in images}
        return images

    async def usable_on(self, nodes: Iterable[Node], user: str | None, image: str) -> set[str]:
        """Of the images that have been written to these nodes, those that this user may use now.

        `image` is the one that the user is to get on all of them, which needs no question. This
        raises nothing: without an answer, only the user's own images count.
        """
        written = {label for node in nodes for label in node.written_images}
        usable = {one for one in written if (seen := self.known(one)) and seen.owner == user}
        if self._store and (doubtful := sorted(written - usable - {image})):
            with suppress(Fault):
                usable.update(
                    await self._store.call(
                        "usable_images", user, doubtful, timeout_s=_TAKEOVER_TIMEOUT_S
                    )
                )
        return usable

    def _noted(self, reply: Any) -> ManagedImage | None:
        if reply is None:
            return None
        image = msgspec.convert(reply, ManagedImage)
        self._seen[image.label] = image
        return image

    async def _call(self, method: str, *arguments: str) -> Any:
        try:
            reply = await self._store.call(method, *arguments) if self._store else None
        except Unavailable as fault:
            self.outage = self.outage or Outage("image-store", self._clock.seconds(), str(fault))
            raise
        self.outage = None
        return reply
