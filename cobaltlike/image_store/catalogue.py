"""The versions of images: who may use them, and how they are added, shared and deleted."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import convert, to_builtins
from msgspec.structs import asdict, replace

from cobaltlike.component.auth.directory import Directory
from cobaltlike.component.auth.identity import Caller
from cobaltlike.component.log import log
from cobaltlike.component.rpc.client import Peer
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.image_store.disk import DiskThreads
from cobaltlike.image_store.files import ImageFiles
from cobaltlike.image_store.locks import Locks
from cobaltlike.image_store.state import (
    VERSION_FLOOR,
    ImageName,
    ImageStoreState,
    Sharing,
    Upload,
    Version,
)
from cobaltlike.model.managed_images import ManagedImage
from cobaltlike.parsing import fields
from cobaltlike.parsing.text import counted, quoted, suggestion

#: For each user. Those whose versions have all been deleted count too, since they stay taken.
MAX_NAMES = 1000
#: For each image, at one time.
MAX_VERSIONS = 100
#: Users, groups and projects together, for each image.
MAX_SHAREES = 200

_JOBS_SHOWN = 10


class Catalogue:
    """Keeps the records of versions and their files in step."""

    def __init__(
        self,
        db: ImageStoreState,
        files: ImageFiles,
        disk: DiskThreads,
        directory: Directory,
        queue_manager: Peer,
    ) -> None:
        self._db = db
        self._files = files
        self._disk = disk
        self._directory = directory
        self._queue_manager = queue_manager
        self._name_locks = Locks()
        self._hidden: set[str] = set()  # Being deleted. Not stored, so a crash hides nothing.

    async def resolve(self, user: str, label: str) -> ManagedImage | None:
        name = self._db.names.get(label.partition("@")[0])
        if name is None or not await self._usable(user, [name]):
            return None
        if user != name.owner and user not in name.used_by:
            await self._db.write(lambda: self._note_use(user, name.name))
        version = self._db.latest(label)  # After the wait, in which a deletion may have begun.
        return version.image if version and version.image.label not in self._hidden else None

    async def usable_versions(self, user: str | None, labels: list[str]) -> list[str]:
        """None stands for every user. A version that has been removed is only its owner's."""
        names = {one: name for one in labels if (name := self._db.names.get(one.partition("@")[0]))}
        allowed = [name for name in names.values() if name.sharing.all]
        if user is not None:
            allowed = await self._usable(user, list(names.values()))
        return [
            label
            for label, name in names.items()
            if name.owner == user or (name in allowed and label in self._db.versions)
        ]

    async def hidden_from(self, user: str | None, keys: list[str]) -> list[str]:
        """Those of these names that are of images which the user, or the public, may not know."""
        names = [name for name in map(self._db.names.get, keys) if name and not name.sharing.all]
        if user is None:
            return [name.name for name in names]
        names = [name for name in names if user not in name.used_by]
        usable = {name.name for name in await self._usable(user, names)}
        return [name.name for name in names if name.name not in usable]

    async def listed(self, caller: Caller) -> list[dict[str, Any]]:
        keys = sorted({version.image.name for version in self._db.versions.values()})
        names = [self._db.names[key] for key in keys]
        if not caller.is_admin:
            names = await self._usable(caller.name, names)
        return [self.report(version) for one in names for version in self._db.matching(one.name)]

    def report(self, version: Version) -> dict[str, Any]:
        sharing = self._db.names[version.image.name].sharing
        return asdict(version.image) | dict(to_builtins(sharing))

    def require_may_add(self, user: str, name: str) -> None:
        known = self._db.names.get(name)
        if known and known.owner != user:
            raise Fault(f"the name {name} belongs to another user; choose another")
        if not known and len(self._db.names_of_user[user]) >= MAX_NAMES:
            raise Fault(f"{user} has the limit of {MAX_NAMES:,} image names; use one of them again")
        if len(self._db.versions_of_name[name]) >= MAX_VERSIONS:
            raise Fault(f"{name} has the limit of {MAX_VERSIONS} versions; remove one")

    def same_as_latest(self, upload: Upload) -> Version | None:
        """The latest version of the upload's name, if it is that user's and has those bytes."""
        if (latest := self._db.latest(upload.name)) is None:
            return None
        image = latest.image
        is_same = (image.owner, image.digest, image.size) == (
            upload.user,
            upload.digest,
            upload.size,
        )
        return latest if is_same else None

    async def add(self, upload: Upload, now: float) -> Version:
        """Make a version of an upload that has been verified."""
        async with self._name_locks.holding(upload.name):
            same = self.same_as_latest(upload)
            if same is not None and await self._disk.run(self._files.is_whole, same):
                version = same
            elif same:  # These bytes take the place of a file that was lost or cut short.
                await self._disk.run(self._files.withdraw, same)
                version = replace(same, upload=upload.id)
            else:
                version = None
            added = await self._db.write(lambda: self._record(upload, version, now))
            await self._disk.run(self._files.publish, added)
            await self._disk.run(self._files.discard, upload.id)
        return added

    async def share(self, name: str, change: Sharing, revoke: bool, caller: Caller) -> Sharing:
        ids = await self._project_ids() if change.projects and not revoke else {}
        return await self._db.write(lambda: self._share(name, change, revoke, caller, ids))

    async def forget_removed_projects(self) -> None:
        """Sharing with them is void already, and this takes it off the listings."""
        if not (shared := [name for name in self._db.names.values() if name.sharing.projects]):
            return
        ids = await self._project_ids()

        def forget() -> None:
            for name in (one for one in shared if self._db.names[one.name] == one):
                kept = dict(sorted(name.project_ids.items() & ids.items()))
                sharing = replace(name.sharing, projects=tuple(kept))
                self._db.names.put(name.name, replace(name, sharing=sharing, project_ids=kept))

        await self._db.write(forget)

    async def delete(self, label: str, caller: Caller) -> list[str]:
        self._own_versions(label, caller)  # So that only the owner can keep the lock busy.
        async with self._name_locks.holding(label.partition("@")[0]):
            versions = self._own_versions(label, caller)
            labels = [version.image.label for version in versions]
            self._hidden.update(labels)
            try:
                for one in labels:
                    await self._require_unused(one)
                await self._require_no_queue(labels)
                for version in versions:
                    await self._disk.run(self._files.withdraw, version)
                await self._db.write(lambda: self._forget(versions))
            finally:
                self._hidden.difference_update(labels)
            for version in versions:
                await self._disk.run(self._files.discard, version.upload)
        log.info("{user} deleted {labels}", user=caller.name, labels=" ".join(labels))
        return labels

    async def tidy_files(self) -> None:
        """Finish the renames that a crash cut short, and delete the .part files of nobody."""
        parts = await self._disk.run(self._files.parts)
        kept = {version.upload: version for version in self._db.versions.values()}
        wanted = {upload.id for upload in self._db.uploads.values() if not upload.label}
        for upload in parts - wanted - kept.keys():
            await self._disk.run(self._files.discard, upload)
        for version in (kept[upload] for upload in parts & kept.keys()):
            async with self._name_locks.holding(version.image.name):
                if self._db.versions.get(version.image.label) == version:
                    await self._disk.run(self._files.publish, version)

    async def require_files(self) -> None:
        """Every user can read this Fault in the daemon's health, so it names no image."""
        lost = []
        for label, version in list(self._db.versions.items()):
            is_whole = await self._disk.run(self._files.is_whole, version)
            if not is_whole and self._db.versions.get(label) == version:
                lost.append(label)
        if lost:
            count = counted(len(lost), "image file")
            raise Fault(f"{count} missing or cut short; 'cobaltlike doctor' says which")

    def _share(
        self, name: str, change: Sharing, revoke: bool, caller: Caller, ids: Mapping[str, int]
    ) -> Sharing:
        if "@" in name:
            raise Fault("all versions of an image are shared together; leave out the @VERSION")
        self._own_versions(name, caller)
        known = self._db.names[name]
        old = known.sharing
        combine: Callable[[set[str], set[str]], set[str]] = set.difference if revoke else set.union
        users = combine(set(old.users), _accounts("users", change.users))
        groups = combine(set(old.groups), _accounts("groups", change.groups))
        projects = {one: known.project_ids[one] for one in old.projects}
        for one in change.projects:
            if revoke:
                projects.pop(one, None)
            elif one in ids:
                projects[one] = ids[one]
            else:
                raise Fault(f"there is no project {quoted(one)}{suggestion(one, ids)}")
        if len(users) + len(groups) + len(projects) > MAX_SHAREES:
            limit = f"the limit of {MAX_SHAREES} users, groups and projects"
            raise Fault(f"{name} would be over {limit}")
        with_all = not revoke if change.all else old.all
        sharing = Sharing(tuple(sorted(users)), tuple(sorted(groups)), with_all)
        sharing = replace(sharing, projects=tuple(sorted(projects)))
        self._db.names.put(name, replace(known, sharing=sharing, project_ids=projects))
        return sharing

    def _note_use(self, user: str, key: str) -> None:
        name = self._db.names[key]
        self._db.names.put(key, replace(name, used_by=tuple(sorted({*name.used_by, user}))))

    async def _usable(self, user: str, names: list[ImageName]) -> list[ImageName]:
        """The queue-manager is asked each time, so a change of members holds at once."""
        usable = []
        own: dict[str, int] | None = None
        for name in names:
            if await self._is_open_to(user, name):
                usable.append(name)
            elif name.sharing.projects:
                own = await self._project_ids(user) if own is None else own
                if any(own.get(one) == name.project_ids[one] for one in name.sharing.projects):
                    usable.append(name)
        return usable

    async def _project_ids(self, member: str | None = None) -> dict[str, int]:
        """Of a user's projects, or of all."""
        try:
            return convert(await self._queue_manager.call("project_ids", member), dict[str, int])
        except Fault as fault:
            raise Unavailable(f"cannot look up the projects: {fault}") from None

    async def _is_open_to(self, user: str, name: ImageName) -> bool:
        sharing = name.sharing
        if user == name.owner or sharing.all or user in sharing.users:
            return True
        return await self._directory.is_in_any(user, sharing.groups)

    def _own_versions(self, label: str, caller: Caller) -> list[Version]:
        versions = self._db.matching(label)
        if not versions or not caller.speaks_for(versions[0].image.owner):
            raise Fault(f"you own no image {quoted(label)}")
        return versions

    async def _require_unused(self, label: str) -> None:
        try:
            jobs = await self._queue_manager.call("jobs_with_image", label)
        except Fault as fault:
            raise Unavailable(f"cannot tell whether a job needs {label}: {fault}") from None
        if jobs:
            shown = " ".join(map(str, jobs[:_JOBS_SHOWN])) + (" ..." if jobs[_JOBS_SHOWN:] else "")
            count = counted(len(jobs), "job")
            raise Fault(f"{label} is needed by {count} ({shown}), so nothing was deleted")

    async def _require_no_queue(self, labels: list[str]) -> None:
        """A reservation's image is its queue's. A bare name needs only one version to be left."""
        name = labels[0].partition("@")[0]
        is_all = len(labels) == len(self._db.matching(name))
        try:
            queues = await self._queue_manager.call("get_queues", [{"name": "*", "kernel": "*"}])
        except Fault as fault:
            raise Unavailable(f"cannot tell whether a queue needs {name}: {fault}") from None
        for queue in queues:
            if queue["kernel"] in labels or (is_all and queue["kernel"] == name):
                problem = f"{queue['kernel']} is the image of queue {queue['name']}"
                raise Fault(f"{problem}, so nothing was deleted")

    def _record(self, upload: Upload, version: Version | None, now: float) -> Version:
        version = version or self._next_version(upload, now)
        label = version.image.label
        self._db.uploads.put(upload.id, replace(upload, label=label, touched=now))
        return self._db.versions.put(label, version)

    def _next_version(self, upload: Upload, now: float) -> Version:
        self.require_may_add(upload.user, upload.name)
        name = self._db.names.get(upload.name) or ImageName(upload.name, upload.user)
        number = max(name.last_version, self._db.counters.get(VERSION_FLOOR, 0)) + 1
        self._db.names.put(name.name, replace(name, last_version=number))
        claims = upload.digest, upload.format, upload.size, upload.needs
        image = ManagedImage(name.name, number, name.owner, *claims, now, upload.by_admin)
        return Version(image, upload.id)

    def _forget(self, versions: list[Version]) -> None:
        for version in versions:
            self._db.versions.delete(version.image.label)
        name = versions[0].image.name
        if not self._db.matching(name):  # What is added under this name later begins private.
            self._db.names.put(name, replace(self._db.names[name], sharing=Sharing()))


def _accounts(key: str, names: tuple[str, ...]) -> set[str]:
    if len(names) > MAX_SHAREES:
        raise Fault(f"{key}: these are over the limit of {MAX_SHAREES} users and groups")
    try:
        return set(map(fields.account, names))
    except ValueError as error:
        raise Fault(f"{key}: {error}") from None
