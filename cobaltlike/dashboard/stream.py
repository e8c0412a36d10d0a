"""Server-sent events for one page: all rows at first, then the rows that change."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from cobaltlike.dashboard.view_model import RowKey, ViewModel
from cobaltlike.faults import Unavailable
from cobaltlike.timing.waiting import Clock, sleep

HEARTBEAT_S = 5
MAX_STALL_S = 120


class EventStream:
    """Sends the view model's changes to one page.

    Twisted pauses it while the page is not reading. It then remembers only which rows changed.
    """

    def __init__(self, clock: Clock, view_model: ViewModel, write: Callable[[bytes], None]) -> None:
        self._clock = clock
        self._view_model = view_model
        self._write = write
        self._unsent: set[RowKey] = set()
        self._paused: float | None = None

    async def run(self, reauthenticate: Callable[[], Awaitable[None]]) -> None:
        """Until it is cancelled, the page has stalled, or `reauthenticate` refuses."""
        self._view_model.subscribers.add(self._changed)
        try:
            self._write(b"event: all\ndata: %b\n\n" % self._view_model.as_json())
            while self._paused is None or self._clock.monotonic() < self._paused + MAX_STALL_S:
                await sleep(self._clock, HEARTBEAT_S)
                with suppress(Unavailable):  # The page is there to say that a daemon is down.
                    await reauthenticate()
                self._changed(set())
        finally:
            self._view_model.subscribers.discard(self._changed)

    def pauseProducing(self) -> None:
        self._paused = self._paused or self._clock.monotonic()

    def resumeProducing(self) -> None:
        self._paused = None
        if self._unsent:
            self._changed(set())

    def stopProducing(self) -> None:
        self.pauseProducing()

    def _changed(self, row_keys: set[RowKey]) -> None:
        self._unsent |= row_keys
        if self._paused is None:
            unsent = self._unsent
            self._unsent = set()
            self._write(b"data: %b\n\n" % self._view_model.as_json(unsent))
