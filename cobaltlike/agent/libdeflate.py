"""Unpacks an image's frames with libdeflate, which takes less than half of zlib's time."""

import ctypes
from functools import cache

from cobaltlike.agent.image_file import DamagedImage, Frame

LIBRARY = "libdeflate.so.0"


def unpacked(frame: Frame) -> bytes:
    """The same bytes as `frame.unpacked` gives. Other threads run meanwhile."""
    if not frame.length:
        return b""
    data = ctypes.create_string_buffer(frame.length)
    library = _library()
    decompressor = ctypes.c_void_p(library.libdeflate_alloc_decompressor())
    if not decompressor:
        raise MemoryError
    source = frame.packed, ctypes.c_size_t(len(frame.packed))
    target = data, ctypes.c_size_t(frame.length)
    # With no place for the actual length, it fails unless the data fills the target exactly.
    failure = library.libdeflate_zlib_decompress(decompressor, *source, *target, None)
    library.libdeflate_free_decompressor(decompressor)
    if failure:
        raise DamagedImage(f"the data at byte {frame.offset:,} is damaged")
    return data.raw


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(LIBRARY)
    library.libdeflate_alloc_decompressor.restype = ctypes.c_void_p
    return library
