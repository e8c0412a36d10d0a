"""Writes an image file. The same contents always give the same bytes, so an upload can resume."""

import errno
import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from cobaltlike.agent.image_file import MAX_FRAME, Frame, encode

#: Is told the present step, how many of its bytes are done, and how many there are.
Progress = Callable[[str, int, int], None]
#: An offset and the bytes there. The last is empty, and its offset is the size of the contents.
Extent = tuple[int, bytes]

_BLOCK = 4096
_ZEROS = bytes(_BLOCK)
_SHORTEST_GAP = 32 << 10  # Fewer zeros than this cost less to write than another frame does.
_THREADS = 16


def pack(extents: Iterable[Extent], target: Path) -> str:
    """Write the file, and return its digest."""
    digest = hashlib.sha256()
    with open(target, "xb") as file:
        for piece in encode(_frames(extents)):
            digest.update(piece)
            file.write(piece)
    return digest.hexdigest()


def stream_extents(pieces: Iterable[bytes]) -> Iterator[Extent]:
    """All of a stream, with no gaps."""
    offset = 0
    waiting = bytearray()
    for piece in pieces:
        waiting += piece
        while len(waiting) >= MAX_FRAME:
            yield offset, bytes(waiting[:MAX_FRAME])
            del waiting[:MAX_FRAME]
            offset += MAX_FRAME
    if waiting:
        yield offset, bytes(waiting)
    yield offset + len(waiting), b""


def disk_extents(path: Path) -> Iterator[Extent]:
    """What is not zeros in a disk. It makes no difference which of the zeros are holes."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        offset = 0
        while (offset := _next_data(file.fileno(), offset, size)) < size:
            offset -= offset % MAX_FRAME
            data = os.pread(file.fileno(), min(MAX_FRAME, size - offset), offset)
            for start, end in _used_ranges(data):
                yield offset + start, data[start:end]
            offset += MAX_FRAME
    yield size, b""


def _next_data(descriptor: int, offset: int, size: int) -> int:
    try:
        return os.lseek(descriptor, offset, os.SEEK_DATA)
    except OSError as error:
        return size if error.errno == errno.ENXIO else offset


def _used_ranges(data: bytes) -> list[tuple[int, int]]:
    ranges = list[tuple[int, int]]()
    for start in range(0, len(data), _BLOCK):
        if _ZEROS.startswith(data[start : start + _BLOCK]):
            continue
        is_near = ranges and start - ranges[-1][1] < _SHORTEST_GAP
        first = ranges.pop()[0] if is_near else start
        ranges.append((first, start + _BLOCK))
    return ranges


def _frames(extents: Iterable[Extent]) -> Iterator[Frame]:
    """In order. Only a few are in memory at once."""
    threads = min(len(os.sched_getaffinity(0)), _THREADS)
    waiting = deque[Future[Frame]]()
    with ThreadPoolExecutor(threads) as pool:
        for offset, data in extents:
            waiting.append(pool.submit(Frame.of, offset, data))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        for frame in waiting:
            yield frame.result()
