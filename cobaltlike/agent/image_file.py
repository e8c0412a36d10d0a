"""The file in which a managed image is stored and sent.

It is `MAGIC`, then frames, then one frame of length 0 whose offset is the size of the contents. A
frame is its offset, its length and its packed length, followed by that much zlib data. Offsets
ascend, and whatever no frame covers is zeros. Each frame can be unpacked by itself, so many cores
can share the work.
"""

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

MAGIC = b"cobaltlike image 1\n"
MAX_FRAME = 4 << 20
_HEADER = struct.Struct(">QII")
_LEVEL = 3


class Format(StrEnum):
    """What the contents are."""

    TAR = "tar"  # A root folder. The agent makes the partition and the file system.
    FILESYSTEM = "filesystem"  # One ext4 file system. The agent makes the partition.
    DISK = "disk"  # A whole disk, with its partition table.


class DamagedImage(ValueError):
    """The bytes are not a whole image file."""


class Frame(NamedTuple):
    """One piece of the contents. The last is empty, and its offset is their size."""

    offset: int
    length: int
    packed: bytes

    @classmethod
    def of(cls, offset: int, data: bytes) -> "Frame":
        """The frame for at most MAX_FRAME bytes."""
        return cls(offset, len(data), zlib.compress(data, _LEVEL))

    def unpacked(self) -> bytes:
        unpacker = zlib.decompressobj()
        try:
            data = unpacker.decompress(self.packed, self.length + 1) if self.length else b""
        except zlib.error as error:
            raise DamagedImage(f"the data at byte {self.offset:,} is damaged ({error})") from None
        if self.length and (len(data) != self.length or not unpacker.eof):
            raise DamagedImage(f"the data at byte {self.offset:,} has the wrong length")
        return data


def encode(frames: Iterable[Frame]) -> Iterator[bytes]:
    """The pieces of a file. `frames` must include the last, empty one."""
    yield MAGIC
    for offset, length, packed in frames:
        packed = packed if length else b""
        yield _HEADER.pack(offset, length, len(packed)) + packed


def decode(read: Callable[[int], bytes]) -> Iterator[Frame]:
    """The frames of a file, with the last. `read` returns fewer bytes only at the file's end."""

    def exactly(count: int) -> bytes:
        if len(data := read(count)) < count:
            raise DamagedImage("it is cut short")
        return data

    if read(len(MAGIC)) != MAGIC:
        raise DamagedImage("it does not begin as an image file does")
    end = 0
    while True:
        offset, length, packed_length = _HEADER.unpack(exactly(_HEADER.size))
        if offset < end or length > MAX_FRAME or packed_length > 2 * MAX_FRAME:
            raise DamagedImage(f"the frame after byte {end:,} is damaged")
        yield Frame(offset, length, exactly(packed_length))
        end = offset + length
        if not length:
            break
    if read(1):
        raise DamagedImage("it goes on after its end")
