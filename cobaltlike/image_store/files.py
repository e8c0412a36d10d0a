"""The image store's folder. Everything here blocks, so the daemon calls it from threads.

An upload grows in ID.part, which is renamed NAME@VERSION.ID.image after the version is committed.
A deletion renames it back before it commits. So after a crash, a .part file is either a version's
and gets its name again, or an open upload's, or an orphan. An .image file is never deleted, even
if the catalogue does not know it, since the catalogue may be from an older backup.
"""

import hashlib
import os
import re
import shutil
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

from cobaltlike.agent.image_file import DamagedImage, decode
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault
from cobaltlike.host.disk import sync
from cobaltlike.image_store.state import Upload, Version
from cobaltlike.parsing.sizes import as_size

#: Uploads leave this much of the disk free, for the databases.
RESERVE = 512 << 20
MAX_FRAMES = 1 << 22

_PART = re.compile(r"([0-9a-f]{32})\.part")
_IMAGE = re.compile(r".+@([0-9]+)\.[0-9a-f]{32}\.image")

#: Changes whenever a file is written or replaced.
Stamp = tuple[int, int]


class ImageFiles:
    """The files of versions and of uploads."""

    def __init__(self, settings: Settings) -> None:
        self.folder = settings.image_store.folder or settings.state_dir / "images"
        self._damaged: dict[str, Stamp] = {}  # The files that have a wrong digest, by upload.

    def prepare(self) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Fault(f"cannot make {self.folder}: {error.strerror}") from None

    def path(self, version: Version) -> Path:
        return self.folder / f"{version.image.label}.{version.upload}.image"

    def part(self, upload: str) -> Path:
        return self.folder / f"{upload}.part"

    def parts(self) -> set[str]:
        """The ids of the uploads that have a .part file."""
        return {found[1] for name in os.listdir(self.folder) if (found := _PART.fullmatch(name))}

    def images(self) -> dict[Path, int]:
        """Each .image file, with the version number in its name."""
        paths = sorted(self.folder.iterdir()) if self.folder.exists() else []
        return {path: int(found[1]) for path in paths if (found := _IMAGE.fullmatch(path.name))}

    def received(self, upload: Upload) -> int:
        """How many of its bytes are on disk."""
        try:
            sync(self.part(upload.id))
            return self.part(upload.id).stat().st_size
        except FileNotFoundError:
            return 0

    def require_room(self, count: int) -> None:
        room = max(shutil.disk_usage(self.folder).free - RESERVE, 0)
        if count > room:
            problem = f"it has room for {as_size(room)}, and this needs {as_size(count)}"
            raise Fault(
                f"the image store's disk is full: {problem}; remove images, or ask an admin"
            )

    def append(self, upload: Upload, offset: int, data: bytes) -> int:
        """Add the bytes that the file lacks, and return its length once they are on disk."""
        descriptor = os.open(self.part(upload.id), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        with open(descriptor, "ab") as file:
            length = os.fstat(descriptor).st_size
            if offset > length:
                raise Fault(f"offset: {offset:,} is past the {length:,} bytes that have arrived")
            fresh = data[length - offset :]
            self.require_room(len(fresh))
            file.write(fresh)
            file.flush()
            os.fsync(descriptor)
        if not offset:
            sync(self.folder)
        return length + len(fresh)

    def verify(self, upload: Upload) -> None:
        """Raises DamagedImage unless it is a whole image file, with the digest that was given."""
        digest = hashlib.sha256()
        with self.part(upload.id).open("rb") as file:

            def read(count: int) -> bytes:
                data = file.read(count)
                digest.update(data)
                return data

            for count, _ in enumerate(decode(read)):
                if count > MAX_FRAMES:
                    raise DamagedImage(f"it is over the limit of {MAX_FRAMES:,} frames")
        if digest.hexdigest() != upload.digest:
            raise DamagedImage("its SHA-256 digest is not the one that was given")

    def publish(self, version: Version) -> None:
        with suppress(FileNotFoundError):
            self.part(version.upload).rename(self.path(version))
            sync(self.folder)

    def withdraw(self, version: Version) -> None:
        with suppress(FileNotFoundError):
            self.path(version).rename(self.part(version.upload))
            sync(self.folder)

    def discard(self, upload: str) -> None:
        self.part(upload).unlink(missing_ok=True)

    def open(self, version: Version) -> BufferedReader | None:
        """A version's file, or None if it is missing, has the wrong length or failed `check`."""
        path = self.path(version)
        for place in (path, self.part(version.upload), path):  # It may be renamed meanwhile.
            with suppress(FileNotFoundError):
                file = place.open("rb")
                has_size = os.fstat(file.fileno()).st_size == version.image.size
                if has_size and stamp_of(file) != self._damaged.get(version.upload):
                    return file
                file.close()
        return None

    def is_away(self) -> bool:
        """An empty folder is what a file system leaves behind when it is not mounted."""
        return not (self.folder.is_dir() and any(self.folder.iterdir()))

    def is_whole(self, version: Version) -> bool:
        if file := self.open(version):
            file.close()
        return file is not None

    def stamp(self, version: Version) -> Stamp | None:
        if (file := self.open(version)) is None:
            return None
        with file:
            return stamp_of(file)

    def check(self, version: Version) -> bool:
        """Reads the whole file. A damaged one then counts as missing, until it changes."""
        if (file := self.open(version)) is None:
            return False
        with file:
            stamp = stamp_of(file)
            try:
                is_whole = hashlib.file_digest(file, "sha256").hexdigest() == version.image.digest
            except OSError:
                return False  # That may pass with no change to the file.
        if not is_whole:
            self._damaged[version.upload] = stamp
        return is_whole


def stamp_of(file: BufferedReader) -> Stamp:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_ctime_ns
