"""Writes an image file. The same contents always give the same bytes, so an upload can resume."""

import errno
import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from cobaltlike.agent.image_file import MAX_FRAME, Format, Frame, encode
from cobaltlike.imaging import bootable
from cobaltlike.imaging.root_folder import RootFolder

#: Is told the present step, how many of its bytes are done, and how many there are.
Progress = Callable[[str, int, int], None]
#: An offset and the bytes there. The last is empty, and its offset is the size of the contents.
Extent = tuple[int, bytes]

_BLOCK = 4096
_ZEROS = bytes(_BLOCK)
_SHORTEST_GAP = 32 << 10  # Fewer zeros than this cost less to write than another frame does.
_THREADS = 16


class ImageFile(NamedTuple):
    """An image that is ready to be uploaded."""

    path: Path
    digest: str
    size: int
    format: Format
    needs: int
    warnings: list[str]


def pack_root(
    root: RootFolder, scratch: Path, progress: Progress, is_container: bool = False
) -> ImageFile:
    """Check that a root folder can boot, and write its image file."""
    warnings = bootable.check([root.top], is_container)
    size = root.data_size()
    packed = pack_into(scratch, stream_extents(root.stream()), size, progress)
    return ImageFile(*packed, Format.TAR, root.needs(), warnings)


def pack_into(
    scratch: Path, extents: Iterable[Extent], size: int, progress: Progress
) -> tuple[Path, str, int]:
    """The image file, its digest and its size."""

    def reported() -> Iterator[Extent]:
        for offset, data in extents:
            progress("packing", min(offset, size), size)
            yield offset, data

    path = scratch / "image"
    digest = pack(reported(), path)
    return path, digest, path.stat().st_size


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
