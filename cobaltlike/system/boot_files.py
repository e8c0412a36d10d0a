"""The boot drivers of all loaders, as one."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from cobaltlike.component.threads import Worker
from cobaltlike.drivers.boot import BootDriver
from cobaltlike.model.nodes import Node


class BootFiles:
    """The boot drivers, off the reactor. Changes land in the order in which they were asked for.

    Every node gets a link from each driver, and follows the one that its firmware reads.
    """

    def __init__(self, drivers: Sequence[BootDriver], worker: Worker) -> None:
        self._drivers = drivers
        self._worker = worker

    async def fingerprint(self, image: str) -> dict[str, str] | None:
        """None if a driver lacks the image. Raises BootError."""
        parts = await self._each(lambda driver: driver.fingerprint(image))
        return dict(ChainMap(*parts)) if all(parts) else None

    async def takes_options(self, image: str) -> bool:
        return all(await self._each(lambda driver: driver.takes_options(image)))

    async def images(self) -> list[str]:
        first, *others = await self._each(lambda driver: driver.images())
        return [image for image in first if all(image in other for other in others)]

    async def link(self, node: Node) -> None:
        """Make the node's links agree with the database. Raises BootError."""
        if wanted := _wanted_link(node):
            await self._each(lambda driver: driver.select(*wanted))

    async def is_linked(self, node: Node) -> bool:
        if wanted := _wanted_link(node):
            return all(await self._each(lambda driver: driver.is_selected(*wanted)))
        return True

    async def _each(self, work: Callable[[BootDriver], Any]) -> list[Any]:
        return await self._worker.run(lambda: [work(driver) for driver in self._drivers])


def _wanted_link(node: Node) -> tuple[str, str, str] | None:
    mac = node.attributes.get("mac")
    return (str(mac), node.action, node.options) if mac and node.action else None
