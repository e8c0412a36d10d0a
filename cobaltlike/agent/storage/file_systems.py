"""Recognises the file systems on a disk, and makes an image's fstab fit them."""

import re
import uuid
from collections.abc import Sequence
from typing import NamedTuple

from cobaltlike.agent.machine import Device, Partition

#: For each type: its magic number, and the offsets of that, of its UUID and of its label, and the
#: label's length. The type ext4 also mounts ext2 and ext3.
_SUPERBLOCKS = {
    "xfs": (b"XFSB", 0, 32, 108, 12),
    "btrfs": (b"_BHRfS_M", 0x10040, 0x10020, 0x1012B, 256),
    "ext4": (b"\x53\xef", 0x438, 0x468, 0x478, 16),
}
_NUMBERED = re.compile(r"/dev/(?:(?:s|v|xv|h)d[a-z]|nvme\d+n\d+p|mmcblk\d+p)(\d{1,9})")
_BY_ID = re.compile(r"(?:/dev/disk/by-)?(uuid|label|partuuid|partlabel)[=/]\"?(.*?)\"?", re.I)


class FileSystem(NamedTuple):
    """A file system that the agent can mount."""

    partition: Partition
    kind: str
    uuid: str
    label: str


class Mount(NamedTuple):
    """A line of an fstab."""

    source: str
    target: str
    kind: str
    options: str


def identify(device: Device, partition: Partition) -> FileSystem | None:
    start = device.read(partition.offset, min(0x11000, partition.size))
    for kind, (magic, magic_at, uuid_at, label_at, length) in _SUPERBLOCKS.items():
        if start.startswith(magic, magic_at) and len(start) >= label_at + length:
            label = start[label_at : label_at + length].partition(b"\0")[0].decode(errors="replace")
            return FileSystem(partition, kind, str(uuid.UUID(bytes=start[uuid_at:][:16])), label)
    return None


def parse_mount(line: str) -> Mount | None:
    words = line.split()
    if len(words) < 3 or words[0].startswith("#"):
        return None
    return Mount(words[0], words[1], words[2], words[3] if words[3:] else "defaults")


def source_of(mount: Mount, found: Sequence[FileSystem]) -> FileSystem | None:
    """The file system that a line means, if it is one of `found`."""
    numbered, named = _NUMBERED.fullmatch(mount.source), _BY_ID.fullmatch(mount.source)
    for each in found:
        ids = {"uuid": each.uuid, "label": each.label.lower(), "partuuid": each.partition.uuid}
        if numbered and int(numbered[1]) == each.partition.number:
            return each
        if named and ids.get(named[1].lower()) == named[2].lower():
            return each
    return None


def fitted_fstab(text: str, root: FileSystem, found: Sequence[FileSystem]) -> list[str]:
    """An fstab that names our root, and neither waits for a missing disk nor takes a wrong one."""
    options = "defaults"
    lines = []
    for line in text.splitlines():
        mount = parse_mount(line)
        if mount and mount.target == "/":
            options = mount.options if mount.kind == root.kind else options
        else:
            lines.append(_fitted(line, mount, root, found) if mount else line)
    return [f"UUID={root.uuid} / {root.kind} {options} 0 {int(root.kind == 'ext4')}", *lines]


def _fitted(line: str, mount: Mount, root: FileSystem, found: Sequence[FileSystem]) -> str:
    source = source_of(mount, found)
    if source and (source != root or root.kind == "btrfs"):
        return line.replace(mount.source, f"UUID={source.uuid}", 1)
    if source or (mount.source.startswith("/dev/") and not _BY_ID.fullmatch(mount.source)):
        return f"# {line}"
    if _BY_ID.fullmatch(mount.source) and "nofail" not in mount.options.split(","):
        return " ".join([*mount[:3], f"{mount.options},nofail", *line.split()[4:]])
    return line
