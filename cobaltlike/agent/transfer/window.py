"""The part of an image's file that a node has in memory."""

import hashlib
import threading
from bisect import bisect_right
from collections import deque
from operator import itemgetter

#: The most bytes that are fetched, kept or passed on as one.
PIECE = 128 << 10
#: What the disk's writer is woken for.
BATCH = 8 * PIECE


class Gone(Exception):
    """The bytes that were asked for are no longer in the window."""


class Window:
    """One thread appends to it, the disk's writer takes from it, and followers look into it.

    At most half of `capacity` is ahead of the writer. The rest is kept for followers, but nothing
    ever waits for one.
    """

    def __init__(self, size: int, capacity: int) -> None:
        self.size = size  # Of the whole file.
        self.capacity = capacity
        self.start = 0
        self.taken = 0
        self.end = 0
        self._pieces: deque[tuple[int, bytes]] = deque()
        self._hash = hashlib.sha256()
        lock = threading.Lock()
        self._has_grown = threading.Condition(lock)
        self._has_batch = threading.Condition(lock)
        self._has_room = threading.Condition(lock)

    @property
    def is_complete(self) -> bool:
        return self.end == self.size

    def digest(self) -> str:
        """Of all that has been appended."""
        return self._hash.hexdigest()

    def wait_for_room(self, stopped: threading.Event) -> None:
        with self._has_room:
            self._has_room.wait_for(lambda: not self._is_full or stopped.is_set())

    def append(self, data: bytes) -> None:
        self._hash.update(data)
        with self._has_grown:
            self._pieces.append((self.end, data))
            self.end += len(data)
            while self.end - self.start > self.capacity:
                if self.start + len(self._pieces[0][1]) > self.taken:
                    break
                self.start += len(self._pieces.popleft()[1])
            self._has_grown.notify_all()
            if self.end - self.taken >= BATCH or self._is_full or self.is_complete:
                self._has_batch.notify()

    def read(self, offset: int, most: int, patience_s: float) -> bytes:
        """Nothing if the bytes have not come by then, or by the next `wake`. Raises Gone."""
        with self._has_grown:
            if offset >= self.end:
                self._has_grown.wait(patience_s)
            return self._bytes_at(offset, most)

    def take(self, most: int, patience_s: float) -> bytes:
        """The writer's next bytes, as `read` gives them. It is not woken for less than a batch."""
        with self._has_batch:
            if self.taken == self.end:
                self._has_batch.wait(patience_s)
            data = self._bytes_at(self.taken, most)
            self.taken += len(data)
            self._has_room.notify()
        return data

    def wake(self) -> None:
        with self._has_grown:
            for condition in (self._has_grown, self._has_batch, self._has_room):
                condition.notify_all()

    def clear(self) -> None:
        """For when no other thread uses it."""
        self._pieces.clear()
        self.start = self.end

    @property
    def _is_full(self) -> bool:
        return self.end - self.taken >= self.capacity // 2

    def _bytes_at(self, offset: int, most: int) -> bytes:
        if offset < self.start:
            raise Gone
        if offset >= self.end:
            return b""
        start, data = self._pieces[bisect_right(self._pieces, offset, key=itemgetter(0)) - 1]
        return data[offset - start : offset - start + most]
