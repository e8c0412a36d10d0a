"""Which images are installed, and whether they have changed."""

from functools import partial

from msgspec.structs import replace

from cobaltlike.component.log import log
from cobaltlike.config.settings import Rebuild, SystemSettings
from cobaltlike.drivers.boot import BootError
from cobaltlike.faults import Code, Fault, Unavailable
from cobaltlike.model.health import Outage
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.text import natural_key, printable
from cobaltlike.system.boot_files import BootFiles
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock


class MissingImage(Fault):
    """The site has no such image, or none that takes the kernel options."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, Code.VALIDATION, hint)


class ImageCatalog:
    """The images in the boot folder. While that is away, they are those that were last seen."""

    def __init__(
        self, db: SystemState, boot: BootFiles, settings: SystemSettings, clock: Clock
    ) -> None:
        self.outage: Outage | None = None
        self._db = db
        self._boot = boot
        self._settings = settings
        self._clock = clock
        self._gone: set[str] = set()  # Their fingerprints are kept, as they may come back.

    async def names(self) -> list[str]:
        """Look at every image, and list those that are there."""
        for image in {*await self._boot.images(), *self._db.fingerprints}:
            await self._look_at(image)
        return sorted(self._db.fingerprints.keys() - self._gone, key=natural_key)

    async def require(self, image: str, options: str | None) -> None:
        """Raise MissingImage unless a job can boot this, or Unavailable if that cannot be told."""
        await self._look_at(image)
        if image not in self._db.fingerprints or image in self._gone:
            names = await self.names()
            if self.outage:
                raise Unavailable(self.outage.problem)
            if image not in names:
                asked = f"{printable(image[:128])} (from -k 'kernel' flag)"
                hint = f"choose from {', '.join(names)}" if names else "no image is installed"
                raise MissingImage(f"Specified image {asked} does not exist", hint)
        if options and not await self._takes_options(image):
            raise MissingImage(f"image {image} boots from its disk, so it takes no kernel options")

    def mark_stale(self, nodes: list[Node]) -> list[str]:
        """A transaction. These nodes' disks are written anew for their next job."""
        for node in nodes:
            if self._settings.pool(node.pool).rebuild is Rebuild.NEVER:
                raise Fault(f"{node.name} is in pool {node.pool}, whose disks are never written")
            self._db.save(replace(node, stale=True))
        return [node.name for node in nodes]

    async def _takes_options(self, image: str) -> bool:
        if await self._boot.takes_options(image):
            return True
        await self._look_at(image)  # The folder may have gone only just now.
        return self.outage is not None

    async def _look_at(self, image: str) -> None:
        try:
            fingerprint = await self._boot.fingerprint(image)
        except BootError as error:
            if (self._db.fingerprints or self._db.images) and self.outage is None:
                self.outage = Outage("boot-files", self._clock.seconds(), str(error))
                log.warn("{error}; jobs wait for it", error=error)
            return
        self.outage = None
        known = self._db.fingerprints.get(image)
        if fingerprint is None:
            self._gone |= {image} if known else set()
            return
        self._gone.discard(image)
        if not (known and fingerprint.items() <= known.items()):
            await self._db.write(partial(self._note, image, fingerprint))

    def _note(self, image: str, fingerprint: dict[str, str]) -> None:
        """A transaction. What was learnt of a changed image, or written from it, is out of date."""
        known = self._db.fingerprints.get(image, {})
        # A file that is only away, as on a lost mount, is remembered and is no change.
        self._db.fingerprints.put(image, known | fingerprint)
        if all(known.get(file, mark) == mark for file, mark in fingerprint.items()):
            return
        for key, record in list(self._db.images.items()):
            if record.image == image:
                self._db.images.put(key, replace(record, changed=True))
        for node in list(self._db.nodes.values()):
            if image in (node.image, node.deploy and node.deploy.image):
                self._db.save(replace(node, stale=True))
