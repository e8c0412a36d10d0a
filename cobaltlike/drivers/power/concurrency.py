"""The bound on commands that are under way at once."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from twisted.internet.defer import DeferredSemaphore

from cobaltlike.timing.waiting import Clock, sleep

T = TypeVar("T")


class ConcurrencyLimit:
    """Devices that were silent last time wait apart, so that a dark rack crowds nobody out."""

    def __init__(self, width: int, clock: Clock) -> None:
        self._lanes = {silent: DeferredSemaphore(width) for silent in (False, True)}
        self._clock = clock

    async def run(self, command: Callable[[], Awaitable[T]], silent: bool) -> T:
        lane = self._lanes[silent]
        queued = not lane.tokens
        async with lane:
            if queued:
                # Or a long line of commands that fail at once would overflow the stack.
                await sleep(self._clock, 0)
            return await command()
