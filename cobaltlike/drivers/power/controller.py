"""One device's outlets: each command is read back, and repeated if it had no effect."""

from contextlib import suppress
from typing import NamedTuple

from twisted.internet.defer import CancelledError

from cobaltlike.drivers.power import Busy, Firmware, PowerError, Unreachable
from cobaltlike.drivers.power.command_queue import CommandQueue
from cobaltlike.drivers.power.network_boot import BootRequest
from cobaltlike.drivers.power.pacing import Pacing
from cobaltlike.parsing.durations import as_words
from cobaltlike.timing.waiting import Clock, sleep


class _Pending(NamedTuple):
    """A command that the device may yet carry out."""

    on: bool
    until: float


class Controller:
    """Switches one device's outlets, reads each back, and repeats a command that had no effect."""

    def __init__(self, queue: CommandQueue, pacing: Pacing, clock: Clock, since: float) -> None:
        """`since` is when the daemon started: what was sent before then is not known."""
        self.pacing = pacing
        self._queue = queue
        self._clock = clock
        self._settled_at = since + pacing.settle_time_s
        self._pending: dict[str, _Pending | None] = {}

    async def read(self, outlet: str) -> bool | None:
        return await self._queue.read(outlet)

    async def set(self, outlet: str, on: bool, firmware: Firmware | None) -> None:
        """Return once the outlet is seen in this state. Raises PowerError."""
        for attempts_left in reversed(range(self.pacing.attempts)):
            try:
                await self._outwait_opposite(outlet, on)
                await self._send(outlet, on, firmware)
                await self._confirm(outlet, on)
                return
            except PowerError:
                if not attempts_left:
                    raise
            await sleep(self._clock, self.pacing.poll_interval_s)

    async def _outwait_opposite(self, outlet: str, on: bool) -> None:
        """A BMC that is about to switch on reads as off, and drops a command to switch off."""
        pending = self._pending.get(outlet, _Pending(not on, self._settled_at))
        if self.pacing.settle_time_s and pending and pending.on is not on:
            while self._clock.monotonic() < pending.until:
                with suppress(Busy):
                    if await self.read(outlet) is pending.on:
                        return
                await sleep(self._clock, self.pacing.poll_interval_s)

    async def _send(self, outlet: str, on: bool, firmware: Firmware | None) -> None:
        """Repeat the command for as long as the device is busy, up to `confirm_timeout`."""
        patience_s = self.pacing.confirm_timeout_s
        deadline = self._clock.monotonic() + patience_s
        while self._clock.monotonic() < deadline:
            with suppress(Busy):
                return await self._send_once(outlet, on, BootRequest(firmware, may_wait=True))
            await sleep(self._clock, self.pacing.poll_interval_s)
        try:
            await self._send_once(outlet, on, BootRequest(firmware, may_wait=False))
        except Busy as error:
            raise PowerError(f"was tried for {as_words(patience_s)}, and {error}") from None

    async def _send_once(self, outlet: str, on: bool, boot: BootRequest) -> None:
        try:
            await self._queue.switch(outlet, on, boot)
        except (Unreachable, CancelledError):
            self._expect(outlet, on)  # The command may have arrived all the same.
            raise
        except PowerError:
            # Many BMCs refuse to enter the state that they are in.
            if not await self._is_already(outlet, on):
                raise
        else:
            self._expect(outlet, on)

    def _expect(self, outlet: str, on: bool) -> None:
        self._pending[outlet] = _Pending(
            on, self._clock.monotonic() + self.pacing.confirm_timeout_s
        )

    async def _is_already(self, outlet: str, on: bool) -> bool:
        try:
            return self._queue.device_per_outlet and await self.read(outlet) is on
        except PowerError:
            return False

    async def _confirm(self, outlet: str, on: bool) -> None:
        patience_s = self.pacing.confirm_timeout_s
        deadline = self._clock.monotonic() + patience_s
        while True:
            try:
                if await self.read(outlet) is on:
                    self._pending[outlet] = None
                    return
                problem = f"was not {'on' if on else 'off'} {as_words(patience_s)} later"
            except (Busy, Unreachable) as error:  # A BMC may fall silent while its node starts.
                problem = f"then {error}"
            if self._clock.monotonic() >= deadline:
                raise PowerError(f"took the command, but {problem}")
            await sleep(self._clock, self.pacing.poll_interval_s)
