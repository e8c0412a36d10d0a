"""The store checks a file against its digest when the system daemon asks."""

import pytest
from support.fakes import finish

from cobaltlike.faults import Fault


def is_damaged(images, label="os@1"):
    return images.call("boss", "is_image_damaged", label)


def replace_file(images, data):
    (name,) = images.files()
    (fresh := images.folder / "fresh").write_bytes(data)
    fresh.replace(images.folder / name)


@pytest.fixture
def spoilt(images, errors):
    images.add("ann", "os")
    assert not is_damaged(images)
    replace_file(images, images.file()[:-1] + b"!")
    assert is_damaged(images)
    assert "wrong digest" in errors.pop()
    return images


def test_a_changed_byte_is_reported_and_mended_by_adding_the_image_again(spoilt, clock):
    with pytest.raises(Fault, match="1 image file"):
        finish(clock, spoilt.daemon.check_files())
    assert spoilt.add("ann", "os")["version"] == 1
    assert not is_damaged(spoilt)


def test_a_file_that_an_admin_has_put_back_is_whole_again(spoilt):
    replace_file(spoilt, spoilt.file())
    assert not is_damaged(spoilt)


def test_another_file_with_the_same_digest_will_do(spoilt):
    spoilt.add("bob", "copy")
    assert not is_damaged(spoilt)


def test_only_daemons_may_have_a_file_read(images):
    images.add("ann", "os")
    with pytest.raises(Fault, match="permission denied"):
        images.call("ann", "is_image_damaged", "os@1")
