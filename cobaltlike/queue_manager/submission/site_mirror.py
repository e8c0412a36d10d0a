"""What the queue-manager knows of the nodes, the images and the reservations."""

from collections.abc import Callable

import msgspec

from cobaltlike.component.private_images import ImagesOf, PrivateImages
from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.store.mirror import Mirror
from cobaltlike.faults import Fault
from cobaltlike.model.managed_images import ManagedImage, is_managed
from cobaltlike.model.nodes import Node
from cobaltlike.model.requests import EntryImageFacts, PinnedImage
from cobaltlike.model.reservations import Reservation
from cobaltlike.planner.machine import Machine
from cobaltlike.timing.waiting import Clock, within

_IMAGE_STORE_TIMEOUT_S = 5
_SCHEDULER_TIMEOUT_S = 2


class UnknownImage(Fault):
    """Only the system daemon can say what this name stands for, or why it stands for nothing."""


class SiteMirror:
    """The nodes and the entry images, from the system daemon's feed, which may lag.

    The image store and the scheduler are asked each time that a job needs them.
    """

    def __init__(
        self,
        clock: Clock,
        system: Mirror,
        scheduler: Peer,
        image_store: Peer | None,
        images_of: ImagesOf = lambda user: (),
    ) -> None:
        self.system = system
        self._clock = clock
        self._image_store = image_store
        self.on_node: Callable[[Node], None] = _unwatched
        self.nodes = system.table("nodes", Node, self._node_changed)
        self._entries = system.table("entry_images", EntryImageFacts, _unwatched)
        self.private_images = (
            PrivateImages(clock, image_store, self._entries, images_of) if image_store else None
        )
        self._scheduler = Mirror(clock, scheduler, on_sync=_unwatched)
        self._reservations = self._scheduler.table("reservations", Reservation, _unwatched)
        self._machine = Machine(())
        self._is_machine_old = False

    def machine(self) -> Machine:
        if self._is_machine_old:
            self._machine = self._machine.updated(self.nodes)
            self._is_machine_old = False
        return self._machine

    async def reservations_for(self, queue: str, user: str) -> list[Reservation]:
        """By their starts. There are none while the scheduler is away."""
        try:
            await within(self._clock, _SCHEDULER_TIMEOUT_S, self._scheduler.catch_up())
        except (Fault, TimeoutError):
            return []
        own = (one for one in self._reservations.values() if one.is_for(queue, user))
        return sorted(own, key=lambda one: one.start)

    async def reservations_of(self, project: str) -> list[str]:
        """Their names. Raises Unavailable while the scheduler is away."""
        await self._scheduler.catch_up()
        return sorted(one.name for one in self._reservations.values() if one.project == project)

    async def pin(self, image: str, options: str, user: str) -> PinnedImage:
        if image in self._entries:
            return self._entry_image(image, options)
        return await self._managed_image("resolve_image", user, image)

    async def require(self, image: str, options: str) -> PinnedImage:
        if is_managed(image):
            return await self._managed_image("describe_image", image)
        return self._entry_image(image, options)

    def _entry_image(self, image: str, options: str) -> PinnedImage:
        """Loaders and kernel options depend on what the entries say, which an old copy may not."""
        facts = self._entries.get(image)
        if not (facts and facts.suits_all_loaders) or options:
            raise UnknownImage(image)
        return PinnedImage(image)

    async def _managed_image(self, method: str, *arguments: str) -> PinnedImage:
        store = self._image_store
        reply = store and await store.call(method, *arguments, timeout_s=_IMAGE_STORE_TIMEOUT_S)
        if not reply:
            raise UnknownImage(arguments[-1])
        found = msgspec.convert(reply, ManagedImage)
        return PinnedImage(found.label, found.digest, found.boot_methods, found.needs)

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        self._is_machine_old = True
        if new:
            self.on_node(new)


def _unwatched(*change: object) -> None:
    pass
