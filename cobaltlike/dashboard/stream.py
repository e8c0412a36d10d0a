"""Server-sent events for one page: the whole board, then the rows that change."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from cobaltlike.dashboard.view_model import Board, Place
from cobaltlike.faults import Unavailable
from cobaltlike.timing.waiting import Clock, sleep

BEAT_S = 10
MAX_STALL_S = 120


class Stream:
    """Twisted pauses it while the page is not reading, and it then keeps only the rows' keys."""

    def __init__(self, clock: Clock, board: Board, write: Callable[[bytes], None]) -> None:
        self._clock = clock
        self._board = board
        self._write = write
        self._unsent: set[Place] = set()
        self._paused: float | None = None

    async def run(self, readmit: Callable[[], Awaitable[None]]) -> None:
        """Until it is cancelled, the page has stalled, or `readmit` refuses."""
        self._board.viewers.add(self._changed)
        try:
            self._write(b"event: all\ndata: %b\n\n" % self._board.news())
            while self._paused is None or self._clock.monotonic() < self._paused + MAX_STALL_S:
                await sleep(self._clock, BEAT_S)
                with suppress(Unavailable):  # The page is there to say that a daemon is down.
                    await readmit()
                self._changed(set())
        finally:
            self._board.viewers.discard(self._changed)

    def pauseProducing(self) -> None:
        self._paused = self._paused or self._clock.monotonic()

    def resumeProducing(self) -> None:
        self._paused = None
        if self._unsent:
            self._changed(set())

    def stopProducing(self) -> None:
        self.pauseProducing()

    def _changed(self, places: set[Place]) -> None:
        self._unsent |= places
        if self._paused is None:
            unsent, self._unsent = self._unsent, set()
            self._write(b"data: %b\n\n" % self._board.news(unsent))
