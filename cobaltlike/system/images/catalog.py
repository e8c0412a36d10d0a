"""Which entry images are installed and whether they have changed, and what a name stands for."""

from functools import partial

from msgspec.structs import replace

from cobaltlike.component.log import log
from cobaltlike.component.unstored_table import UnstoredTable
from cobaltlike.config.settings import Rebuild, SystemSettings
from cobaltlike.drivers.boot import BootError
from cobaltlike.faults import Code, Fault, Unavailable
from cobaltlike.model.health import Outage
from cobaltlike.model.managed_images import damage_of, is_managed
from cobaltlike.model.nodes import Node
from cobaltlike.model.requests import EntryImageFacts, JobRequest, PinnedImage
from cobaltlike.parsing.text import natural_key, printable
from cobaltlike.system.boot_files import BootFiles
from cobaltlike.system.images.managed import ManagedImages
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock


class MissingImage(Fault):
    """The site has no such image, or none that takes the kernel options."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, Code.VALIDATION, hint)


class ImageCatalog:
    """The images in the boot folder. While that is away, they are those that were last seen.

    A name that none of them has is looked up among the managed images.
    """

    def __init__(
        self,
        db: SystemState,
        boot: BootFiles,
        managed: ManagedImages,
        settings: SystemSettings,
        clock: Clock,
    ) -> None:
        self.outage: Outage | None = None
        self._db = db
        self._boot = boot
        self._managed = managed
        self._settings = settings
        self._clock = clock
        self._gone: set[str] = set()  # Their fingerprints are kept, as they may come back.
        self._loaders: dict[str, tuple[str, ...]] = {}
        #: The entry images that were there at the last look, for the queue-manager's mirror.
        self.entries: UnstoredTable[str, EntryImageFacts] = UnstoredTable(
            "entry_images", EntryImageFacts
        )
        for image in db.fingerprints:
            self.entries.put(image, EntryImageFacts())

    async def names(self) -> list[str]:
        """Look at every entry image, and list those that are there."""
        for image in {*await self._boot.images(), *self._db.fingerprints}:
            await self._look_at(image)
        return sorted(self._db.fingerprints.keys() - self._gone, key=natural_key)

    def suits(self, image: str, node: Node) -> bool:
        """Whether the node's loader has the entries of an entry image."""
        loaders = self._loaders.get(image)
        return not loaders or bool(set(loaders) & set(node.boot_methods))

    def is_entry_image(self, image: str) -> bool:
        return image in self._db.fingerprints

    async def pin(self, image: str, options: str, user: str) -> PinnedImage:
        """What a user gets for this name now. Raises as `require` does."""
        facts = self.entries.get(image)
        if facts and facts.suits_all_loaders and not options and await self._boot.has_image(image):
            return PinnedImage(image)  # Whether it has changed is seen when the job starts.
        if not is_managed(image):
            await self._look_at(image)
        if not self._is_installed(image) and (found := await self._managed.resolve(user, image)):
            return PinnedImage(found.label, found.digest, found.boot_methods, found.needs)
        return await self._require_entries(image, options)

    async def require_for_run(self, job: JobRequest) -> None:
        """A job that was never checked for the rack must not get at another user's image."""
        if is_managed(job.image) and not job.digest:
            await self.pin(job.image, job.options, job.user)
        else:
            await self.require(job.image, job.options)

    async def require(self, image: str, options: str) -> PinnedImage:
        """Raise MissingImage unless a job can boot this, or Unavailable if that cannot be told."""
        if not is_managed(image):
            await self._look_at(image)
        elif found := await self._managed.describe(image):
            if image in self._managed.damaged and not await self._managed.is_whole(image):
                raise MissingImage(damage_of(image))
            return PinnedImage(image, found.digest, found.boot_methods, found.needs)
        return await self._require_entries(image, options)

    async def _require_entries(self, image: str, options: str) -> PinnedImage:
        if not self._is_installed(image):
            names = await self.names()
            if self.outage and not is_managed(image):
                raise Unavailable(self.outage.problem)
            if image not in names:
                asked = f"{printable(image[:128])} (from -k 'kernel' flag)"
                raise MissingImage(f"Specified image {asked} does not exist", self._hint(names))
        if options and not await self._takes_options(image):
            raise MissingImage(f"image {image} boots from its disk, so it takes no kernel options")
        return PinnedImage(image, None, self._loaders.get(image, ()))

    def mark_stale(self, nodes: list[Node]) -> list[str]:
        """A transaction. These nodes' disks are written anew for their next job."""
        for node in nodes:
            if self._settings.pool(node.pool).rebuild is Rebuild.NEVER:
                raise Fault(f"{node.name} is in pool {node.pool}, whose disks are never written")
            self._db.save(replace(node, stale=True))
        return [node.name for node in nodes]

    def _is_installed(self, image: str) -> bool:
        return image in self._db.fingerprints and image not in self._gone

    def _hint(self, names: list[str]) -> str:
        if self._settings.agent:
            return "'cobaltlike images' lists those that you may use"
        return f"choose from {', '.join(names)}" if names else "no image is installed"

    async def _takes_options(self, image: str) -> bool:
        if await self._boot.takes_options(image, self._loaders.get(image, ())):
            return True
        await self._look_at(image)  # The folder may have gone only just now.
        return self.outage is not None

    async def _look_at(self, image: str) -> None:
        try:
            found = await self._boot.find(image)
        except BootError as error:
            if (self._db.fingerprints or self._db.images) and self.outage is None:
                self.outage = Outage("boot-files", self._clock.seconds(), str(error))
                log.warn("{error}; jobs wait for it", error=error)
            return
        self.outage = None
        known = self._db.fingerprints.get(image)
        if found is None:
            self._gone |= {image} if known else set()
            if image in self.entries:
                self.entries.delete(image)
            return
        self._gone.discard(image)
        fingerprint, self._loaders[image] = found
        if not (known and fingerprint.items() <= known.items()):
            await self._db.write(partial(self._note, image, fingerprint))
        self.entries.put(image, EntryImageFacts(suits_all_loaders=not found.loaders))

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
