import pytest
from support.fakes import finish

from cobaltlike.agent.image_file import Frame, encode
from cobaltlike.faults import Fault
from cobaltlike.image_store import catalogue, files, uploads
from cobaltlike.image_store.state import ImageName


@pytest.mark.limit("A chunk of an image's upload", "image_store.uploads.MAX_CHUNK")
def test_chunk(images):
    most = uploads.MAX_CHUNK
    upload = images.begin("ann", "os", b"", size=2 * most)["upload"]
    with pytest.raises(Fault, match="limit of 4M"):
        images.send("ann", upload, 0, bytes(most + 1))
    assert images.send("ann", upload, 0, bytes(most)) == most


@pytest.mark.limit("The disk that an image needs", "image_store.uploads.MAX_NEEDS")
def test_needs(images):
    with pytest.raises(Fault, match="limit of 1P"):
        images.begin("ann", "os", b"x", needs=uploads.MAX_NEEDS + 1)
    assert images.begin("ann", "os", b"x", needs=uploads.MAX_NEEDS)["received"] == 0


@pytest.mark.limit("Unfinished uploads of one user", "image_store.uploads.MAX_UPLOADS")
def test_uploads(images):
    for number in range(uploads.MAX_UPLOADS):
        images.begin("ann", f"os{number}", images.file())
    with pytest.raises(Fault, match="limit of 16 unfinished"):
        images.add("ann", "more")
    assert images.add("ann", "os0")["version"] == 1


@pytest.mark.limit("Versions of one image", "image_store.catalogue.MAX_VERSIONS")
def test_versions(images):
    for number in range(catalogue.MAX_VERSIONS):
        images.add("ann", "os", b"%d" % number)
    with pytest.raises(Fault, match="limit of 100 versions"):
        images.add("ann", "os")


@pytest.mark.limit("Image names of one user", "image_store.catalogue.MAX_NAMES")
def test_names(images, clock):
    def take_all_but_one():
        for number in range(catalogue.MAX_NAMES - 1):
            images.daemon.db.names.put(f"os{number}", ImageName(f"os{number}", "ann", 1))

    finish(clock, images.store.write(take_all_but_one))
    images.add("ann", "last")
    with pytest.raises(Fault, match="limit of 1,000 image names"):
        images.add("ann", "more")
    assert images.add("ann", "os0")["version"] == 2


@pytest.mark.limit("Users and groups that share an image", "image_store.catalogue.MAX_SHAREES")
def test_sharing(images):
    images.add("ann", "os")
    users = [f"u{number}" for number in range(catalogue.MAX_SHAREES)]
    images.call("ann", "share_image", "os", {"users": users})
    with pytest.raises(Fault, match="limit of 200"):
        images.call("ann", "share_image", "os", {"groups": ["staff"]})


@pytest.mark.limit("Frames in an image file", "image_store.files.MAX_FRAMES")
def test_frames(images, monkeypatch):
    monkeypatch.setattr(files, "MAX_FRAMES", 1)  # The real number would take a minute.
    images.add("ann", "os")
    file = b"".join(encode([Frame.of(0, b"a"), Frame.of(1, b"b"), Frame(2, 0, b"")]))
    upload = images.begin("ann", "os", file)["upload"]
    images.send("ann", upload, 0, file)
    with pytest.raises(Fault, match="limit of 1 frames"):
        images.call("ann", "finish_image_upload", upload)
