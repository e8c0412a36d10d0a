"""A real disk, opened."""

import ctypes
import fcntl
import mmap
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cobaltlike.agent.machine import Partition
from cobaltlike.agent.storage.erase import spans

_BLKRRPART, _BLKSSZGET, _BLKPG, _BLKDISCARD = 0x125F, 0x1268, 0x1269, 0x1277
_BLKPG_ADD_PARTITION = 1
_PUNCH_HOLE = 0x03  # On a disk this is its own command to zero blocks, with no slow fallback.
_START_WRITING = 2  # SYNC_FILE_RANGE_WRITE, which does not wait for the disk.
_BUFFER = 4 << 20

LIBC = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> None:
    """For what a function of LIBC has returned."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def open_disk(name: str, mode: int) -> Iterator["BlockDevice"]:
    """It fails if any part of the disk is mounted."""
    cached = os.open(f"/dev/{name}", mode | os.O_EXCL)
    try:
        direct = os.open(f"/dev/{name}", mode | os.O_DIRECT)
        try:
            yield BlockDevice(name, cached, direct)
        finally:
            os.close(direct)
    finally:
        os.close(cached)


class BlockDevice:
    """A Device that reads, and writes zeros, past the page cache."""

    def __init__(self, name: str, cached: int, direct: int) -> None:
        self.size = os.lseek(cached, 0, os.SEEK_END)
        self.sector: int = struct.unpack("i", fcntl.ioctl(cached, _BLKSSZGET, bytes(4)))[0]
        self._queue = Path("/sys/block", name, "queue")
        self._cached = cached
        self._direct = direct
        # Direct I/O needs memory that is aligned, as a mapping is.
        self._buffer = memoryview(mmap.mmap(-1, _BUFFER))
        self._zeros = memoryview(mmap.mmap(-1, _BUFFER))

    def read(self, offset: int, length: int) -> bytes:
        skipped = offset % self.sector
        end = -(-(offset + length) // self.sector) * self.sector
        pieces = []
        for at, size in spans(offset - skipped, end, _BUFFER):
            pieces.append(bytes(self._buffer[: os.preadv(self._direct, [self._buffer[:size]], at)]))
        return b"".join(pieces)[skipped : skipped + length]

    def is_zero(self, offset: int, length: int) -> bool:
        parts = spans(offset, offset + length, _BUFFER)
        return all(self.read(at, size) == bytes(size) for at, size in parts)

    def write(self, offset: int, data: bytes) -> None:
        _write_all(self._cached, offset, memoryview(data))
        if data:  # The disk starts on it now, and so works while the next part is unpacked.
            span = (ctypes.c_int64(offset), ctypes.c_int64(len(data)))
            checked(LIBC.sync_file_range(self._cached, *span, _START_WRITING))

    def write_zeros(self, offset: int, length: int) -> None:
        is_aligned = offset % mmap.PAGESIZE == length % mmap.PAGESIZE == 0
        for at, size in spans(offset, offset + length, _BUFFER):
            _write_all(self._direct if is_aligned else self._cached, at, self._zeros[:size])

    def quick_erases(self) -> Mapping[str, Callable[[int, int], None]]:
        ways = {
            "discard": ("discard_max_bytes", self._discard),
            "its own zeroing": ("write_zeroes_max_bytes", self._zero_itself),
        }
        return {
            way: do for way, (most, do) in ways.items() if int((self._queue / most).read_text())
        }

    def sync(self) -> None:
        os.fsync(self._cached)

    def reread_table(self) -> None:
        fcntl.ioctl(self._cached, _BLKRRPART)

    def add_partition(self, partition: Partition) -> None:
        """Tells the kernel of a partition, and writes nothing."""
        packed = struct.pack("qqi132x", partition.offset, partition.size, partition.number)
        details = ctypes.create_string_buffer(packed)
        request = struct.pack(
            "iiiP", _BLKPG_ADD_PARTITION, 0, len(packed), ctypes.addressof(details)
        )
        fcntl.ioctl(self._cached, _BLKPG, request)

    def _discard(self, offset: int, length: int) -> None:
        fcntl.ioctl(self._cached, _BLKDISCARD, struct.pack("QQ", offset, length))

    def _zero_itself(self, offset: int, length: int) -> None:
        span = (ctypes.c_int64(offset), ctypes.c_int64(length))
        checked(LIBC.fallocate(self._cached, _PUNCH_HOLE, *span))


def _write_all(descriptor: int, offset: int, data: memoryview) -> None:
    while data:
        written = os.pwrite(descriptor, data, offset)
        offset, data = offset + written, data[written:]
