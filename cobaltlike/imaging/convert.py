"""Turns any source into an image file.

with scratch_folder() as scratch:
    image = convert("root.tar.gz", scratch)
"""

import os
from pathlib import Path

from cobaltlike.agent.image_file import Format
from cobaltlike.imaging import disks, oci, qcow2
from cobaltlike.imaging.compression import decompressed
from cobaltlike.imaging.limits import BadImage, check_unused
from cobaltlike.imaging.packing import ImageFile, Progress, disk_extents, pack_into, pack_root
from cobaltlike.imaging.root_folder import RootFolder
from cobaltlike.imaging.tarballs import Tarballs, is_tar

_PARTITION_TABLES = 4 << 20
_OTHER_FORMATS = {
    b"KDMV": "a VMDK disk",
    b"# Disk DescriptorFile": "a VMDK disk whose data is in other files",
    b"vhdxfile": "a VHDX disk",
    b"conectix": "a VHD disk",
    b"<<< ": "a VDI disk",
}


def convert(source: str, scratch: Path, progress: Progress = lambda *_: None) -> ImageFile:
    """`source` is a file, an OCI layout as FOLDER[:TAG], or docker://REFERENCE."""
    conversion = _Conversion(scratch, progress)
    if source.startswith(oci.REGISTRY):
        progress("pulling", 0, 0)
        return conversion.of_layout(oci.pull(source, scratch))
    if os.path.isfile(source):
        return conversion.of_file(Path(source))
    return conversion.of_layout(*_layout_and_tag(source))


def _layout_and_tag(source: str) -> tuple[Path, str]:
    colons = [index for index, character in enumerate(source) if character == ":"]
    for end in (len(source), *colons):
        if end and oci.is_layout(Path(source[:end])):
            return Path(source[:end]), source[end + 1 :]
    if os.path.isdir(source):
        raise BadImage("it is a folder, but not an OCI layout; make a tarball of a root folder")
    if os.path.exists(source):
        raise BadImage("it is not a regular file; copy it to one")
    raise BadImage(f"there is no such file; an image in a registry is {oci.REGISTRY}HOST/NAME:TAG")


def _head(path: Path) -> bytes:
    """The first bytes, unless they are those of a format that we do not read."""
    with open(path, "rb") as file:
        head = file.read(512)
    for magic, what in _OTHER_FORMATS.items():
        if head.startswith(magic) and not is_tar(head):
            raise BadImage(f"it is {what}; make a qcow2 of it with qemu-img convert")
    return head


def _check_start(path: Path) -> None:
    head = _head(path)
    if is_tar(head):
        _check_tar(path)
    else:
        end = qcow2.check(path) if head.startswith(qcow2.MAGIC) else disks.check_layout(path).end
        check_unused(path.stat().st_size - end)


def _check_tar(path: Path) -> None:
    with Tarballs() as tarballs:
        tarballs.read(path)


class _Conversion:
    def __init__(self, scratch: Path, progress: Progress) -> None:
        self._scratch = scratch
        self._progress = progress

    def of_file(self, source: Path) -> ImageFile:
        path = decompressed(source, self._scratch / "decompressed", self._progress, _check_start)
        head = _head(path)
        self._progress("checking", 0, 0)
        if is_tar(head):
            return self._of_tarball(path)
        if head.startswith(qcow2.MAGIC):
            return self._of_disk(qcow2.to_raw(path, self._scratch / "raw"))
        return self._of_disk(path)

    def of_layout(self, layout: Path, tag: str = "") -> ImageFile:
        root = RootFolder()
        total = 0
        self._progress("checking", 0, 0)
        with Tarballs() as tarballs:
            for number, blob in enumerate(oci.layers(layout, tag)):
                target = self._scratch / f"layer{number}"
                layer = decompressed(blob, target, self._progress, _check_tar, total)
                if size := layer.stat().st_size:
                    total += size
                    root.add_layer(tarballs.read(layer, needs_end=False))
            return pack_root(root, self._scratch, self._progress, is_container=True)

    def _of_tarball(self, path: Path) -> ImageFile:
        root = RootFolder()
        with Tarballs() as tarballs:
            root.add_tarball(tarballs.read(path))
            names = root.top.children
            if "boot" not in names and ("oci-layout" in names or "manifest.json" in names):
                raise BadImage(
                    "it is an archive of a container image; make an OCI layout folder of it "
                    "with skopeo copy"
                )
            return pack_root(
                root, self._scratch, self._progress, is_container=".dockerenv" in names
            )

    def _of_disk(self, path: Path) -> ImageFile:
        format, warnings = disks.check(path)
        size = path.stat().st_size
        needs = size if format is Format.DISK else size + _PARTITION_TABLES
        packed = pack_into(self._scratch, disk_extents(path), size, self._progress)
        return ImageFile(*packed, format, needs, warnings)
