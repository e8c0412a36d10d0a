"""Reads the members of tar files, within limits."""

import copy
import io
import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self, cast

from cobaltlike.imaging import limits
from cobaltlike.imaging.limits import BadImage, CutShort
from cobaltlike.parsing.sizes import as_size
from cobaltlike.parsing.text import quoted

_PIECE = 1 << 20
_END = bytes(tarfile.BLOCKSIZE)
_RECORD = re.compile(rb"([0-9]{1,19}) [^=]+=")
_TYPE_AT = 156
_WITH_RECORDS = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE)
_ENTRY_COST = 32  # What a record, or a part of a sparse file, takes in memory at the least.
_CUT_SHORT = "the tar data ends early"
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
            raise CutShort(_CUT_SHORT)


class _TarReader(io.BufferedReader):
    """Checks a header before tarfile gets it, which would read any size into memory."""

    header_left: int | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        if self.header_left is not None:
            if size is None or not 0 <= size <= self.header_left:
                most = as_size(limits.MAX_HEADER)
                raise BadImage(f"a member's header is larger than the limit of {most}")
            self.header_left -= size
        return super().read(size)


class _CheckedInfo(tarfile.TarInfo):
    """Before Python 3.11.10, tarfile takes hours or gigabytes over a megabyte of bad records."""

    __slots__ = ()

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        assert archive.fileobj
        file = cast(_TarReader, archive.fileobj)
        block = os.pread(file.fileno(), tarfile.BLOCKSIZE, file.tell())
        if block[_TYPE_AT : _TYPE_AT + 1] in _WITH_RECORDS:
            size = cls.frombuf(block, "utf-8", "surrogateescape").size
            if 0 < size <= limits.MAX_HEADER:
                padded = size + -size % tarfile.BLOCKSIZE
                records = os.pread(file.fileno(), padded, file.tell() + tarfile.BLOCKSIZE)
                if len(records) < padded:
                    raise CutShort(_CUT_SHORT)
                _check_records(records)
        return super().fromtarfile(archive)


def _check_records(records: bytes) -> None:
    """Each is `LENGTH KEY=VALUE` and a newline."""
    if re.search(rb"(?<![0-9])[0-9]{%d}" % (limits.MAX_DIGITS + 1), records):
        raise BadImage(
            f"a member's header is over the limit of {limits.MAX_DIGITS} digits in a row"
        )
    start = 0
    while found := _RECORD.match(records, start):
        start += int(found[1])
        if start <= found.end() or records[start - 1 : start] != b"\n":
            raise ValueError("a record of an extended header has the wrong length")
    if records[start:].strip(b"\0"):
        raise ValueError("an extended header holds something other than records")


class Tarballs(ExitStack):
    """The tar files of one image, which share its limits and stay open until it is written."""

    _members = 0
    _metadata = 0
    _data = 0

    def read(self, path: Path, needs_end: bool = True) -> list[Member]:
        """Some tools write a container's layers without the zeros that end a tar file."""
        file = self.enter_context(_TarReader(io.FileIO(path)))
        members = self._read_one(file, needs_end)
        if path.stat().st_size - file.tell() > limits.MAX_PADDING:
            most = as_size(limits.MAX_PADDING)
            raise BadImage(f"it goes on after its tar data ends, for more than the limit of {most}")
        return members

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
            archive = tarfile.TarFile(fileobj=file, encoding="utf-8", tarinfo=_CheckedInfo)
            while info := archive.next():
                self._check(info, archive.offset, file.header_left)
                members.append(Member(archive, info))
                if not info.issparse() and info.isreg() and info.offset_data + info.size > size:
                    raise CutShort(_CUT_SHORT)
                if archive.offset >= size:
                    break
                file.seek(archive.offset)
                file.header_left = limits.MAX_HEADER
        except _DAMAGE as error:
            if file.tell() >= size:
                raise CutShort(_CUT_SHORT) from None
            raise BadImage(f"its tar data is damaged ({error})") from None
        file.header_left = None
        file.seek(archive.offset)
        # tarfile takes any header that it cannot read for the end.
        end = file.read(len(_END))
        if len(end) < len(_END) and (needs_end or any(end)):
            raise CutShort(_CUT_SHORT)
        if any(end):
            raise BadImage(f"its tar data is damaged at byte {archive.offset:,}")
        return members

    def _check(self, info: tarfile.TarInfo, next_offset: int, header_left: int) -> None:
        texts = [info.name, info.linkname, *info.pax_headers, *info.pax_headers.values()]
        self._members += 1
        entries = len(info.pax_headers) + len(info.sparse or ())
        # Records that later ones have replaced are gone by now, but have taken their time.
        read = limits.MAX_HEADER - header_left - 4 * tarfile.BLOCKSIZE
        self._metadata += max(sum(map(len, texts)) + _ENTRY_COST * entries, read)
        if self._members > limits.MAX_MEMBERS:
            raise BadImage(f"it has more than the limit of {limits.MAX_MEMBERS:,} files")
        limits.check_metadata(self._metadata)
        is_sound = (
            info.size >= 0
            and next_offset > info.offset
            and "\0" not in info.name + info.linkname
            and (bool(info.linkname) or not info.issym())
            and all(0 <= number < 1 << 32 for number in (info.uid, info.gid))
            and all(0 <= number < 1 << 20 for number in (info.devmajor, info.devminor))
            and abs(info.mtime) < 1 << 62
            and _has_sound_map(info, next_offset)
        )
        if not is_sound:
            raise BadImage(f"the header of the member {quoted(info.name)} is damaged")
        self._data += info.size if info.isreg() else 0
        limits.check_contents(self._data)


def _has_sound_map(info: tarfile.TarInfo, next_offset: int) -> bool:
    """Whether a sparse file's parts are in order, within it, and made of its own data alone."""
    parts = cast(list[tuple[int, int]], info.sparse or [])
    end = 0
    for offset, length in parts:
        if length < 0 or offset < 0 or (length and offset < end):
            return False
        end = max(end, offset + length)
    stored = sum(length for _, length in parts)
    return end <= info.size and info.offset_data + stored <= next_offset


def is_tar(head: bytes) -> bool:
    """Whether a file that begins so is a tar file."""
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return head[257:262] == b"ustar"
    return True
