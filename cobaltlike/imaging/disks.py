"""Checks a raw disk, or a single file system: its partitions, their sizes, and what they hold."""

import itertools
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cobaltlike.agent.image_file import Format
from cobaltlike.imaging import bootable, limits
from cobaltlike.imaging.ext4 import Ext4File, TooNew
from cobaltlike.imaging.limits import BadImage, CutShort

_SECTOR = 512
_MBR_ENTRY = struct.Struct("<B3xB3xII")
_GPT_HEADER = struct.Struct("<8s24xQ32xQII")
_PROTECTIVE = 0xEE
_EXTENDED = (0x05, 0x0F, 0x85)
_EXT4_64BIT = 0x80
_HEAD = 68 << 10  # Reaches past the superblock of btrfs.
_DAMAGED = "its partition table is damaged"
_NOT_AN_IMAGE = "it has no file system or partition table, and is not a tarball or a qcow2 either"


class _Partition(NamedTuple):
    start: int
    size: int


class _FileSystem(NamedTuple):
    kind: str
    start: int
    size: int


class Layout(NamedTuple):
    """What a disk's tables and superblocks say."""

    format: Format
    systems: list[_FileSystem]
    end: int  # Of all that they describe.


def check(path: Path) -> tuple[Format, list[str]]:
    """Refuse a disk that could never boot. Returns its format, and warnings."""
    format, systems, _ = check_layout(path)
    with open(path, "rb") as disk:
        return format, _look_inside(disk, systems)


def check_layout(path: Path) -> Layout:
    """The part of `check` that reads only partition tables and superblocks."""
    with open(path, "rb") as disk:
        size = os.fstat(disk.fileno()).st_size
        limits.check_contents(size)
        if _read(disk, 32769, 5) == b"CD001":
            raise BadImage("it is an ISO, such as an installer; use an installed system's disk")
        partitions, table_end = _partitions(disk, size)
        if (end := max((start + length for start, length in partitions), default=0)) > size:
            limits.check_contents(end)
            raise CutShort(f"a partition ends at byte {end:,} of {size:,}")
        found = [_file_system(disk, part) for part in partitions or [_Partition(0, size)]]
    systems = [system for system in found if system]
    if not systems and partitions:
        raise BadImage("it has no file system: no partition holds ext4, xfs, btrfs or LVM")
    if not systems:
        raise BadImage(_NOT_AN_IMAGE)
    if not partitions and systems[0].kind != "ext4":
        raise BadImage(
            f"it is {systems[0].kind} without a partition table, which only ext4 may be; "
            "use the whole disk, or a tarball of its files"
        )
    if partitions:
        return Layout(Format.DISK, systems, max(end, table_end))
    return Layout(Format.FILESYSTEM, systems, systems[0].size)


def _look_inside(disk: BinaryIO, systems: list[_FileSystem]) -> list[str]:
    unread = sorted({system.kind for system in systems} - {"ext4"})
    try:
        looks = itertools.count(1)
        roots = [Ext4File(disk, one.start, looks) for one in systems if one.kind == "ext4"]
        return bootable.check(roots)
    except TooNew:
        unread.append("an ext4 that is newer than debugfs")
    except BadImage:
        if not unread:
            raise
    return [f"its kernel and init were not checked, since it has {' and '.join(unread)}"]


def _file_system(disk: BinaryIO, partition: _Partition) -> _FileSystem | None:
    head = _read(disk, partition.start, min(_HEAD, partition.size)).ljust(_HEAD, b"\0")
    if head[1080:1082] == b"\x53\xef":
        kind = "ext4"
        low, block_bits, features, high = struct.unpack_from("<4xI16xI68xI236xI", head, 1024)
        if block_bits > 6:
            raise BadImage("its ext4 file system is damaged (the block size is impossible)")
        size = (low + (high << 32 if features & _EXT4_64BIT else 0)) << (10 + block_bits)
    elif head.startswith(b"XFSB"):
        kind = "xfs"
        block, blocks = struct.unpack_from(">IQ", head, 4)
        size = block * blocks
    elif head[0x10040:0x10048] == b"_BHRfS_M":
        kind = "btrfs"
        (size,) = struct.unpack_from("<Q", head, 0x100D1)  # Of this device.
    elif head[512:520] == b"LABELONE":
        kind = "LVM"
        size = 0
    else:
        return None
    if size > partition.size:
        limits.check_contents(size)
        raise CutShort(
            f"its {kind} file system has {size:,} bytes, and only {partition.size:,} are there"
        )
    return _FileSystem(kind, partition.start, size)


