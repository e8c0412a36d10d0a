import os
import struct

import pytest
from support import tiny_images
from support.conversions import contents_of, frames_of
from support.tiny_images import MIB, compressed, root_folder, run

from cobaltlike.imaging.limits import BadImage
from cobaltlike.imaging.packing import disk_extents

pytestmark = pytest.mark.usefixtures("disk_tools")


def patch(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)
    return path


@pytest.fixture
def disk(root, tmp_path):
    return tiny_images.disk(root, tmp_path / "disk")


@pytest.fixture
def qcow2(root, tmp_path, program):
    program("qemu-img")
    return lambda *options: tiny_images.qcow2(root, tmp_path / "qcow2", options=options)


@pytest.mark.parametrize(("format", "more"), [("disk", 0), ("filesystem", 4 * MIB)])
def test_only_used_blocks_are_kept_whatever_the_holes(converted, root, tmp_path, format, more):
    data = (source := tiny_images.source(format, root, tmp_path / "source")).read_bytes()
    image = converted(source)
    assert (image.format, image.needs, image.warnings) == (format, len(data) + more, [])
    assert contents_of(image) == data
    assert sum(frame.length for frame in frames_of(image)) < MIB
    assert converted(data).digest == converted(compressed(data, "gz")).digest == image.digest


def test_short_gaps_are_merged_and_an_odd_end_is_kept(tmp_path):
    (path := tmp_path / "disk").touch()
    for offset in (5000, 20_000, 100_000, 9 * MIB + 2):
        patch(path, offset, b"x")
    extents = [(offset, len(data)) for offset, data in disk_extents(path)]
    assert extents == [(4096, 16384), (98304, 4096), (9 * MIB, 3), (9 * MIB + 3, 0)]


@pytest.mark.parametrize("table", ["gpt", "dos"])
def test_the_kernel_may_have_its_own_partition(converted, tmp_path, table):
    root = root_folder(tmp_path / "root", {"init": "i", "bin/dropbear": "d"})
    boot = root_folder(tmp_path / "boot", {"vmlinuz-6": "k"})
    assert not converted(tiny_images.disk(root, tmp_path / "a", table=table, boot=boot)).warnings
    with pytest.raises(BadImage, match="no kernel"):
        converted(tiny_images.disk(root, tmp_path / "b", table=table))


def test_the_root_may_be_a_logical_partition(converted, root, tmp_path):
    path = tiny_images.filesystem(root, tmp_path / "fs", 4 * MIB)
    path.write_bytes(bytes(4 * MIB) + path.read_bytes())
    run("sfdisk", "-q", path, input=b"label: dos\n2048,14336,E\n4096,2048,L\n8192,8192,L\n")
    assert converted(path).format == "disk"


@pytest.mark.parametrize("table", ["gpt", "dos", None])
def test_a_disk_that_is_cut_short_is_refused(converted, root, tmp_path, table):
    path = tmp_path / "source"
    tiny_images.disk(root, path, table=table) if table else tiny_images.filesystem(root, path)
    os.truncate(path, 12 * MIB)
    with pytest.raises(BadImage, match="cut short"):
        converted(path)


@pytest.mark.parametrize(
    ("offset", "data", "words"),
    [
        (MIB + 1080, b"\0\0", "no file system"),
        (MIB + 1028, b"\xff\xff\xff", "cut short: its ext4"),
        (MIB + 1024, bytes(4), "ext4 file system is damaged"),
        (512, b"X", "partition table is damaged"),
        (32769, b"CD001", "an ISO"),
        (0, b"KDMV", "VMDK"),
    ],
)
def test_a_bad_disk_is_refused_by_cause(converted, disk, offset, data, words):
    with pytest.raises(BadImage, match=words):
        converted(patch(disk, offset, data))


@pytest.mark.parametrize("data", [b"", b"<html>Not found</html>", bytes(MIB)], ids=len)
def test_other_files_have_no_file_system(converted, data):
    with pytest.raises(BadImage, match="no file system"):
        converted(data)


@pytest.mark.parametrize(
    ("kind", "offset", "data"),
    [("xfs", 0, b"XFSB" + struct.pack(">IQ", 4096, 4096)), ("btrfs", 0x10040, b"_BHRfS_M")],
)
def test_a_file_system_that_we_cannot_read_is_accepted(converted, disk, kind, offset, data):
    patch(patch(disk, MIB, bytes(MIB)), MIB + offset, data)
    assert converted(disk).warnings == [
        f"its kernel and init were not checked, since it has {kind}"
    ]
    with pytest.raises(BadImage, match=f"{kind} without a partition table"):
        converted(disk.read_bytes()[MIB:])


@pytest.mark.parametrize(
    "options", [[], ["-c"], ["-o", "compat=0.10"], ["-o", "extended_l2=on"]], ids=" ".join
)
def test_a_qcow2_gives_its_raw_disk_unless_it_is_cut_short(converted, qcow2, tmp_path, options):
    source = qcow2(*options)
    run("qemu-img", "convert", "-f", "qcow2", "-O", "raw", source, tmp_path / "raw")
    assert converted(source).digest == converted(tmp_path / "raw").digest
    data = source.read_bytes()
    assert converted(compressed(data, "xz")).format == "disk"
    for size in (50, 70_000, len(data) - 70_000, len(data.rstrip(b"\0")) - 600):
        with pytest.raises(BadImage, match="cut short"):
            converted(data[:size])


def test_qemu_img_never_sees_a_qcow2_that_names_files(converted, qcow2, disk, monkeypatch):
    backed, split = disk.with_name("backed"), disk.with_name("split")
    run("qemu-img", "create", "-f", "qcow2", "-b", disk, "-F", "raw", backed)
    run("qemu-img", "create", "-f", "qcow2", "-o", f"data_file={disk}.data", split, "1M")
    encrypted = patch(qcow2(), 35, b"\2")
    monkeypatch.setattr("subprocess.Popen", None)
    for source, words in ((backed, "backing file"), (split, "data file"), (encrypted, "encrypted")):
        with pytest.raises(BadImage, match=words):
            converted(source)
    with pytest.raises(BadImage, match="data file"):
        converted(patch(split, 72, bytes(8)))  # The name is there without its feature bit.


def test_an_ext4_with_unknown_features_is_accepted_unchecked(converted, root, tmp_path):
    source = tiny_images.filesystem(root, tmp_path / "fs")
    run("debugfs", "-w", "-R", "feature FEATURE_I30", source)
    assert "newer than debugfs" in converted(source).warnings[0]
