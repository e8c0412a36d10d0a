"""Uploads, which can be resumed after either side has died."""

import re
from functools import partial
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from cobaltlike.agent.image_file import DamagedImage, Format
from cobaltlike.component.log import log
from cobaltlike.component.rpc.client import Peer
from cobaltlike.config.imaging import ImageStoreSettings
from cobaltlike.faults import Fault
from cobaltlike.image_store.catalogue import Catalogue
from cobaltlike.image_store.disk import DiskThreads
from cobaltlike.image_store.files import ImageFiles
from cobaltlike.image_store.locks import Locks
from cobaltlike.image_store.state import ImageStoreState, Upload, Version
from cobaltlike.parsing import fields
from cobaltlike.parsing.sizes import as_size
from cobaltlike.parsing.text import quoted
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock

MAX_CHUNK = 4 << 20
MAX_NEEDS = 1 << 50
#: Unfinished ones, for each user.
MAX_UPLOADS = 16
EXPIRY_S = 86400

#: So many of a user's finished uploads are kept, for a call to finish that is repeated.
_FINISHED_KEPT = 32
_TOUCH_S = 60
_LAST_CHANCE_S = 600


class Uploads:
    """Begins, fills, finishes and expires uploads. One call at a time works on a user's name."""

    def __init__(
        self,
        clock: Clock,
        settings: ImageStoreSettings,
        db: ImageStoreState,
        catalogue: Catalogue,
        files: ImageFiles,
        disk: DiskThreads,
        checks: DiskThreads,
        system: Peer,
    ) -> None:
        self._clock = clock
        self._settings = settings
        self._db = db
        self._catalogue = catalogue
        self._files = files
        self._disk = disk
        self._checks = checks
        self._system = system
        self._locks = Locks()
        self._deadlines = Deadlines(clock)

    async def require_name(self, name: str) -> None:
        """Refuse what no managed image can be called."""
        try:
            fields.name(name)
        except ValueError as error:
            raise Fault(f"name: {error}") from None
        if name in await self._system.call("get_entry_images"):
            raise Fault(f"{name} is the name of one of the site's boot entries; choose another")

    async def begin(self, wish: Upload) -> tuple[str, int]:
        """The id of a new or resumed upload, and how many of its bytes have arrived."""
        self._check_claims(wish)
        await self.require_name(wish.name)
        async with self._locks.holding(_key(wish)):
            same = self._catalogue.same_as_latest(wish)
            if same is not None and await self._disk.run(self._files.is_whole, same):
                await self._db.write(lambda: self._put(replace(wish, label=same.image.label)))
                return wish.id, wish.size
            earlier = next((u for u in self._open(wish.user) if _is_resumed_by(u, wish)), None)
            upload = replace(wish, id=earlier.id) if earlier else wish
            received = await self._disk.run(self._files.received, upload)
            await self._disk.run(self._files.require_room, upload.size - received)
            await self._db.write(lambda: self._admit(upload, is_repair=same is not None))
            return upload.id, received

    async def add_chunk(self, user: str, upload_id: str, offset: int, text: str) -> int:
        data = _decoded(text)
        async with self._locks.holding(_key(self._find(user, upload_id))):
            upload = self._find(user, upload_id)
            if not 0 <= offset <= upload.size - len(data):
                raise Fault(f"offset: the chunk is not within the upload's {upload.size:,} bytes")
            if upload.label:
                return upload.size
            now = self._clock.seconds()
            if now - upload.touched > _TOUCH_S:
                await self._db.write(lambda: self._put(replace(upload, touched=now)))
            return await self._disk.run(self._files.append, upload, offset, data)

    async def finish(self, user: str, upload_id: str) -> Version:
        async with self._locks.holding(_key(self._find(user, upload_id))):
            upload = self._find(user, upload_id)
            if upload.label:
                if upload.label not in self._db.versions:
                    raise Fault(f"{upload.label} has been deleted; add the image again")
                return self._db.versions[upload.label]
            received = await self._disk.run(self._files.received, upload)
            if received < upload.size:
                raise Fault(f"only {received:,} of the upload's {upload.size:,} bytes have arrived")
            try:
                await self._checks.run(self._files.verify, upload)
            except DamagedImage as error:
                await self._drop(upload)
                raise Fault(f"the upload of {upload.name} was discarded: {error}") from None
            version = await self._catalogue.add(upload, self._clock.seconds())
        log.info("{user} added {label}", user=user, label=version.image.label)
        return version

    async def cancel(self, user: str, name: str) -> int:
        async with self._locks.holding(f"{user}/{name}"):
            uploads = [upload for upload in self._open(user) if upload.name == name]
            for upload in uploads:
                await self._drop(upload)
        return len(uploads)

    async def expire(self) -> None:
        for upload in list(filter(self._has_expired, self._db.uploads.values())):
            async with self._locks.holding(_key(upload)):
                if self._db.uploads.get(upload.id) == upload:
                    await self._drop(upload)

    def _has_expired(self, upload: Upload) -> bool:
        """After a restart or a jump of the clock, its client gets time to show that it goes on."""
        is_old = self._deadlines.after_pause(upload.touched, EXPIRY_S).has_passed
        return is_old and self._deadlines.after(upload.touched, _LAST_CHANCE_S).has_passed

    async def _drop(self, upload: Upload) -> None:
        await self._db.write(partial(self._forget, upload.id))
        if not upload.label:
            await self._disk.run(self._files.discard, upload.id)

    def _forget(self, upload_id: str) -> None:
        if upload_id in self._db.uploads:
            self._db.uploads.delete(upload_id)

    def _find(self, user: str, upload_id: str) -> Upload:
        upload = self._db.uploads.get(upload_id)
        if upload is None or upload.user != user:
            raise Fault(f"you have no upload {quoted(upload_id)}; it may have expired")
        return upload

    def _open(self, user: str) -> list[Upload]:
        return [upload for upload in self._db.uploads_of_user[user] if not upload.label]

    def _check_claims(self, wish: Upload) -> None:
        if not re.fullmatch(r"[0-9a-f]{64}", wish.digest):
            raise Fault("digest: expected a SHA-256 digest, as 64 lower-case hexadecimal digits")
        if wish.format not in tuple(Format):
            raise Fault(f"format: {quoted(wish.format)} is not one of {', '.join(Format)}")
        if not 0 < wish.needs <= MAX_NEEDS:
            raise Fault(f"needs: this must be from 1 byte to the limit of {as_size(MAX_NEEDS)}")
        if wish.size <= 0:
            raise Fault("size: this must be 1 or more")
        if wish.size > self._settings.max_size:
            limit = f"the limit of {as_size(self._settings.max_size)} (image_store.max_size)"
            raise Fault(f"size: {as_size(wish.size)} is over {limit}")

    def _admit(self, upload: Upload, is_repair: bool) -> None:
        """A transaction. The bytes that replace a lost file are in the quota already."""
        user = upload.user
        others = [other for other in self._open(user) if other.id != upload.id]
        if len(others) >= MAX_UPLOADS:
            advice = "finish one, or wait a day for them to expire"
            raise Fault(f"{user} has the limit of {MAX_UPLOADS} unfinished uploads; {advice}")
        if not is_repair:
            self._catalogue.require_may_add(user, upload.name)
        stored = sum(version.image.size for version in self._db.versions_of_user[user])
        arriving = sum(other.size for other in others)
        if stored + arriving + (0 if is_repair else upload.size) > self._settings.quota:
            quota = as_size(self._settings.quota)
            raise Fault(
                f"{as_size(upload.size)} more is over the quota of {quota}: "
                f"{user} has {as_size(stored)} in images and {as_size(arriving)} in unfinished "
                "uploads; remove an image"
            )
        self._put(upload)

    def _put(self, upload: Upload) -> None:
        finished = [other for other in self._db.uploads_of_user[upload.user] if other.label]
        for old in sorted(finished, key=attrgetter("touched"))[:-_FINISHED_KEPT]:
            self._db.uploads.delete(old.id)
        self._db.uploads.put(upload.id, upload)


def _key(upload: Upload) -> str:
    return f"{upload.user}/{upload.name}"


def _is_resumed_by(upload: Upload, wish: Upload) -> bool:
    return (upload.name, upload.digest, upload.size) == (wish.name, wish.digest, wish.size)


def _decoded(text: str) -> bytes:
    try:
        data = msgspec.convert(text, bytes)  # Far faster than the module base64.
    except ValueError:
        raise Fault("data: this is not base64") from None
    if len(data) > MAX_CHUNK:
        raise Fault(f"data: this is over the limit of {as_size(MAX_CHUNK)} for a chunk")
    return data
