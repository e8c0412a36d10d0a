"""Copies one of a script's streams from its node to the job's file, exactly once.

Before each write to a plain file, the follower records what it is about to append, and how long
the file is. A follower that finds such a record looks for those bytes in the file. So if the write
was never made, and another job has appended the same bytes since, they are left out.
"""

import errno
import os
import select
import stat
import time
from collections.abc import Callable
from enum import Enum, auto

from cobaltlike.forker.as_user import APPEND
from cobaltlike.forker.remote.node import Node, View
from cobaltlike.forker.remote.progress import Position, Progress

#: How much others may have appended between our look at the file's size and our write.
_SEARCHED_BYTES = 16 << 20
#: A write is torn only at a multiple of this.
_SECTOR = 512
_FULL_PIPE_S = 0.2
_NO_READER_S = 30


class Copied(Enum):
    """How far a stream has been copied."""

    ALL = auto()
    SOME = auto()
    STUCK = auto()  # The file takes nothing at present, so the rest stays on the node.


class Output:
    """One stream. Without a `descriptor`, the file is opened when there is something for it."""

    def __init__(
        self,
        name: str,
        path: str | None,
        descriptor: int | None,
        progress: Progress,
        note: Callable[[str, str], None],
    ) -> None:
        self._name = name
        self._path = path or os.devnull
        self._descriptor = descriptor
        self._progress = progress
        self._note = note
        self._unwritten = b""
        self._failing_since: float | None = None

    @property
    def position(self) -> Position:
        return self._progress.state.positions.get(self._name, Position())

    def is_same_file(self, other: "Output") -> bool:
        if self._descriptor is None or other._descriptor is None:
            return self._path == other._path
        return os.path.sameopenfile(self._descriptor, other._descriptor)

    def copy(self, node: Node, view: View) -> Copied:
        """Take one step: append a part of a segment, or go on from one that is complete."""
        at = self.position
        segment = f"{self._name}.{at.segment}"
        missing = view.sizes.get(segment, 0) - at.offset
        if missing > 0 and not self._unwritten:
            self._unwritten = node.read(segment, at.offset, at.unsure or missing)
        if self._unwritten:
            return self._write()
        if missing > 0:
            return Copied.STUCK
        if f"{self._name}.{at.segment + 1}" not in view.sizes:
            return Copied.ALL
        self._record(Position(at.segment + 1))
        return Copied.SOME

    def _write(self) -> Copied:
        try:
            if self._descriptor is None:
                self._descriptor = os.open(self._path, APPEND | os.O_NONBLOCK, 0o666)
            if stat.S_ISREG(os.fstat(self._descriptor).st_mode):
                count = self._append(self._descriptor)
            else:
                count = self._pour(self._descriptor)
        except OSError as error:
            return self._failed(error)
        self._failing_since = None
        if not count:
            return Copied.STUCK
        self._record(Position(self.position.segment, self.position.offset + count))
        self._unwritten = self._unwritten[count:]
        return Copied.SOME

    def _append(self, descriptor: int) -> int:
        at = self.position
        count = at.unsure and found_in(self._path, at.size_before, self._unwritten[: at.unsure])
        if not count:
            size = os.fstat(descriptor).st_size
            self._record(Position(at.segment, at.offset, len(self._unwritten), size))
            try:
                count = os.write(descriptor, self._unwritten)
            except OSError:
                self._record(Position(at.segment, at.offset))
                raise
        os.fdatasync(descriptor)
        return count

    def _pour(self, descriptor: int) -> int:
        """A pipe or a device cannot be read back, so this write is recorded only afterwards."""
        os.set_blocking(descriptor, False)
        if not select.select([], [descriptor], [], _FULL_PIPE_S)[1]:
            return 0
        return os.write(descriptor, self._unwritten)

    def _failed(self, error: OSError) -> Copied:
        self._failing_since = self._failing_since or time.monotonic()
        is_late = time.monotonic() - self._failing_since > _NO_READER_S
        if error.errno == errno.EPIPE or (error.errno == errno.ENXIO and is_late):
            self._note(f"unread {self._name}", f"nothing reads {self._path}; the rest is discarded")
            self._descriptor = os.open(os.devnull, os.O_WRONLY)
            return Copied.SOME
        if error.errno not in (errno.ENXIO, errno.EAGAIN):
            news = f"cannot write {self._path}: {error.strerror}; the output waits on the node"
            self._note(f"stuck {self._name}", news)
        return Copied.STUCK

    def _record(self, position: Position) -> None:
        self._progress.state.positions[self._name] = position
        self._progress.save()


def found_in(path: str, size_before: int, data: bytes) -> int:
    """How much of `data` was appended to a file that had this size. 0 if it cannot be read."""
    try:
        with open(path, "rb") as file:
            file.seek(size_before)
            since = file.read(len(data) + _SEARCHED_BYTES)
    except OSError:
        return 0
    if data in since:
        return len(data)
    if data.startswith(since):
        return len(since)
    # It may have been torn, and others may have appended since.
    count, end = 0, _SECTOR - size_before % _SECTOR
    while end < len(data) and since[count:end] == data[count:end]:
        count, end = end, end + _SECTOR
    return count
