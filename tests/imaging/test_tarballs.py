import os
import random
import tarfile

import pytest
from support import tiny_images
from support.conversions import (
    BOOTABLE,
    archive_of,
    contents_of,
    files_of,
    folder,
    frames_of,
    hard_link,
    member,
    symlink,
    tar_of,
)
from support.tiny_images import MIB, compressed, run

from cobaltlike.imaging.limits import BadImage

KERNEL, INIT = BOOTABLE
NOISE = random.Random(1).randbytes(200_000)


@pytest.fixture(params=["", "gz", "bz2", "xz", "zst"])
def compression(request, program):
    if request.param == "zst":
        program("zstd")
    return request.param


def test_every_compression_and_order_gives_the_same_image(converted, compression, monkeypatch):
    source = compressed(tar_of(INIT, KERNEL), compression)
    if compression != "zst":
        monkeypatch.setattr("subprocess.Popen", None)  # Python alone is enough.
    image = converted(source)
    assert files_of(image) == {"boot/vmlinuz": b"kernel", "sbin/init": b"init"}
    assert (image.format, image.digest) == ("tar", converted(tar_of(KERNEL, INIT)).digest)
    assert image.needs <= 60 * MIB


def test_a_tarball_that_is_cut_short_is_refused(converted, compression):
    whole = compressed(tar_of(*BOOTABLE, member("noise", NOISE)), compression)
    with pytest.raises(BadImage, match="cut short"):
        converted(whole[: len(whole) // 2])


@pytest.mark.parametrize("size", [300, 512, 515, 1024, 1100, 2048, 2100])
def test_a_cut_at_or_in_a_header_is_noticed(converted, size):
    with pytest.raises(BadImage, match="cut short"):
        converted(tar_of(*BOOTABLE, member("last"))[:size])


def test_damage_is_refused(converted, compression):
    data = bytearray(compressed(tar_of(*BOOTABLE, member("noise", NOISE)), compression))
    data[2050] ^= 0xFF
    with pytest.raises(BadImage, match="damaged"):
        converted(bytes(data))


def test_the_frames_have_no_gaps(converted):
    frames = frames_of(converted(tar_of(*BOOTABLE, member("zeros", bytes(9 * MIB)))))
    assert [frame.offset for frame in frames[1:]] == [f.offset + f.length for f in frames[:-1]]
    assert (frames[0].offset, len(frames)) == (0, 4)


def test_one_top_folder_is_the_root(converted, root, tmp_path):
    os.link(root / "sbin/init", root / "init")
    wrapped = converted(tiny_images.tarball(root, tmp_path / "a", top="./debian"))
    assert wrapped.digest == converted(tiny_images.tarball(root, tmp_path / "b")).digest


def test_owners_modes_attributes_links_and_devices_are_kept(converted):
    attributes = {"SCHILY.xattr.security.capability": "\x01\x00\udcff"}
    ping = member("ping", b"x", uid=70000, gid=5, uname="ann", mode=0o4711, pax_headers=attributes)
    null = member("dev/null", type=tarfile.CHRTYPE, devmajor=1, devminor=3)
    members = [folder(".", mode=0o700), ping, hard_link("z", "ping"), null, member("caf\udce9")]
    get = archive_of(converted(tar_of(*BOOTABLE, *members))).getmember
    assert (get("ping").uid, get("ping").gid, get("ping").uname) == (70000, 5, "")
    assert (get("ping").mode, get(".").mode) == (0o4711, 0o755)
    assert attributes.items() <= get("ping").pax_headers.items()
    assert (get("z").islnk(), get("z").linkname) == (True, "ping")
    assert (get("dev/null").ischr(), get("dev/null").devminor) == (True, 3)
    assert get("caf\udce9").isreg()


def test_a_sparse_member_is_read(converted, root, tmp_path):
    with open(root / "sparse", "wb") as file:
        file.seek(MIB)
        file.write(b"end")
    for format in ("gnu", "pax"):
        image = converted(run("tar", "-cS", f"--format={format}", "-C", root, "."))
        assert files_of(image)["sparse"] == bytes(MIB) + b"end"


def test_no_member_is_written_through_a_link(converted, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (target := tmp_path / "target").mkdir()
    members = [symlink("a", str(outside)), member("a/one", b"1"), member(f"{outside}/two", b"2")]
    members += [symlink("b", "../outside"), member("b/three", b"3")]
    members += [symlink("c", f"{outside}/four"), member("c", b"4")]
    run("tar", "-xC", target, input=contents_of(converted(tar_of(*BOOTABLE, *members))))
    assert os.listdir(outside) == []
    assert sorted(os.listdir(f"{target}{outside}")) == ["one", "two"]
    assert (target / "outside/three").read_text() + (target / "c").read_text() == "34"


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ([member("../x")], "outside the root"),
        ([hard_link("x", "../y")], "outside the root"),
        ([hard_link("x", "/etc/shadow")], "no file in it"),
        ([member("sbin/init/x")], "not a folder"),
        ([symlink("x", "x"), member("x/y")], "more than 40 symbolic links"),
        ([member("x" * 256)], "too long"),
        ([member("x", type=b"M")], "unknown kind"),
        ([member("x", uid=1 << 32)], "damaged"),
        ([member("x", pax_headers={"size": "-512"})], "damaged"),
        ([member("x", pax_headers={"mtime": "nan"})], "damaged"),
    ],
)
def test_bad_members_are_refused(converted, members, words):
    with pytest.raises(BadImage, match=words):
        converted(tar_of(*BOOTABLE, *members))


def test_an_archive_of_a_container_is_named(converted):
    with pytest.raises(BadImage, match="archive of a container image"):
        converted(tar_of(member("oci-layout"), member("index.json")))


@pytest.mark.first_case
@pytest.mark.parametrize(("count", "size"), [(12_000, 0), (1, 40 * MIB)])
def test_it_fits_the_disk_that_it_asks_for(converted, root, tmp_path, disk_tools, count, size):
    for number in range(count):
        (path := root / str(number // 100) / str(number)).parent.mkdir(exist_ok=True)
        path.write_bytes(b"x" * size)
    image = converted(run("tar", "-cC", root, "."))
    with open(tmp_path / "fs", "wb") as file:
        file.truncate(image.needs - 4 * MIB)
    run("mke2fs", "-qt", "ext4", "-T", "default", "-d", root, tmp_path / "fs")
    assert b"sbin" in run("debugfs", "-R", "ls", tmp_path / "fs")
