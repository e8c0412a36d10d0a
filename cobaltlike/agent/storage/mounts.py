"""Mounts the system that is on a disk."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.machine import Partition
from cobaltlike.agent.protocol import Blame, Disk
from cobaltlike.agent.storage.block_device import LIBC, checked, open_disk
from cobaltlike.agent.storage.file_systems import FileSystem, identify, parse_mount, source_of
from cobaltlike.agent.storage.partitions import read_table
from cobaltlike.agent.work import TaskFailed

TOP = Path("/mnt")

_READ_ONLY = 1
_INERT = 2 | 4 | 8  # No set-user-id, no devices and no programs.
#: Even a read-only mount replays the journal, unless it is told not to.
_NO_REPLAY = {"ext4": "noload", "xfs": "norecovery", "btrfs": "nologreplay"}
_SUBVOLUMES = ("", "root", "@", "@rootfs")
_NEEDED = ("/usr", "/boot", "/var", "/home", "/root")


class System(NamedTuple):
    """A mounted image."""

    folder: RootFolder
    root: FileSystem
    subvolume: str
    file_systems: list[FileSystem]


class Volume(NamedTuple):
    """A file system, as it is named for mounting."""

    device: str
    kind: str


def device_of(disk: Disk, partition: Partition) -> str:
    return f"/dev/{disk.name}{'p' if disk.name[-1].isdigit() else ''}{partition.number}"


def mount(device: str, target: Path, kind: str, options: str = "", writable: bool = True) -> None:
    options = ",".join(filter(None, (options, "" if writable else _NO_REPLAY[kind])))
    flags = _INERT | (0 if writable else _READ_ONLY)
    checked(LIBC.mount(device.encode(), bytes(target), kind.encode(), flags, options.encode()))


def unmount_all() -> None:
    """Also what a killed agent has left."""
    for line in reversed(Path("/proc/mounts").read_bytes().splitlines()):
        if (target := _unescaped(line.split()[1])).is_relative_to(TOP):
            checked(LIBC.umount2(bytes(target), 0))


def locate(file: Path) -> tuple[Volume, str]:
    """A mounted file's file system, and its path from the top of that, above any subvolume."""
    lines = map(bytes.split, reversed(Path("/proc/self/mountinfo").read_bytes().splitlines()))
    words = next(words for words in lines if file.is_relative_to(_unescaped(words[4])))
    kind, device = words[words.index(b"-") + 1 :][:2]
    path = _unescaped(words[3]) / file.relative_to(_unescaped(words[4]))
    return Volume(device.decode(), kind.decode()), str(path)


def flush() -> None:
    """Unmounting would not tell of a failed write."""
    descriptor = os.open(TOP, os.O_RDONLY)
    try:
        checked(LIBC.syncfs(descriptor))
    finally:
        os.close(descriptor)


@contextmanager
def mounted_system(disk: Disk, writable: bool) -> Iterator[System]:
    found = _file_systems(disk)
    with _using_image(disk):
        root, subvolume = _find_root(disk, found)
        options = f"subvol={subvolume}" if subvolume else ""
        mount(device_of(disk, root.partition), TOP, root.kind, options, writable)
        system = System(RootFolder(TOP), root, subvolume, found)
        _mount_the_rest(disk, system, writable)
        yield system
        if writable:
            flush()


@contextmanager
def mounted_top(disk: Disk, volume: Volume) -> Iterator[RootFolder]:
    """A whole file system, for writing. That is what GRUB sees, whichever subvolume is the root."""
    with _using_image(disk):
        mount(volume.device, TOP, volume.kind, "subvolid=5" if volume.kind == "btrfs" else "")
        yield RootFolder(TOP)
        flush()


@contextmanager
def _using_image(disk: Disk) -> Iterator[None]:
    """Blames the image for errors that are not the disk's, and unmounts it in the end."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EIO, errno.ENXIO, errno.ENODEV) or _is_read_only(disk):
            raise
        cause = (error.strerror or "").lower()
        raise TaskFailed(Blame.IMAGE, f"the image's file system cannot be used: {cause}") from None
    finally:
        unmount_all()


def _unescaped(word: bytes) -> Path:
    return Path(os.fsdecode(word.decode("unicode_escape").encode("latin-1")))


def _is_read_only(disk: Disk) -> bool:
    return Path("/sys/block", disk.name, "ro").read_text().strip() == "1"


def _file_systems(disk: Disk) -> list[FileSystem]:
    with open_disk(disk.name, os.O_RDONLY) as device:
        ids = {partition.number: partition.uuid for partition in read_table(device)}
        device.reread_table()
        partitions = []
        for file in Path("/sys/block", disk.name).glob("*/partition"):
            names = ("partition", "start", "size")
            number, start, size = (int(file.with_name(name).read_text()) for name in names)
            # An MBR's logical partitions are named like its others, by the disk's id and a number.
            name = ids.get(number) or f"{min(ids.values(), default='')[:8]}-{number:02x}"
            partitions.append(Partition(number, start * 512, size * 512, name))
        return [found for each in sorted(partitions) if (found := identify(device, each))]


def _find_root(disk: Disk, found: list[FileSystem]) -> tuple[FileSystem, str]:
    """With the subvolume, if it is in one."""
    trouble = ""
    for candidate in found:
        try:
            mount(device_of(disk, candidate.partition), TOP, candidate.kind, writable=False)
        except OSError as error:
            if error.errno == errno.EIO:
                raise
            trouble = f" (partition {candidate.partition.number} cannot be mounted)"
            continue
        try:
            for subvolume in _SUBVOLUMES if candidate.kind == "btrfs" else ("",):
                folder = RootFolder(RootFolder(TOP).path(subvolume))
                if folder.has("/etc/passwd", "/etc/fstab", "/sbin/init", "/init"):
                    return candidate, subvolume
        finally:
            unmount_all()
    raise TaskFailed(
        Blame.IMAGE, f"the image has no root file system in ext4, xfs or btrfs{trouble}"
    )


def _mount_the_rest(disk: Disk, system: System, writable: bool) -> None:
    lines = filter(None, map(parse_mount, system.folder.read("/etc/fstab").splitlines()))
    by_target = {line.target.rstrip("/"): line for line in lines}
    for line in filter(None, map(by_target.get, _NEEDED)):
        source = source_of(line, system.file_systems)
        subvolume = ",".join(word for word in line.options.split(",") if word.startswith("subvol"))
        target = system.folder.path(line.target)
        if source and (source != system.root or subvolume) and target.is_dir():
            mount(device_of(disk, source.partition), target, source.kind, subvolume, writable)
