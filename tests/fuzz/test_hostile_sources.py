"""Small sources that stand for far more, or name what is outside them, are refused at once."""

import bz2
import gzip
import os
import struct
import tarfile

import pytest
from support import tiny_images
from support.conversions import BOOTABLE, files_of, hard_link, member, symlink, tar_of
from support.fuzzing import capped
from support.tiny_images import MIB, add_blob, run

from cobaltlike.imaging import limits
from cobaltlike.imaging.convert import _check_start, convert
from cobaltlike.imaging.limits import BadImage
from cobaltlike.imaging.node_mounts import layout_of

TIB = 1 << 40


@pytest.fixture
def converted(tmp_path_factory):
    def converted(source):
        scratch = tmp_path_factory.mktemp("scratch")
        if isinstance(source, bytes):
            (scratch / "source").write_bytes(source)
            source = scratch / "source"
        with capped():
            return convert(str(source), scratch)

    return converted


@pytest.fixture(scope="module")
def zeros():
    """More than the limit, in 6 MB."""
    return bz2.compress(bytes(4 * MIB)) * (limits.MAX_CONTENTS // (4 * MIB) + 1)


def header(name, **fields):
    return member(name, **fields)[0].tobuf(tarfile.GNU_FORMAT)


def with_records(records, kind=tarfile.XHDTYPE):
    padding = bytes(-len(records) % 512)
    return header("records", type=kind, size=len(records)) + records + padding


STARTS = {
    "nothing": (b"", "no file system or partition table"),
    "a huge member": (header("big", size=TIB), "unpacks to more"),
    "a whole tarball": (tar_of(*BOOTABLE), "goes on after its tar data"),
    "a huge partition": (
        bytes(446) + struct.pack("<4xB3xII48x", 0x83, 1, TIB // 512) + b"\x55\xaa",
        "unpacks to more",
    ),
    "a huge ext4": (bytes(1028) + struct.pack("<I48xH", TIB // 1024, 0xEF53), "unpacks to more"),
    "a huge qcow2": (struct.pack(">4sI12xIQ", b"QFI\xfb", 2, 16, TIB), "unpacks to more"),
    "more compression": (gzip.compress(tar_of(*BOOTABLE)), "no file system or partition table"),
}


@pytest.mark.parametrize("start", STARTS)
def test_endless_zeros_are_not_unpacked_to_the_limit(converted, zeros, start):
    data, words = STARTS[start]
    with pytest.raises(BadImage, match=words):
        converted(bz2.compress(data) * bool(data) + zeros)


@pytest.mark.limit("Data after a compressed disk's end", "imaging.limits.MAX_UNUSED")
@pytest.mark.parametrize("format", ["filesystem", "disk", "qcow2"])
def test_nor_are_those_after_a_sound_disk(converted, zeros, program, tmp_path, monkeypatch, format):
    for name in ("mke2fs", "debugfs", "sfdisk", "qemu-img"):
        program(name)
    source = tiny_images.source(format, tiny_images.root_folder(tmp_path / "root"), tmp_path / "s")
    start = bz2.compress(source.read_bytes())
    end = 18 * MIB if format == "qcow2" else source.stat().st_size
    os.truncate(source, end + limits.MAX_UNUSED)
    _check_start(source)
    os.truncate(source, end + limits.MAX_UNUSED + 1)
    with pytest.raises(BadImage, match="after its disk ends, for more than the limit of 4G"):
        _check_start(source)
    monkeypatch.setattr(limits, "MAX_UNUSED", MIB)
    with pytest.raises(BadImage, match="decompress it first"):
        converted(start + zeros)


def test_nor_are_those_in_a_layer(converted, zeros, tmp_path):
    manifest = {"layers": [add_blob(tmp_path, "layer", zeros)]}
    index = add_blob(tmp_path, "index", {"manifests": [add_blob(tmp_path, "manifest", manifest)]})
    (tmp_path / "blobs" / index["digest"].replace(":", "/")).rename(tmp_path / "index.json")
    (tmp_path / "oci-layout").touch()
    with pytest.raises(BadImage, match="goes on after its tar data"):
        converted(tmp_path)


@pytest.mark.parametrize("format", ["tar", "filesystem", "disk"])
def test_a_sound_source_that_is_nearly_all_zeros_passes(
    converted, program, tmp_path, monkeypatch, format
):
    for name in ("mke2fs", "debugfs", "sfdisk") * (format != "tar"):
        program(name)
    monkeypatch.setattr("cobaltlike.imaging.compression._FIRST_CHECK", MIB)
    root = tiny_images.root_folder(tmp_path / "root")
    if format == "tar":
        data = tar_of(member("zeros", bytes(8 * MIB)), *BOOTABLE)
    else:
        data = tiny_images.source(format, root, tmp_path / "source", 8 * MIB).read_bytes()
    assert converted(gzip.compress(data)).digest == converted(data).digest


def sparse(size, map):
    records = {"GNU.sparse.size": str(size), "GNU.sparse.map": map}
    return tar_of(*BOOTABLE, member("x", b"data", pax_headers=records), member("y", b"secret"))


HOSTILE = {
    "a huge sparse member": (sparse(TIB, "0,4"), "unpacks to more"),
    "a map into the next member": (sparse(2000, "0,2000"), "header of the member 'x' is damaged"),
    "a map that goes backwards": (sparse(9, "4,2,0,2"), "header of the member 'x' is damaged"),
    "a negative part": (sparse(9, "0,-9999,4,2"), "header of the member 'x' is damaged"),
    "records of digits": (with_records(b"1" * 900_000) + tar_of(*BOOTABLE), "digits in a row"),
    "records that overlap": (with_records(b"2 " * 400_000 + b"=") + tar_of(*BOOTABLE), "length"),
    "a hard link to the host": (tar_of(*BOOTABLE, hard_link("x", "/etc/hostname")), "no file in"),
    "a hard link through a link": (
        tar_of(*BOOTABLE, symlink("up", "../../etc"), hard_link("x", "up/hostname")),
        "no file in it",
    ),
    "a vmdk with extents": (b'# Disk DescriptorFile\nRW 8 FLAT "other" 0\n', "in other files"),
    "a sparse vmdk": (b"KDMV" + bytes(600), "VMDK"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_members_and_disks(converted, name):
    data, words = HOSTILE[name]
    with pytest.raises(BadImage, match=words):
        converted(data)


def test_a_sound_sparse_map_is_read(converted):
    assert files_of(converted(sparse(9, "0,2,7,2,9,0")))["x"] == b"da\0\0\0\0\0ta"


MANY = [member(f"far/{number}") for number in range(100)]
MULTIPLIED = {
    "global records": tar_of(*BOOTABLE, *MANY).join(
        [with_records(b"".join(b"8 %03d=x\n" % n for n in range(100)), tarfile.XGLTYPE), b""]
    ),
    "replaced records": with_records(b"6 a=b\n" * 20_000) + tar_of(*BOOTABLE),
    "a long link": tar_of(*BOOTABLE, symlink("far", "a/" * 1000), *MANY),
}


@pytest.mark.parametrize("name", MULTIPLIED)
def test_what_is_written_once_counts_each_time_that_it_is_used(converted, monkeypatch, name):
    converted(MULTIPLIED[name])
    monkeypatch.setattr(limits, "MAX_METADATA", 100_000)
    with pytest.raises(BadImage, match="names and attributes"):
        converted(MULTIPLIED[name])


@pytest.mark.limit("Digits in a row in that header", "imaging.limits.MAX_DIGITS")
def test_digits(converted):
    converted(tar_of(*BOOTABLE, member("1" * 255)))
    with pytest.raises(BadImage, match="255 digits in a row"):
        converted(tar_of(*BOOTABLE, member("x", pax_headers={"comment": "1" * 256})))


@pytest.mark.limit("Data after a tarball's end", "imaging.limits.MAX_PADDING")
def test_padding(converted):
    data = header("vmlinuz", size=512) + b"k" * 512 + header("init", size=512) + b"i" * 512
    converted(data + bytes(512 + limits.MAX_PADDING))
    with pytest.raises(BadImage, match="limit of 16M"):
        converted(data + bytes(512 + limits.MAX_PADDING + 1))


@pytest.mark.limit("Folders and links read in ext4", "imaging.limits.MAX_LOOKS")
def test_a_loop_of_folders_in_ext4(converted, program, tmp_path, monkeypatch):
    program("mke2fs")
    files = {"vmlinuz": "-> loop/loop/loop/init", "init": "init"}
    disk = tiny_images.filesystem(
        tiny_images.root_folder(tmp_path / "root", files), tmp_path / "fs"
    )
    run(program("debugfs"), "-w", "-R", "link / loop", disk)
    monkeypatch.setattr(limits, "MAX_LOOKS", 5)  # The top, the link, and the top three times more.
    converted(disk)
    monkeypatch.setattr(limits, "MAX_LOOKS", 4)
    with pytest.raises(BadImage, match="4 folders and links"):
        converted(disk)


def test_thousands_of_mounts_of_one_disk():
    lines = [f"mount 8:1 /{number} /m{number} ext4 /dev/sda1 sda\n" for number in range(4000)]
    with capped():
        layout = layout_of("".join(["mount 8:1 /root / ext4 /dev/sda1 sda\n", *lines]))
    assert len(layout.merged) == 4000
