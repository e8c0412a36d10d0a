"""Decides which catalogue of images a restore leaves in place. It never touches an image's file.

A backup has the catalogue, but not the files. So the present catalogue, which matches the files,
stays if it can be read and continues the backup's. Otherwise the backup's is used. Since that was
made, versions may have been added and sharing revoked.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from cobaltlike.admin import databases
from cobaltlike.admin.account import Account
from cobaltlike.admin.replaced_state import require_sound
from cobaltlike.admin.restore_fixups import change
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault
from cobaltlike.image_store.files import ImageFiles
from cobaltlike.image_store.state import (
    MIGRATIONS,
    VERSION_FLOOR,
    ImageName,
    ImageStoreState,
    Sharing,
    Version,
)


@dataclass
class ImageFixups:
    """What a restore has done about the images, for the admin to read."""

    is_replaced: bool = False
    unshared: list[str] = field(default_factory=list)
    without_file: list[str] = field(default_factory=list)
    unknown_files: list[Path] = field(default_factory=list)


def fix_images(settings: Settings, account: Account, backup: Path, skip_ids: int) -> ImageFixups:
    """If the result `is_replaced`, the folder `backup` has the catalogue to put in place."""
    present = settings.state_dir / databases.IMAGES
    saved = backup / databases.IMAGES
    files = ImageFiles(settings)
    done = ImageFixups()
    then = databases.records(saved, "names", ImageName) if saved.exists() else {}
    now = None
    with account.acting():
        on_disk = files.images()
        highest = max(on_disk.values(), default=0)
        has_run = present.exists() or present.with_suffix(".made").exists()
        with suppress(Fault):
            require_sound(present)
            versions = databases.records(present, "versions", Version)
            floor = databases.records(present, "counters", int).get(VERSION_FLOOR, 0)
            now = databases.records(present, "names", ImageName)
            highest = max(highest, floor, *(name.last_version for name in now.values()))
    if now is None and not (has_run or saved.exists() or on_disk):
        return done
    if now is None or not all(_continues(now.get(key), name) for key, name in then.items()):
        change(saved, MIGRATIONS, partial(_rewind, done, highest, skip_ids))
        versions = databases.records(saved, "versions", Version)
    with account.acting():
        done.without_file = sorted(key for key, one in versions.items() if not files.is_whole(one))
    done.unknown_files = sorted(on_disk.keys() - map(files.path, versions.values()))
    return done


def _continues(now: ImageName | None, then: ImageName) -> bool:
    return now is not None and now.owner == then.owner and now.last_version >= then.last_version


def _rewind(done: ImageFixups, highest: int, skip_ids: int, store: Store) -> None:
    db = ImageStoreState(store)
    done.is_replaced = True
    for upload in list(db.uploads):
        db.uploads.delete(upload)
    for key, name in sorted(db.names.items()):
        highest = max(highest, name.last_version)
        if name.sharing != Sharing():
            db.names.put(key, replace(name, sharing=Sharing()))
            done.unshared.append(key)
    db.counters.put(VERSION_FLOOR, max(highest, db.counters.get(VERSION_FLOOR, 0)) + skip_ids)