def _partitions(disk: BinaryIO, size: int) -> tuple[list[_Partition], int]:
    """Also where their table ends, since GPT has a copy at the end of the disk."""
    entries = _mbr_entries(disk, 0)
    is_gpt = any(kind == _PROTECTIVE for kind, _ in entries)
    found, end = _gpt(disk, size) if is_gpt else (_mbr(disk, entries), _SECTOR)
    partitions = list(itertools.islice(found, limits.MAX_PARTITIONS + 1))
    if len(partitions) > limits.MAX_PARTITIONS:
        raise BadImage(f"it has more than the limit of {limits.MAX_PARTITIONS} partitions")
    return partitions, end


def _mbr_entries(disk: BinaryIO, offset: int) -> list[tuple[int, _Partition]]:
    table = _read(disk, offset + 446, 66)
    if table[64:] != b"\x55\xaa":
        return []
    entries = list(_MBR_ENTRY.iter_unpack(table[:64]))
    if any(status not in (0, 0x80) for status, *_ in entries):
        return []  # It is a file system's boot sector.
    return [
        (kind, _Partition(start * _SECTOR, sectors * _SECTOR))
        for _, kind, start, sectors in entries
        if kind and start and sectors
    ]


def _mbr(disk: BinaryIO, entries: list[tuple[int, _Partition]]) -> Iterator[_Partition]:
    for kind, partition in entries:
        yield partition
        if kind in _EXTENDED:
            yield from _logical(disk, partition.start)


def _logical(disk: BinaryIO, first: int) -> Iterator[_Partition]:
    """An extended partition is a chain of tables, each with one partition and the next table."""
    table = first
    for _ in range(limits.MAX_PARTITIONS):
        entries = _mbr_entries(disk, table)
        for kind, (start, size) in entries:
            if kind not in _EXTENDED:
                yield _Partition(table + start, size)
        following = [partition.start for kind, partition in entries if kind in _EXTENDED]
        if not following:
            return
        table = first + following[0]
    raise BadImage(_DAMAGED)


def _gpt(disk: BinaryIO, size: int) -> tuple[Iterator[_Partition], int]:
    for sector in (_SECTOR, 4096):
        header = _read(disk, sector, _GPT_HEADER.size).ljust(_GPT_HEADER.size, b"\0")
        magic, backup, table, count, width = _GPT_HEADER.unpack(header)
        if magic == b"EFI PART":
            break
    else:
        raise BadImage(_DAMAGED)
    if (end := (backup + 1) * sector) > size:
        limits.check_contents(end)
        raise CutShort(f"its partition table is for {end:,} bytes, not {size:,}")
    if width < 128 or count * width > 1 << 20 or table * sector + count * width > size:
        raise BadImage(_DAMAGED)
    return _gpt_entries(_read(disk, table * sector, count * width), width, sector), end


def _gpt_entries(entries: bytes, width: int, sector: int) -> Iterator[_Partition]:
    for offset in range(0, len(entries), width):
        kind, first, last = struct.unpack_from("<16s16xQQ", entries, offset)
        if any(kind):
            if last < first:
                raise BadImage(_DAMAGED)
            yield _Partition(first * sector, (last - first + 1) * sector)


def _read(disk: BinaryIO, offset: int, length: int) -> bytes:
    return os.pread(disk.fileno(), length, offset)
