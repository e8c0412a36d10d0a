"""Partition tables: makes a GPT, and reads and extends a GPT or an MBR."""

import struct
import uuid
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from cobaltlike.agent.machine import Device, Partition
from cobaltlike.agent.protocol import Blame
from cobaltlike.agent.work import TaskFailed

#: What is left for the tables at each end of a disk.
MARGIN = 1 << 20

_GPT_HEADER = struct.Struct("<8sIII4xQQQQ16sQIII")
_GPT_ENTRY = struct.Struct("<16s16sQQ")  # Type, id, first and last sector. More follows.
_GPT_MAGIC = b"EFI PART"
_LINUX_DATA = uuid.UUID("0fc63daf-8483-4772-8e79-3d69d8477de4")
_MBR_ENTRY = struct.Struct("<B3sB3sII")  # Flag, start, type, end, first sector and count.
_MBR_ENTRIES = range(446, 510, _MBR_ENTRY.size)
_MBR_MAGIC = b"\x55\xaa"
_MBR_SECTORS = 2**32 - 1
_PROTECTIVE = 0xEE
_DAMAGED = "the image's partition table is damaged"


class _Gpt(NamedTuple):
    disk_id: bytes
    first_usable: int
    entries_at: int
    entry_size: int
    entries: bytearray
    backup_at: int = 0


def whole_disk(size: int) -> Partition:
    """The one partition that a root folder or a file system gets."""
    return Partition(1, MARGIN, _usable_end(size) - MARGIN, str(uuid.uuid4()))


def write_table(device: Device, partitions: Sequence[Partition]) -> None:
    """A new GPT, in which every partition holds Linux data."""
    entries = bytearray(128 * 128)
    for number, offset, size, name in partitions:
        sectors = (offset // device.sector, (offset + size) // device.sector - 1)
        ids = (_LINUX_DATA.bytes_le, uuid.UUID(name).bytes_le)
        _GPT_ENTRY.pack_into(entries, (number - 1) * 128, *ids, *sectors)
    first_usable = 2 + len(entries) // device.sector
    _write_gpt(device, _Gpt(uuid.uuid4().bytes_le, first_usable, 2, 128, entries))
    mbr = bytearray(510) + _MBR_MAGIC
    _MBR_ENTRY.pack_into(mbr, _MBR_ENTRIES[0], 0, b"\0\2\0", _PROTECTIVE, b"\xff" * 3, 1, 0)
    _write_protective_mbr(device, mbr)


def read_table(device: Device) -> list[Partition]:
    """Without an MBR's logical partitions."""
    mbr = device.read(0, 512)
    if mbr[510:] != _MBR_MAGIC:
        raise TaskFailed(Blame.IMAGE, "the disk holds no image: it has no partition table")
    unit = device.sector
    if gpt := _read_gpt(device, mbr):
        places = range(0, len(gpt.entries), gpt.entry_size)
        entries = enumerate((_GPT_ENTRY.unpack_from(gpt.entries, at) for at in places), 1)
        return [
            Partition(
                number, first * unit, (last + 1 - first) * unit, str(uuid.UUID(bytes_le=name))
            )
            for number, (kind, name, first, last) in entries
            if any(kind)
        ]
    disk_id = int.from_bytes(mbr[440:444], "little")
    entries = enumerate((_MBR_ENTRY.unpack_from(mbr, at) for at in _MBR_ENTRIES), 1)
    return [
        Partition(number, first * unit, count * unit, f"{disk_id:08x}-{number:02x}")
        for number, (_, _, kind, _, first, count) in entries
        if kind
    ]


def extend_table(device: Device, grow: int | None = None) -> None:
    """Moves a backup GPT to the disk's end. Partition `grow` gets the rest, if it is the last."""
    partitions = read_table(device)
    last = max(partitions, key=lambda partition: partition.offset, default=None)
    if any(partition.offset + partition.size > device.size for partition in partitions):
        raise TaskFailed(Blame.IMAGE, "a partition of the image reaches past its end")
    if any(partition.size < 0 for partition in partitions):
        raise TaskFailed(Blame.IMAGE, _DAMAGED)
    end = _usable_end(device.size) // device.sector
    if last and (last.number != grow or last.offset + last.size >= end * device.sector):
        last = None
    mbr = bytearray(device.read(0, 512))
    if gpt := _read_gpt(device, bytes(mbr)):
        if last:
            struct.pack_into("<Q", gpt.entries, (last.number - 1) * gpt.entry_size + 40, end - 1)
        old_backup = gpt.backup_at * device.sector
        if MARGIN <= old_backup < device.size and device.read(old_backup, 8) == _GPT_MAGIC:
            device.write_zeros(old_backup, device.sector)
        _write_gpt(device, gpt)
        _write_protective_mbr(device, mbr)
    elif last:
        count = min(end, _MBR_SECTORS) - last.offset // device.sector
        struct.pack_into("<I", mbr, _MBR_ENTRIES[last.number - 1] + 12, count)
        device.write(0, bytes(mbr))
        device.sync()


def _usable_end(size: int) -> int:
    return (size - MARGIN) // 4096 * 4096


def _read_gpt(device: Device, mbr: bytes) -> _Gpt | None:
    if all(mbr[at + 4] != _PROTECTIVE for at in _MBR_ENTRIES):
        return None
    sector = device.read(device.sector, device.sector)
    header = _GPT_HEADER.unpack_from(sector)
    magic, _, length, crc, _, backup_at, first_usable, _, disk_id, at, count, size, its_crc = header
    if (
        magic == _GPT_MAGIC
        and zlib.crc32(sector[:16] + bytes(4) + sector[20:length]) == crc
        and size >= 128
        and at > 1
        and 0 < count * size <= MARGIN // 2
        and at * device.sector + count * size <= device.size
    ):
        entries = device.read(at * device.sector, count * size)
        if zlib.crc32(entries) == its_crc:
            return _Gpt(disk_id, first_usable, at, size, bytearray(entries), backup_at)
    raise TaskFailed(Blame.IMAGE, _DAMAGED)


def _write_gpt(device: Device, gpt: _Gpt) -> None:
    last = device.size // device.sector - 1
    backup_entries_at = last - -(-len(gpt.entries) // device.sector)
    for here, other, entries_at in ((last, 1, backup_entries_at), (1, last, gpt.entries_at)):
        header = bytearray(
            _GPT_HEADER.pack(
                *(_GPT_MAGIC, 0x10000, _GPT_HEADER.size, 0, here, other),
                *(gpt.first_usable, backup_entries_at - 1, gpt.disk_id, entries_at),
                *(len(gpt.entries) // gpt.entry_size, gpt.entry_size, zlib.crc32(gpt.entries)),
            )
        )
        struct.pack_into("<I", header, 16, zlib.crc32(header))
        device.write(entries_at * device.sector, bytes(gpt.entries))
        device.write(here * device.sector, bytes(header).ljust(device.sector, b"\0"))


def _write_protective_mbr(device: Device, mbr: bytearray) -> None:
    """It covers the whole disk, unless it is a hybrid that lists partitions of its own."""
    used = [at for at in _MBR_ENTRIES if mbr[at + 4]]
    if len(used) == 1:
        count = min(device.size // device.sector - 1, _MBR_SECTORS)
        struct.pack_into("<I", mbr, used[0] + 12, count)
    device.write(0, bytes(mbr))
    device.sync()
