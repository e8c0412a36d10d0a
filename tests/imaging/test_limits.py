"""Both sides of each limit. Those that would take long to reach are lowered first."""

import json

import pytest
from support import tiny_images
from support.conversions import BOOTABLE, hard_link, member, symlink, tar_of
from support.tiny_images import MIB, add_blob, compressed, oci_layout, run

from cobaltlike.imaging import limits
from cobaltlike.imaging.limits import BadImage


@pytest.fixture
def just_fits(converted, monkeypatch):
    def check(source, constant, value, words):
        monkeypatch.setattr(limits, constant, value)
        converted(source)
        monkeypatch.setattr(limits, constant, value - 1)
        with pytest.raises(BadImage, match=words):
            converted(source)

    return check


@pytest.fixture
def both_sides(converted):
    def check(make, most, words):
        converted(make(most))
        with pytest.raises(BadImage, match=words):
            converted(make(most + 1))

    return check


@pytest.mark.limit("An image's source, unpacked", "imaging.limits.MAX_CONTENTS")
@pytest.mark.parametrize("compression", ["", "gz", "zst"])
def test_contents(just_fits, program, compression):
    program("zstd")
    data = tar_of(*BOOTABLE, member("zeros", bytes(MIB)))
    size = len(data) if compression else MIB + len("kernelinit")
    just_fits(compressed(data, compression), "MAX_CONTENTS", size, "unpacks to more")


@pytest.mark.parametrize("format", ["disk", "qcow2"])
def test_the_size_of_a_disk(just_fits, root, tmp_path, disk_tools, program, format):
    program("qemu-img")
    source = tiny_images.source(format, root, tmp_path / "source")
    just_fits(source, "MAX_CONTENTS", 18 * MIB, "unpacks to more")


@pytest.mark.limit("Files in a tarball, or in all layers", "imaging.limits.MAX_MEMBERS")
def test_members(just_fits):
    just_fits(tar_of(*BOOTABLE), "MAX_MEMBERS", 4, "3 files")  # Their two folders count.
    links = [hard_link("init", "sbin/init")] * 5
    just_fits(tar_of(*BOOTABLE, *links), "MAX_MEMBERS", 7, "6 files")


@pytest.mark.limit("The header of one of them", "imaging.limits.MAX_HEADER")
def test_header(both_sides):
    def make(size):
        comment = "x" * (size - 2 * 512 - len("1047552 comment=\n"))
        return tar_of(*BOOTABLE, member("x", pax_headers={"comment": comment}))

    both_sides(make, limits.MAX_HEADER, "header is larger")


@pytest.mark.limit("All their names and attributes", "imaging.limits.MAX_METADATA")
def test_metadata(just_fits):
    just_fits(tar_of(*BOOTABLE), "MAX_METADATA", len("boot/vmlinuzsbin/init"), "names and attr")


@pytest.mark.limit("Bytes of a path in an image", "imaging.limits.MAX_PATH")
def test_path(both_sides):
    def make(size):
        return tar_of(*BOOTABLE, member("a/" * 2000 + "b" * (size - 4000)))

    both_sides(make, limits.MAX_PATH, "longer than")


@pytest.mark.limit("Symbolic links on the way to a file", "imaging.limits.MAX_LINKS")
def test_links(both_sides):
    def make(count):
        names = ["init", *map(str, range(1, count)), "boot/vmlinuz"]
        return tar_of(BOOTABLE[0], *map(symlink, names, names[1:]))

    both_sides(make, limits.MAX_LINKS, "no init")


@pytest.mark.limit("Layers of an OCI image", "imaging.limits.MAX_LAYERS")
def test_layers(both_sides, root, tmp_path):
    def make(count):
        return oci_layout(root, tmp_path / str(count), [b""] * (count - 1))

    both_sides(make, limits.MAX_LAYERS, "256 layers")


@pytest.mark.limit("An OCI index or manifest", "imaging.limits.MAX_MANIFEST")
def test_manifest(both_sides, root, tmp_path):
    index = oci_layout(root, tmp_path / "oci") / "index.json"

    def make(size):
        index.write_text(index.read_text().ljust(size))
        return index.parent

    both_sides(make, limits.MAX_MANIFEST, "manifest is larger")


@pytest.mark.limit("OCI indexes within each other", "imaging.limits.MAX_INDEX_DEPTH")
def test_index_depth(both_sides, root, tmp_path):
    def make(depth):
        index = oci_layout(root, tmp_path / str(depth)) / "index.json"
        for _ in range(depth - 1):
            inner = add_blob(index.parent, "index.v1+json", index.read_bytes())
            index.write_text(json.dumps({"manifests": [inner]}))
        return index.parent

    both_sides(make, limits.MAX_INDEX_DEPTH, "nested")


@pytest.mark.limit("Partitions of a disk", "imaging.limits.MAX_PARTITIONS")
def test_partitions(just_fits, root, tmp_path, disk_tools):
    disk = tiny_images.disk(root, tmp_path / "disk", boot=root / "boot")
    just_fits(disk, "MAX_PARTITIONS", 2, "1 partitions")


@pytest.mark.limit("The listing of a folder in ext4", "imaging.limits.MAX_LISTING")
def test_listing(just_fits, tmp_path, disk_tools):
    root = tiny_images.root_folder(tmp_path / "root", {"vmlinuz": "k", "init": "i"})
    source = tiny_images.filesystem(root, tmp_path / "fs")
    just_fits(source, "MAX_LISTING", len(run("debugfs", "-R", "ls -p", source)), "listing")
