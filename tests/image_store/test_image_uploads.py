import shutil
from types import SimpleNamespace

import pytest
from support.fakes import finish

from cobaltlike.component.rpc.dispatch import Dispatcher
from cobaltlike.faults import Fault
from cobaltlike.image_store import files, uploads


def test_same_bytes_give_the_same_version_and_others_the_next(images):
    versions = [images.add("ann", "os", content)["version"] for content in (b"a", b"a", b"b", b"a")]
    assert versions == [1, 1, 2, 3]
    assert [path.stat().st_mode & 0o777 for path in images.folder.iterdir()] == [0o600] * 3
    assert images.folder.stat().st_mode & 0o777 == 0o700


def test_chunks_may_be_repeated_but_leave_no_gap(images):
    file = images.file()
    upload = images.begin("ann", "os", file)["upload"]
    assert [images.send("ann", upload, 0, file[:n]) for n in (10, 5, 20)] == [10, 10, 20]
    for offset, problem in (
        (21, "past the 20 bytes"),
        (-1, "not within"),
        (len(file), "not within"),
    ):
        with pytest.raises(Fault, match=problem):
            images.send("ann", upload, offset, b"x")
    with pytest.raises(Fault, match="only 20 of"):
        images.call("ann", "finish_image_upload", upload)
    with pytest.raises(Fault, match="not base64"):
        images.call("ann", "add_image_chunk", upload, 20, "é")
    assert images.add("ann", "os")["version"] == 1


def test_claiming_a_digest_gains_nothing(images):
    images.add("ann", "os")
    file = images.file()
    with pytest.raises(Fault, match="belongs to another user"):
        images.begin("bob", "os", file)
    upload, received = images.begin("bob", "mine", file).values()
    assert received == 0
    with pytest.raises(Fault, match="you have no upload"):
        images.send("ann", upload, 0, file)
    images.send("bob", upload, 0, images.file(b"two"))
    with pytest.raises(Fault, match="digest is not the one"):
        images.call("bob", "finish_image_upload", upload)
    assert images.call("bob", "get_managed_images") == []
    assert len(images.files()) == 1


def test_file_of_another_kind_is_discarded(images):
    upload = images.begin("ann", "os", b"plain text")["upload"]
    images.send("ann", upload, 0, b"plain text")
    with pytest.raises(Fault, match="does not begin as an image file"):
        images.call("ann", "finish_image_upload", upload)
    assert images.files() == []


def test_first_to_finish_owns_the_name(images):
    upload = images.begin("bob", "os", images.file())["upload"]
    images.send("bob", upload, 0, images.file())
    images.add("ann", "os")
    with pytest.raises(Fault, match="belongs to another user"):
        images.call("bob", "finish_image_upload", upload)


@pytest.mark.parametrize(
    ("name", "claims", "problem"),
    [
        ("../up", {}, "is not a name"),
        ("os@1", {}, "is not a name"),
        ("default", {}, "boot entries"),
        ("os", {"digest": "../x"}, "digest:"),
        ("os", {"format": "qcow2"}, "not one of tar"),
        ("os", {"needs": 0}, "needs:"),
        ("os", {"size": 0}, "size:"),
        ("os", {"size": 51 << 30}, "limit of 50G"),
    ],
)
def test_bad_claims_are_refused(images, name, claims, problem):
    with pytest.raises(Fault, match=problem):
        images.begin("ann", name, images.file(), **claims)


def test_quota_counts_unfinished_uploads(images):
    images.restart(quota=2 * len(images.file()))
    images.add("ann", "a")
    images.begin("ann", "b", images.file())
    with pytest.raises(Fault, match="over the quota"):
        images.add("ann", "c")
    assert images.add("ann", "a")["version"] == images.add("bob", "d")["version"] == 1
    assert images.call("ann", "cancel_image_uploads", "b") == 1
    assert images.add("ann", "c")["version"] == 1


def test_full_disk_keeps_room_for_the_databases(images, monkeypatch):
    upload = images.begin("ann", "os", images.file())["upload"]
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=files.RESERVE + 5))
        with pytest.raises(Fault, match="disk is full"):
            images.send("ann", upload, 0, images.file())
        with pytest.raises(Fault, match="disk is full"):
            images.begin("ann", "other", images.file())
    assert images.add("ann", "os")["version"] == 1


def test_stale_uploads_and_orphans_go_but_images_stay(images, clock):
    images.add("ann", "os")
    (images.folder / f"newer@7.{'1' * 32}.image").touch()
    kept = images.files()
    (images.folder / f"{'0' * 32}.part").touch()
    stale, busy = (images.begin("ann", name, images.file())["upload"] for name in "ab")
    images.send("ann", stale, 0, b"c")
    clock.advance(uploads.EXPIRY_S - 1)
    images.send("ann", busy, 0, b"c")
    clock.advance(1)
    images.clean_up()
    assert images.files() == sorted([*kept, f"{busy}.part"])
    with pytest.raises(Fault, match="may have expired"):
        images.send("ann", stale, 1, b"o")


def test_an_upload_under_way_outlasts_a_jump_of_the_clock(images, clock):
    busy, idle = (images.begin("ann", name, images.file())["upload"] for name in "ab")
    images.send("ann", idle, 0, b"c")
    clock.jump(3 * 86400)
    images.clean_up()
    images.send("ann", busy, 0, b"c")
    clock.advance(600)
    images.clean_up()
    assert images.files() == [f"{busy}.part"]


def test_rename_that_a_crash_cut_short_is_finished(images):
    images.add("ann", "os")
    (name,) = images.files()
    (images.folder / name).rename(images.folder / f"{name.split('.')[1]}.part")
    images.restart()
    assert images.files() == [name]


def test_short_file_is_reported_and_mended_by_adding_it_again(images, clock):
    images.add("ann", "os")
    (images.folder / images.files()[0]).write_bytes(b"short")
    with pytest.raises(Fault, match="1 image file missing or cut short"):
        finish(clock, images.daemon.check_files())
    assert images.add("ann", "os")["version"] == 1
    images.clean_up()
    assert [path.read_bytes() for path in images.folder.iterdir()] == [images.file()]


def test_the_check_of_an_upload_takes_none_of_its_users_turns(images):
    assert Dispatcher(images.daemon).is_long_poll("finish_image_upload")
