"""The boot drivers of all loaders, as one."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from cobaltlike.component.threads import Worker
from cobaltlike.drivers.boot import BootDriver
from cobaltlike.model.nodes import Node

T = TypeVar("T")


class EntryImage(NamedTuple):
    """What the boot folders hold of one image."""

    fingerprint: dict[str, str]
    loaders: tuple[str, ...]  # Those that have its entries, or none if all do.


class BootFiles:
    """The boot drivers, off the reactor. Changes land in the order in which they were asked for.

    Every node gets a link from each driver, and follows the one that its firmware reads. A node
    whose `loader` attribute names that driver can also run images that the others lack.
    """

    def __init__(self, drivers: Sequence[BootDriver], worker: Worker) -> None:
        self._drivers = drivers
        self.worker = worker
        self.loaders = [_loader(driver) for driver in drivers]

    async def has_image(self, image: str) -> bool:
        """Whether every driver has it."""
        return all(await self._each(lambda driver: driver.has_image(image)))

    async def find(self, image: str) -> EntryImage | None:
        """None if every driver lacks the image. Raises BootError."""
        parts = await self._each(lambda driver: driver.fingerprint(image))
        having = {name: part for name, part in zip(self.loaders, parts, strict=True) if part}
        if not having:
            return None
        fingerprint = dict(ChainMap(*filter(None, parts)))
        return EntryImage(fingerprint, () if all(parts) else tuple(having))

    async def takes_options(self, image: str, loaders: Sequence[str]) -> bool:
        return all(await self._each(lambda driver: driver.takes_options(image), loaders))

    async def images(self) -> set[str]:
        return set().union(*await self._each(lambda driver: driver.images()))

    async def install(self, entry: str, kernel: str, initrd: str, options: str) -> None:
        """Write an entry for each loader. Raises BootError."""
        await self._each(lambda driver: driver.install(entry, kernel, initrd, options))

    async def has_disk_loaders(self, ramdisk: str) -> bool:
        return all(await self._each(lambda driver: driver.has_disk_loaders(ramdisk)))

    async def link(self, node: Node) -> None:
        """Make the node's links agree with the database. Raises BootError."""
        mac, boot = node.attributes.get("mac"), node.deploy and node.deploy.disk_boot
        if mac and boot:
            await self._each(lambda driver: driver.select_disk(str(mac), boot))
        elif mac and node.action:
            await self._each(lambda driver: driver.select(*self._wanted(node, driver)))

    async def unlink(self, mac: str) -> None:
        """Raises BootError."""
        await self._each(lambda driver: driver.forget(mac))

    async def is_linked(self, node: Node) -> bool:
        mac, boot = node.attributes.get("mac"), node.deploy and node.deploy.disk_boot
        if mac and boot:
            return all(await self._each(lambda one: one.is_disk_selected(str(mac), boot)))
        if mac and node.action:
            return all(await self._each(lambda one: one.is_selected(*self._wanted(node, one))))
        return True

    def _wanted(self, node: Node, driver: BootDriver) -> tuple[str, str, str]:
        """Another loader than the node's may lack the entry, and so cannot add options to it."""
        is_other = _loader(driver) not in node.boot_methods and set(node.boot_methods) & set(
            self.loaders
        )
        return str(node.attributes["mac"]), str(node.action), "" if is_other else node.options

    async def _each(self, work: Callable[[BootDriver], T], only: Sequence[str] = ()) -> list[T]:
        drivers = [driver for driver in self._drivers if not only or _loader(driver) in only]
        return await self.worker.run(lambda: [work(driver) for driver in drivers])


def _loader(driver: BootDriver) -> str:
    return type(driver).__name__.lower()
