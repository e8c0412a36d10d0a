"""Checks a version's file against its digest, when a node has failed to write it."""

from dataclasses import dataclass, field

from cobaltlike.component.log import log
from cobaltlike.image_store.disk import DiskThreads
from cobaltlike.image_store.files import ImageFiles, Stamp
from cobaltlike.image_store.locks import Locks
from cobaltlike.image_store.state import ImageStoreState, Version
from cobaltlike.timing.waiting import Clock

#: A check may outlast its call, and all nodes of a job ask at once, so a pass holds for so long.
_PASS_HOLDS_S = 60


@dataclass
class FileChecks:
    """The reading is done in `slow`, so that no upload or download waits for it."""

    db: ImageStoreState
    files: ImageFiles
    disk: DiskThreads
    slow: DiskThreads
    clock: Clock
    _locks: Locks = field(default_factory=Locks)
    _passed: dict[str, tuple[Stamp, float]] = field(default_factory=dict)

    async def is_damaged(self, label: str) -> bool:
        """A download takes any file with the digest, so each is checked until one passes."""
        if (asked := self.db.versions.get(label)) is None:
            return False
        async with self._locks.holding(asked.image.digest):
            for version in list(self.db.versions_of_digest[asked.image.digest]):
                if await self._passes(version):
                    return False
        return True

    async def _passes(self, version: Version) -> bool:
        if (stamp := await self.disk.run(self.files.stamp, version)) is None:
            return False
        passed, when = self._passed.get(version.upload, (None, 0))
        if passed == stamp and self.clock.monotonic() < when + _PASS_HOLDS_S:
            return True
        if not await self.slow.run(self.files.check, version):
            log.error("the file of {label} has a wrong digest", label=version.image.label)
            return False
        self._passed[version.upload] = stamp, self.clock.monotonic()
        return True
