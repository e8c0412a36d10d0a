"""Reads the members of tar files, within limits."""

import copy
import io
import os
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from cobaltlike.imaging import limits
from cobaltlike.imaging.limits import BadImage
from cobaltlike.parsing.sizes import as_size
from cobaltlike.parsing.text import quoted

_PIECE = 1 << 20
_END = bytes(tarfile.BLOCKSIZE)
_CUT_SHORT = "it is cut short: the tar data ends early"
_DAMAGE = (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError)


class Member(NamedTuple):
    """A member of an open tar file."""

    archive: tarfile.TarFile
    info: tarfile.TarInfo
    new_data: bytes | None = None

    def with_data(self, data: bytes) -> "Member":
        """The same regular file, with other contents."""
        info = copy.copy(self.info)
        info.size = len(data)
        return Member(self.archive, info, data)

    def data(self) -> Iterator[bytes]:
        """Of a regular file."""
        if self.new_data is not None:
            yield self.new_data
            return
        file = self.archive.extractfile(self.info)
        assert file
        left = self.info.size
        try:
            while left and (piece := file.read(min(left, _PIECE))):
                left -= len(piece)
                yield piece
        except _DAMAGE as error:
            raise BadImage(f"the member {quoted(self.info.name)} is damaged ({error})") from None
        if left:
            raise BadImage(_CUT_SHORT)


class _TarReader(io.BufferedReader):
    """tarfile reads a header into memory, whatever size it claims. This sets a limit."""

    header_left: int | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        if self.header_left is not None:
            if size is None or not 0 <= size <= self.header_left:
                most = as_size(limits.MAX_HEADER)
                raise BadImage(f"a member's header is larger than the limit of {most}")
            self.header_left -= size
        return super().read(size)


class Tarballs(ExitStack):
    """The tar files of one image, which share its limits and stay open until it is written."""

    _members = 0
    _metadata = 0

    def read(self, path: Path, needs_end: bool = True) -> list[Member]:
        """Some tools write a container's layers without the zeros that end a tar file."""
        return self._read_one(self.enter_context(_TarReader(io.FileIO(path))), needs_end)

    def read_joined(self, path: Path) -> list[Member]:
        """Of one or more whole tar files that follow each other."""
        file = self.enter_context(_TarReader(io.FileIO(path)))
        members = self._read_one(file, needs_end=True)
        while block := file.read(len(_END)):
            if any(block):
                file.seek(-len(block), io.SEEK_CUR)
                members += self._read_one(file, needs_end=True)
        return members

    def _read_one(self, file: _TarReader, needs_end: bool) -> list[Member]:
        size = os.fstat(file.fileno()).st_size
        members = []
        try:
            file.header_left = limits.MAX_HEADER
            archive = tarfile.TarFile(fileobj=file, encoding="utf-8")
            while info := archive.next():
                self._check(info, archive.offset)
                members.append(Member(archive, info))
                if not info.issparse() and info.isreg() and info.offset_data + info.size > size:
                    raise BadImage(_CUT_SHORT)
                if archive.offset >= size:
                    break
                file.seek(archive.offset)
                file.header_left = limits.MAX_HEADER
        except _DAMAGE as error:
            if file.tell() >= size:
                raise BadImage(_CUT_SHORT) from None
            raise BadImage(f"its tar data is damaged ({error})") from None
        file.header_left = None
        file.seek(archive.offset)
        # tarfile takes any header that it cannot read for the end.
        end = file.read(len(_END))
        if len(end) < len(_END) and (needs_end or any(end)):
            raise BadImage(_CUT_SHORT)
        if any(end):
            raise BadImage(f"its tar data is damaged at byte {archive.offset:,}")
        return members

    def _check(self, info: tarfile.TarInfo, next_offset: int) -> None:
        texts = [info.name, info.linkname, *info.pax_headers, *info.pax_headers.values()]
        self._members += 1
        self._metadata += sum(map(len, texts)) + 16 * len(info.sparse or ())
        if self._members > limits.MAX_MEMBERS:
            raise BadImage(f"it has more than the limit of {limits.MAX_MEMBERS:,} files")
        if self._metadata > limits.MAX_METADATA:
            most = as_size(limits.MAX_METADATA)
            raise BadImage(f"its names and attributes take more than the limit of {most}")
        is_sound = (
            info.size >= 0
            and next_offset > info.offset
            and "\0" not in info.name + info.linkname
            and (bool(info.linkname) or not info.issym())
            and all(0 <= number < 1 << 32 for number in (info.uid, info.gid))
            and all(0 <= number < 1 << 20 for number in (info.devmajor, info.devminor))
            and abs(info.mtime) < 1 << 62
        )
        if not is_sound:
            raise BadImage(f"the header of the member {quoted(info.name)} is damaged")


def is_tar(head: bytes) -> bool:
    """Whether a file that begins so is a tar file."""
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return head[257:262] == b"ustar"
    return True
