"""A copy of a peer's tables, kept from its change feed."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from twisted.internet.defer import CancelledError

from cobaltlike.component.log import log, log_bug
from cobaltlike.component.rpc.client import TIMEOUT_S, Peer
from cobaltlike.component.store.feed import Page
from cobaltlike.faults import Fault
from cobaltlike.timing.backoff import Backoff
from cobaltlike.timing.waiting import Clock, sleep

R = TypeVar("R")
Watcher = Callable[[Any, Any, Any], None]

#: For the system daemon's feed. A node stands idle between two jobs while a mirror pauses.
QUICK_PACE_S = 0.02

_POLL_S = 30
_PACE_S = 0.05  # A change that comes alone is heard at once, and a stream of them in batches.


class Mirror:
    """A copy in memory of another daemon's tables.

    `synced` says that the copies were whole at the peer's last answer, and it still answers.
    """

    def __init__(
        self, clock: Clock, peer: Peer, on_sync: Callable[[], None], pace_s: float = _PACE_S
    ) -> None:
        self.synced = False
        self._clock = clock
        self._peer = peer
        self._on_sync = on_sync
        self._pace_s = pace_s
        self._cursor: str | None = None
        self._copies: dict[str, tuple[dict[Any, Any], type, Watcher]] = {}

    def table(self, name: str, kind: type[R], watcher: Watcher) -> dict[Any, R]:
        """A dict that follows the peer's table. Each change calls `watcher(key, old, new)`."""
        self._copies[name] = {}, kind, watcher
        return self._copies[name][0]

    async def follow(self) -> None:
        """Keep the copies current, for ever."""
        backoff = Backoff(first_s=0.02, longest_s=0.5)
        while True:
            try:
                began = self._clock.monotonic()
                await self._pull(_POLL_S if self.synced else 0)
                took_s = self._clock.monotonic() - began
                if self.synced and 0 < took_s < self._pace_s:
                    await sleep(self._clock, self._pace_s - took_s)
                backoff.reset()
                continue
            except CancelledError:
                raise
            except Fault as fault:
                if not backoff.is_failing:
                    log.info("{fault}; waiting for it", fault=fault)
            except Exception:
                log_bug("following a change feed")
            self.synced = False
            await sleep(self._clock, backoff.failed())

    async def catch_up(self) -> None:
        """Return when the copies hold all that the peer had done before this call."""
        while not (await self._pull(0) and self.synced):
            pass

    async def start_over(self) -> None:
        """Fetch all records again."""
        self._cursor = None
        await self.catch_up()

    async def _pull(self, wait_s: float) -> bool:
        cursor = self._cursor
        reply = await self._peer.call("get_changes", cursor, wait_s, timeout_s=wait_s + TIMEOUT_S)
        if cursor != self._cursor:
            return False  # Another pull got there first.
        page = msgspec.convert(reply, Page)
        was_synced = self.synced and not page.reset
        self.synced = False
        self._apply(page)
        self._cursor = page.cursor
        self.synced = not page.more
        if self.synced and not was_synced:
            self._on_sync()
        return True

    def _apply(self, page: Page) -> None:
        stale = self._copies.items() if page.reset else ()
        gone = [(name, key, None) for name, (copy, _, _) in stale for key in copy]
        for name, key, record in gone + page.changes:
            if name not in self._copies:
                continue
            copy, kind, watcher = self._copies[name]
            old = copy.get(key)
            if record is None:
                copy.pop(key, None)
            else:
                copy[key] = msgspec.convert(record, kind)
            watcher(key, old, copy.get(key))
