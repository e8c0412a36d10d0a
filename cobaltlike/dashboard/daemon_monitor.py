"""Follows each daemon, and knows whether our copy of its state is current."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from cobaltlike.component.private_images import PrivateImages
from cobaltlike.component.rpc.client import TIMEOUT_S, Peer
from cobaltlike.component.store.mirror import Mirror
from cobaltlike.dashboard.view_model import ViewModel
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.health import HEALTH_TIMEOUT_S, Health
from cobaltlike.timing.waiting import Clock, sleep

HEALTH_PERIOD_S = 5

_SHARING_PERIOD_S = 5


class ForkerMonitor:
    """Polls whether the forker answers. It has no change feed to follow."""

    def __init__(
        self, clock: Clock, answers: Callable[[], Awaitable[bool]], view_model: ViewModel
    ) -> None:
        self.is_live = False
        self._clock = clock
        self._answers = answers
        self._view_model = view_model

    async def poll_health(self) -> None:
        lost = None
        while True:
            self.is_live = await self._answers()
            lost = None if self.is_live else lost or self._clock.seconds()
            row = {"name": "forker", "live": self.is_live, "lost": lost, "troubles": []}
            self._view_model.put("daemons", "forker", row)
            await sleep(self._clock, HEALTH_PERIOD_S if self.is_live else 1)


class DaemonMonitor:
    """Calls one daemon, mirrors its change feed and polls its health.

    A daemon that dies breaks the feed at once. One that hangs fails the next health poll.
    All pages share what it gets, so replies name only the images that everybody may know.
    """

    def __init__(
        self, name: str, clock: Clock, peer: Peer, view_model: ViewModel, system: Peer | None = None
    ) -> None:
        self.name = name
        self.health: Health | None = None
        self.mirror = Mirror(clock, self, self._synced)
        self.on_sync: list[Callable[[], None]] = []
        self._clock = clock
        self._peer = peer
        self._private_images = PrivateImages(clock, system or peer)
        self._view_model = view_model
        self._lost: float | None = None
        self._power_failures: dict[str, int] | None = None
        self._power_failed: dict[str, float] = {}
        self._publish()

    @property
    def is_live(self) -> bool:
        return self._lost is None and self.mirror.synced

    async def call(self, method: str, *arguments: Any, timeout_s: float = TIMEOUT_S) -> Any:
        try:
            result = await self._peer.call(method, *arguments, timeout_s=timeout_s)
        except Unavailable:
            # The other methods also fail when a daemon misses one of its own peers.
            if method in ("get_changes", "get_health"):
                self.health = None
                self._lost = self._lost or self._clock.seconds()
                self._publish()
            raise
        if self._lost:
            self._lost = None
            self._publish()
        return await self._private_images.shown_to(None, result)

    async def poll_health(self) -> None:
        while True:
            with suppress(Fault):
                reply = await self.call("get_health", timeout_s=HEALTH_TIMEOUT_S)
                self.health = msgspec.convert(reply, Health)
                self._note_power(self.health.power_failures)
                self._publish()
            await sleep(self._clock, HEALTH_PERIOD_S)

    async def follow_sharing(self) -> None:
        """Fetch everything anew when an image in it has become public, or private."""
        images = self._private_images
        revision = images.revision
        while True:
            await sleep(self._clock, _SHARING_PERIOD_S)
            await images.ask_again(None)
            if revision != images.revision:
                revision = images.revision
                with suppress(Fault):  # The mirror then starts over by itself.
                    await self.mirror.start_over()

    def _note_power(self, counts: dict[str, int]) -> None:
        """Record when a failure count rose. The first counts that we see may be months old."""
        before = counts if self._power_failures is None else self._power_failures
        risen = (name for name, count in counts.items() if count > before.get(name, 0))
        self._power_failed |= dict.fromkeys(risen, self._clock.seconds())
        self._power_failures = counts

    def _synced(self) -> None:
        self._publish()
        for listener in self.on_sync:
            listener()

    def _publish(self) -> None:
        row = {
            "name": self.name,
            "live": self.is_live,
            "lost": self._lost,
            "troubles": self.health.troubles() if self.health else [],
            "power_failed": self._power_failed,
        }
        self._view_model.put("daemons", self.name, row)
