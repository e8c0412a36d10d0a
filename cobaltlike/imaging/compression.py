"""Decompresses a file, whose compression is told by its first bytes."""

import bz2
import gzip
import lzma
import os
import re
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

from cobaltlike.imaging import programs
from cobaltlike.imaging.limits import BadImage, CutShort, check_contents
from cobaltlike.imaging.packing import Progress

_PIECE = 64 << 10
_ZEROS = bytes(_PIECE)
_FIRST_CHECK = 32 << 20
_SUSPECT_RATIO = 100
_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd begins with a skippable frame.
}
_READERS: dict[str, Callable[[BinaryIO], BufferedIOBase]] = {
    "gzip": lambda file: gzip.GzipFile(fileobj=file),
    "bzip2": bz2.BZ2File,
    "xz": lzma.LZMAFile,
}


def decompressed(
    source: Path,
    target: Path,
    progress: Progress,
    check_start: Callable[[Path], object],
    before: int = 0,
) -> Path:
    """`source` itself if it is not compressed, or else the sparse file `target`.

    While the data grows very fast, `check_start` gets what there is of it now and then, so that a
    small file need not unpack to the limit before it is refused. `before` is how much has been
    decompressed for this image already.
    """
    with open(source, "rb", buffering=0) as file:
        head = os.pread(file.fileno(), 16, 0)
        kind = next((kind for kind, magic in _MAGIC.items() if re.match(magic, head)), None)
        if kind is None:
            return source
        size = source.stat().st_size
        reader = _read_zstd(file) if kind == "zstd" else _read(file, kind)
        next_check = _FIRST_CHECK
        with closing(reader) as pieces, open(target, "xb") as output:
            for piece in pieces:
                check_contents(before + output.tell() + len(piece))
                if piece == _ZEROS:
                    output.seek(_PIECE, os.SEEK_CUR)
                else:
                    output.write(piece)
                progress("decompressing", file.tell(), size)
                if output.tell() >= max(next_check, _SUSPECT_RATIO * file.tell()):
                    next_check = 2 * output.tell()
                    output.truncate()
                    with suppress(CutShort):
                        check_start(target)
            output.truncate()
    return target


def _read(file: BinaryIO, kind: str) -> Generator[bytes, None, None]:
    try:
        with _READERS[kind](file) as stream:
            while piece := stream.read(_PIECE):
                yield piece
    except EOFError:
        raise CutShort(f"its {kind} data ends early") from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        raise BadImage(f"its {kind} data is damaged ({error})") from None


def _read_zstd(file: BinaryIO) -> Generator[bytes, None, None]:
    command = [programs.find("zstd"), "--decompress", "--stdout", "--quiet", "--long=31"]
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, stdin=file, stdout=subprocess.PIPE, stderr=errors) as zstd:
            assert zstd.stdout
            while piece := zstd.stdout.read(_PIECE):
                yield piece
        errors.seek(0)
        complaint = programs.last_line(errors.read().decode(errors="replace"))
    if "premature end" in complaint:
        raise CutShort("its zstd data ends early")
    if zstd.returncode:
        raise BadImage(f"its zstd data is damaged ({complaint})")
