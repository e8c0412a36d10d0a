"""What backup, restore and doctor make of the catalogue and the files."""

import os
from contextlib import closing

import pytest
from support.fakes import InlineWorker

from cobaltlike.admin import backups, restore
from cobaltlike.admin.account import Account
from cobaltlike.admin.doctor import image_store as doctor
from cobaltlike.component.store.store import Store
from cobaltlike.queue_manager.migrations import MIGRATIONS as JOBS
from cobaltlike.scheduler.state import MIGRATIONS as SCHEDULE
from cobaltlike.system.migrations import MIGRATIONS as SYSTEM


@pytest.fixture
def backup(images, tmp_path, clock):
    """It has os@1, shared with all, and gone@1. Since then, os@2 came and gone@1 went."""
    for name, steps in {"queue-manager": JOBS, "scheduler": SCHEDULE, "system": SYSTEM}.items():
        with closing(Store(tmp_path / f"{name}.db", steps, clock, InlineWorker())):
            pass
    images.add("ann", "os")
    images.add("ann", "gone")
    images.call("ann", "share_image", "os", {"all": True})
    backups.take(images.settings, tmp_path / "backup")
    images.add("ann", "os", b"two")
    images.call("ann", "delete_image", "gone")
    return tmp_path / "backup"


def restored(images, backup):
    images.store.close()
    files = images.files()
    done = restore.restore(images.settings, backup, 100, False).images
    images.restart()
    assert images.files() == files
    return done


def test_sound_catalogue_stays(images, backup):
    done = restored(images, backup)
    assert (done.is_replaced, done.without_file, done.unknown_files) == (False, [], [])
    assert images.resolve("bob", "os") == "os@2"


@pytest.mark.parametrize("fate", ["lost", "damaged", "begun anew"])
def test_backups_catalogue_is_used_with_care(images, backup, tmp_path, fate):
    images.store.close()
    for path in tmp_path.glob("image-store.db*"):
        path.unlink()
    if fate == "damaged":
        (tmp_path / "image-store.db").write_bytes(b"x" * 8192)
    elif fate == "begun anew":
        images.restart()
    done = restored(images, backup)
    assert (done.unshared, done.without_file) == (["os"], ["gone@1"])
    assert [path.name[:5] for path in done.unknown_files] == ["os@2."]
    assert (images.resolve("ann", "os"), images.resolve("bob", "os")) == ("os@1", None)
    assert images.add("ann", "os", b"three")["version"] == 103


def test_backup_without_a_catalogue_leaves_the_present_one(images, backup, tmp_path):
    images.store.close()
    (tmp_path / "image-store.db").rename(tmp_path / "aside")
    backups.take(images.settings, tmp_path / "older")
    (tmp_path / "aside").rename(tmp_path / "image-store.db")
    assert not restored(images, tmp_path / "older").is_replaced
    assert images.resolve("ann", "os") == "os@2"


def test_doctor_finds_an_open_folder_and_files_that_do_not_match(images):
    def problems():
        versions = list(images.daemon.db.versions.values())
        found = doctor.check(images.settings, Account.of(images.settings), versions)
        return [finding.problem for finding in found]

    images.add("ann", "os")
    assert problems() == []
    unknown = images.folder / f"os@9.{'0' * 32}.image"
    os.rename(images.folder / images.files()[0], unknown)
    images.folder.chmod(0o755)
    assert problems() == [
        f"others can get at {images.folder}, where users' images are kept",
        "the file of os@1 is missing or cut short",
        f"the catalogue does not list {unknown}",
    ]
