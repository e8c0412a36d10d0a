"""Whatever a source holds, it is refused in our own words, or gives an image that is sound."""

import io
import json
import posixpath
import shutil
import tarfile

import pytest
from support import tiny_images
from support.conversions import BOOTABLE, archive_of, folder, hard_link, member, symlink, tar_of
from support.fuzzing import capped, damage, made_by, mangle, mangled, spoil
from support.tiny_images import MIB, add_blob, compressed

from cobaltlike.agent.image_file import Format
from cobaltlike.faults import Fault
from cobaltlike.imaging import limits
from cobaltlike.imaging.convert import convert
from cobaltlike.imaging.node_mounts import layout_of

pytestmark = pytest.mark.timeout(1800)

NAMES = ["a", "b", "boot", "etc", "..", ".", "", ".wh.a", ".wh.boot", ".wh..wh..opq", ".wh..", "é"]
SPARSE = [
    {"GNU.sparse.size": "9000", "GNU.sparse.map": "0,2,8000,2"},
    {"GNU.sparse.major": "1", "GNU.sparse.minor": "0", "GNU.sparse.realsize": "9000"},
    {"GNU.sparse.size": "9000", "GNU.sparse.offset": "8000", "GNU.sparse.numbytes": "4"},
]
RECORDS = {"mtime": "1.5", "uid": "7", "size": "4", "path": "a/b", "SCHILY.xattr.user.a": "b"}
NUMBERS = [
    "-1",
    "-512",
    "0",
    "1",
    "513",
    "1e99",
    "nan",
    "9" * 19,
    "9" * 5000,
    "0,-9,5,9",
    "7,7,0,7",
]


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Takes a file's bytes, or a path."""
    monkeypatch.setattr(limits, "MAX_CONTENTS", 32 * MIB)
    scratch = tmp_path / "scratch"

    def check(source):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        if isinstance(source, bytes):
            (tmp_path / "source").write_bytes(source)
            source = tmp_path / "source"
        with capped():
            try:
                image = convert(str(source), scratch)
            except Fault as refusal:
                assert 0 < len(str(refusal)) < 1000 and str(refusal).isprintable()
                return
        if image.format is Format.TAR:
            assert_stays_inside(archive_of(image))

    return check


def assert_stays_inside(archive):
    """Each path comes once, in a real folder that came before, so no tar can be led astray."""
    seen = {}
    for info in archive.getmembers()[1:]:
        parent, name = posixpath.split(info.name)
        assert name not in ("", ".", "..") and info.name not in seen and info.name[0] != "/"
        assert not parent or seen[parent].isdir()
        assert not info.islnk() or seen[info.linkname].isreg()
        assert not info.issparse()
        seen[info.name] = info


def tangle(random):
    """Members that replace, link to and hide each other."""

    def path():
        names = random.choices(NAMES, [9, 9, *[1] * (len(NAMES) - 2)], k=random.randint(1, 3))
        return random.choice(["", "", "/"]) + "/".join(names)

    kinds = [
        lambda: member(path(), b"data"),
        lambda: folder(path()),
        lambda: symlink(path(), random.choice(["", "../../"]) + path()),
        lambda: hard_link(path(), random.choice([path(), "sbin/init"])),
    ]
    return [random.choices(kinds, [3, 2, 4, 1])[0]() for _ in range(random.randint(1, 6))]


def test_tangled_tarballs(fuzz, check):
    fuzz(made_by(lambda random: tar_of(*BOOTABLE, *tangle(random))), check)


def test_tangled_layers(fuzz, check, tmp_path):
    root = tiny_images.root_folder(tmp_path / "root")

    def layout(random):
        shutil.rmtree(tmp_path / "oci", ignore_errors=True)
        layers = [tar_of(*tangle(random)) for _ in range(2)]
        return tiny_images.oci_layout(root, tmp_path / "oci", layers)

    fuzz(made_by(layout), check, examples=30)


def test_extended_headers_and_sparse_maps(fuzz, check):
    def tarball(random):
        records = dict(random.choice([*SPARSE, RECORDS]))
        data = b"data"
        if "GNU.sparse.major" in records:
            numbers = ["2", "0", "2", "8000", "2"]
            numbers[random.randrange(5)] = random.choice(["2", *NUMBERS])
            data = "\n".join([*numbers, ""]).encode().ljust(512, b"\0") + data
        else:
            key = random.choice(list(records))
            text = mangle(random, [records[key]]).replace("\ud800", "\udc80")
            records[key] = random.choice([text, random.choice(NUMBERS)])
        return tar_of(*BOOTABLE, member("x", data, pax_headers=records), member("y"))

    fuzz(made_by(tarball), check)


