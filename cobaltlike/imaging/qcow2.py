"""Turns a qcow2 disk into a raw one. qemu-img sees it only after we have read its tables."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

from cobaltlike.imaging import programs
from cobaltlike.imaging.limits import BadImage, CutShort, check_contents

MAGIC = b"QFI\xfb"

_HEADER = struct.Struct(">4xIQ4xIQIIQQI12x")
_VERSION_3 = struct.Struct(">Q20xI")
_CORRUPT = 1 << 1
_DATA_FILE = 1 << 2
_SUBCLUSTERS = 1 << 4
_DATA_FILE_EXTENSION = 0x44415441
_OFFSET = (1 << 56) - 512
_COMPRESSED = 1 << 62
_READS_AS_ZEROS = 1
_SECTOR = 512
_LARGEST_L1 = 32 << 20  # As in QEMU.
_FLATTEN = "if you trust it, make one file of it with qemu-img convert"
_CUT_SHORT = "the qcow2 file ends before its data does"
_DAMAGED = "its qcow2 header is damaged"


def to_raw(source: Path, target: Path) -> Path:
    check(source)
    # An absolute path cannot be taken for an option or for one of QEMU's protocols.
    programs.run("qemu-img", "convert", "-f", "qcow2", "-O", "raw", source.absolute(), target)
    return target


def check(path: Path) -> int:
    """Returns the size of the disk in it."""
    with open(path, "rb") as file:
        return _check(file)


def _check(file: BinaryIO) -> int:
    header = _HEADER.unpack(_read(file, 0, _HEADER.size))
    version, backing, cluster_bits, size, encryption, l1_count, l1_at, counts_at, counts = header
    if version not in (2, 3):
        raise BadImage(f"it is of qcow version {version}, and only 2 and 3 are read")
    if backing:
        raise BadImage(f"it is a qcow2 that names a backing file; {_FLATTEN}")
    if encryption:
        raise BadImage("it is an encrypted qcow2")
    features, length = 0, _HEADER.size
    if version == 3:
        features, length = _VERSION_3.unpack(_read(file, _HEADER.size, _VERSION_3.size))
    if not 9 <= cluster_bits <= 21 or 8 * l1_count > _LARGEST_L1:
        raise BadImage(_DAMAGED)
    if features & _DATA_FILE or _DATA_FILE_EXTENSION in _extensions(file, length, cluster_bits):
        raise BadImage(f"it is a qcow2 that names a data file; {_FLATTEN}")
    if features & _CORRUPT:
        raise BadImage("QEMU has marked this qcow2 as corrupt")
    check_contents(size)
    if counts:
        _read(file, counts_at, 8)
    # qemu-img reads what is missing from the end of a file as zeros, and says nothing.
    bytes_per_table = 1 << 2 * cluster_bits - (4 if features & _SUBCLUSTERS else 3)
    in_use = _entries(file, l1_at, 8 * l1_count)[: -(-size // bytes_per_table)]
    tables = {entry & _OFFSET for entry in in_use} - {0}
    file_size = os.fstat(file.fileno()).st_size
    for table in tables:
        if table % (1 << cluster_bits):
            raise BadImage(_DAMAGED)
        entries = _entries(file, table, 1 << cluster_bits)
        for entry in entries[:: 2 if features & _SUBCLUSTERS else 1]:
            if not _is_in_file(entry, cluster_bits, file_size):
                raise CutShort(_CUT_SHORT)
    return int(size)


def _is_in_file(entry: int, cluster_bits: int, file_size: int) -> bool:
    if entry & _COMPRESSED:
        offset_bits = 70 - cluster_bits
        more_sectors, offset = divmod(entry % _COMPRESSED, 1 << offset_bits)
        return (offset // _SECTOR + more_sectors) * _SECTOR < file_size
    offset = entry & _OFFSET
    if not offset or entry & _READS_AS_ZEROS or offset + (1 << cluster_bits) <= file_size:
        return True
    return offset < file_size and not file_size % _SECTOR  # QEMU may write part of the last one.


def _extensions(file: BinaryIO, offset: int, cluster_bits: int) -> set[int]:
    kinds = set()
    while offset + 8 <= 1 << cluster_bits:
        kind, length = struct.unpack(">II", _read(file, offset, 8))
        if not kind:
            break
        kinds.add(kind)
        offset += 8 + length + -length % 8
    return kinds


def _entries(file: BinaryIO, offset: int, length: int) -> tuple[int, ...]:
    return struct.unpack(f">{length // 8}Q", _read(file, offset, length))


def _read(file: BinaryIO, offset: int, length: int) -> bytes:
    if offset + length > os.fstat(file.fileno()).st_size:
        raise CutShort(_CUT_SHORT)
    return os.pread(file.fileno(), length, offset)
