"""The API of the image store."""

import secrets
from contextlib import suppress
from typing import Any

from cobaltlike.component.auth.directory import Directory
from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.base import Component
from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.rpc.decorators import automatic, exposed
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Unavailable
from cobaltlike.image_store.catalogue import Catalogue
from cobaltlike.image_store.checks import FileChecks
from cobaltlike.image_store.disk import DiskThreads
from cobaltlike.image_store.files import ImageFiles
from cobaltlike.image_store.state import ImageStoreState, Sharing, Upload
from cobaltlike.image_store.uploads import Uploads
from cobaltlike.model.health import WorkCounts
from cobaltlike.model.managed_images import ManagedImage
from cobaltlike.parsing.urls import IMAGE_STORE
from cobaltlike.timing.waiting import Clock


class ImageStore(Component):
    """Owns the managed images: their catalogue and their files."""

    name = implementation = IMAGE_STORE

    def __init__(
        self, clock: Clock, store: Store, settings: Settings, system: Peer, queue_manager: Peer
    ) -> None:
        super().__init__(clock, store)
        db = self.db = ImageStoreState(store)
        files = self.files = ImageFiles(settings)
        files.prepare()
        disk = DiskThreads(store.another_worker)
        checks = DiskThreads(store.another_worker)  # These take minutes, and no chunk may wait.
        directory = Directory(clock, store.another_worker)
        self._catalogue = Catalogue(db, files, disk, directory, queue_manager)
        self._file_checks = FileChecks(db, files, disk, checks, clock)
        self._uploads = Uploads(
            clock, settings.image_store, db, self._catalogue, files, disk, checks, system
        )

    def work_counts(self) -> WorkCounts:
        sizes = {one.image.digest: one.image.size for one in self.db.versions.values()}
        return WorkCounts(images=len(self.db.versions), image_bytes=sum(sizes.values()))

    # Uploads

    @exposed(Role.USER)
    async def check_image_name(self, name: str, *, caller: Caller) -> Sharing:
        """Refuse a name that you cannot add a version to. The reply is whom it is shared with."""
        await self._uploads.require_name(name)
        self._catalogue.require_may_add(caller.name, name)
        known = self.db.names.get(name)
        return known.sharing if known else Sharing()

    @exposed(Role.USER)
    async def begin_image_upload(
        self, name: str, digest: str, size: int, format: str, needs: int, *, caller: Caller
    ) -> dict[str, Any]:
        """Begin or resume the upload of an image file with this SHA-256 digest and size.

        `needs` is the bytes of disk that a node needs for it. The reply has the id of the `upload`,
        and how many bytes were `received` so far.
        """
        claims = name, digest, size, format, needs
        now = self.clock.seconds()
        wish = Upload(secrets.token_hex(16), caller.name, *claims, now, caller.is_admin)
        upload, received = await self._uploads.begin(wish)
        return {"upload": upload, "received": received}

    @exposed(Role.USER, audited=False)
    async def add_image_chunk(self, upload: str, offset: int, data: str, *, caller: Caller) -> int:
        """Add at most 4 MiB, in base64. The reply is how many bytes are now on disk."""
        return await self._uploads.add_chunk(caller.name, upload, offset, data)

    @exposed(Role.USER, waits=True)
    async def finish_image_upload(self, upload: str, *, caller: Caller) -> dict[str, Any]:
        """Check the file, and make it the image's next version. This may be repeated."""
        return self._catalogue.report(await self._uploads.finish(caller.name, upload))

    @exposed(Role.USER)
    async def cancel_image_uploads(self, name: str, *, caller: Caller) -> int:
        """Discard your unfinished uploads for this name. The reply is how many there were."""
        return await self._uploads.cancel(caller.name, name)

    # The catalogue

    @exposed(Role.USER)
    async def get_managed_images(self, *, caller: Caller) -> list[dict[str, Any]]:
        """The versions of the images that you may use. Admins see all."""
        return await self._catalogue.listed(caller)

    @exposed(Role.USER)
    async def share_image(
        self, name: str, sharing: Sharing, revoke: bool = False, *, caller: Caller
    ) -> Sharing:
        """Let `users`, `groups`, `projects` or `all` use your image, or with `revoke` no longer."""
        return await self._catalogue.share(name, sharing, revoke, caller)

    @exposed(Role.USER)
    async def delete_image(self, image: str, *, caller: Caller) -> list[str]:
        """Delete your NAME@VERSION, or every version of NAME, unless a job needs one."""
        return await self._catalogue.delete(image, caller)

    @exposed(Role.COMPONENT, public=False)
    async def resolve_image(self, user: str, image: str) -> ManagedImage | None:
        """The version that NAME or NAME@VERSION means, if there is one that this user may use."""
        return await self._catalogue.resolve(user, image)

    @exposed(Role.COMPONENT, public=False)
    async def describe_image(self, image: str) -> ManagedImage | None:
        """The version NAME@VERSION, whoever may use it."""
        version = self.db.versions.get(image)
        return version.image if version else None

    @exposed(Role.COMPONENT, public=False, audited=False)
    async def is_image_damaged(self, image: str) -> bool:
        """Whether no file has the digest of the version NAME@VERSION any more."""
        return await self._file_checks.is_damaged(image)

    @exposed(Role.COMPONENT, public=False, audited=False)
    async def hidden_images(self, viewer: str | None, names: list[str]) -> list[str]:
        """Those of these names that this user may not know, or with None the public."""
        return await self._catalogue.hidden_from(viewer, names)

    @exposed(Role.COMPONENT, public=False, audited=False)
    async def usable_images(self, viewer: str | None, images: list[str]) -> list[str]:
        """Each NAME@VERSION of these that this user may use now, or with None every user."""
        return await self._catalogue.usable_versions(viewer, images)

    @automatic(period=600)
    async def clean_up(self) -> None:
        """Discard stale uploads and orphan files."""
        await self._uploads.expire()
        await self._catalogue.tidy_files()

    @automatic(period=60)
    async def forget_removed_projects(self) -> None:
        """Share no image with a project that is gone."""
        with suppress(Unavailable):
            await self._catalogue.forget_removed_projects()

    @automatic(period=600)
    async def check_files(self) -> None:
        """Report the versions whose files are missing or cut short."""
        await self._catalogue.require_files()