def test_damaged_headers_with_right_checksums(fuzz, check):
    def sample(format):
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=format) as tar:
            for info, data in [*BOOTABLE, symlink("l" * 120, "t" * 120), member("é", b"data")]:
                tar.addfile(info, io.BytesIO(data))
        return buffer.getvalue()

    def tarball(random):
        data = bytearray(random.choice(samples))
        at = random.choice([at for at in range(0, len(data), 512) if any(data[at : at + 512])])
        is_header = data[at + 257 : at + 262] == b"ustar"
        block = bytearray(damage(random, data[at : at + 512], range(345 if is_header else 40)))
        if is_header:
            block[156] = random.choice([block[156], *random.sample(b"01234567xgXSLKVDM", 1)])
            size = random.choice([b"\xff" * 12, b"\xff" * 10 + b"\xfe\0", b"7" * 11 + b"\0"])
            block[124:136] = random.choice([size, *[block[124:136]] * 4])
            block[148:156] = b" " * 8
            block[148:156] = b"%06o\0 " % sum(block)
        data[at : at + 512] = block
        return bytes(data)

    samples = [sample(tarfile.GNU_FORMAT), sample(tarfile.PAX_FORMAT)]
    fuzz(made_by(tarball), check)


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz", "zst"])
def test_damaged_compression(fuzz, check, program, compression):
    if compression == "zst":
        program("zstd")
    data = compressed(tar_of(*BOOTABLE), compression)
    fuzz(made_by(damage, data, range(6, len(data) - 8)), check, examples=15)


def test_spoilt_manifests(fuzz, check, tmp_path):
    layout = tiny_images.oci_layout(tiny_images.root_folder(tmp_path / "root"), tmp_path / "oci")
    index = json.loads((layout / "index.json").read_text())
    blob = layout / "blobs" / index["manifests"][0]["digest"].replace(":", "/")
    manifest = json.loads(blob.read_text())

    def spoilt(random):
        inner = {"manifests": [add_blob(layout, "manifest.v1+json", spoil(random, manifest))]}
        texts = [json.dumps(inner), json.dumps(spoil(random, index))]
        text = random.choice([*texts, mangle(random, texts)])
        (layout / "index.json").write_text(text, errors="surrogatepass")
        return layout

    fuzz(made_by(spoilt), check)


@pytest.mark.parametrize("kind", ["gpt", "dos", "filesystem", "qcow2"])
def test_damaged_disks(fuzz, check, program, tmp_path, kind):
    for name in ("mke2fs", "debugfs", "sfdisk", "qemu-img"):
        program(name)
    files = {"vmlinuz": "-> boot/kernel", "boot/kernel": "kernel", "init": "init"}
    root, target = tiny_images.root_folder(tmp_path / "root", files), tmp_path / "disk"
    if kind in ("gpt", "dos"):
        data = tiny_images.disk(root, target, MIB, kind).read_bytes()
        places = [*range(446, 512)] * 2 + [*range(512, 604), *range(1024, 1072)] * (kind == "gpt")
        places += range(MIB + 1024, MIB + 1056)
    else:
        data = tiny_images.source(kind, root, target, MIB).read_bytes()
        places = [*range(112), *range(1024, 1128)] * 10
        places += [at for at in range(min(len(data), 270_000)) if data[at] not in (0, 255)]
    fuzz(made_by(damage, data, places), check, examples=15)


def test_lists_of_mounts(fuzz):
    survey = (
        "mount 8:1 / / ext4 /dev/sda1 sda\nmount 8:2 / /my\\040boot ext4 /dev/sda2 sda\n"
        "mount 8:1 /srv /mnt ext4 /dev/sda1 sda\nmount 0:9 / /home nfs head:/home\nswap /swap\n"
    )

    def check(text):
        with capped():
            try:
                layout = layout_of(text)
            except Fault:
                return
        assert all(path.startswith("/") for paths in layout[1:] for path in paths)

    fuzz(mangled([survey], ["/a", " sdb"]), check)
