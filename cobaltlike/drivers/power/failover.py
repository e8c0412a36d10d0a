"""One node's routes, tried in turn.

A BMC and the outlet that powers it are switches in series. Either can switch the node off, but it
takes both to switch it on, and the BMC has no power while the outlet is off.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from twisted.internet.defer import DeferredLock
from twisted.logger import Logger

from cobaltlike.drivers.power import Firmware, PowerError
from cobaltlike.drivers.power.route import Route
from cobaltlike.timing.waiting import Clock, sleep

_log = Logger()


class Failover:
    """Switches one node by the first of its routes that works."""

    def __init__(self, routes: Sequence[Route], clock: Clock) -> None:
        self._routes = routes
        self._bmcs = [route for route in routes if route.is_bmc]
        self._clock = clock
        self._lock = DeferredLock()
        self._off_by: Route | None = None  # Until the node is next switched.

    async def set(self, on: bool, firmware: Firmware | None) -> None:
        async with self._lock:
            routes = self._in_order()
            was_off = self._off_by is not None
            self._off_by = None
            switch_on = partial(self._switch_on, was_off, firmware)
            await _first(routes, switch_on if on else self._switch_off)

    async def read(self) -> bool | None:
        problems = []
        for route in self._in_order():
            try:
                state = await route.read()
            except PowerError as error:
                problems.append(str(error))
                continue
            if state is False or not self._powers_a_bmc(route):
                return state
        if len(problems) < len(self._routes):
            return None  # The outlet is on, but only the BMC knows whether the node is.
        raise PowerError("; then ".join(problems))

    async def drain(self) -> None:
        await sleep(self._clock, self._in_order()[0].off_time_s)

    def _in_order(self) -> list[Route]:
        """The route that switched the node off comes first, since the rest may have no power."""
        return sorted(self._routes, key=lambda route: route is not self._off_by)

    def _powers_a_bmc(self, route: Route) -> bool:
        return bool(self._bmcs) and not route.is_bmc

    async def _switch_off(self, route: Route) -> None:
        await route.set(on=False)
        self._off_by = route

    async def _switch_on(self, was_off: bool, firmware: Firmware | None, route: Route) -> None:
        if not self._powers_a_bmc(route):
            await route.set(on=True, firmware=firmware)
            return
        if await route.read() is not False:
            await self._restart_bmc(route, was_off)
        await route.set(on=True, firmware=firmware)
        # A node whose BMC stays silent may still start by itself, as one without a BMC does.
        if awake := await self._awake_bmcs():
            await _first(awake, lambda bmc: bmc.set(on=True, firmware=firmware))
        else:
            _log.warn("{bmc} is silent, though {on} is on", bmc=self._bmcs[0].name, on=route.name)

    async def _restart_bmc(self, mains: Route, was_off: bool) -> None:
        if not was_off:
            raise PowerError(
                f"{mains.name} is on, and was not cut to restart the BMC because the node may be"
                " running; cycle the node"
            )
        await mains.set(on=False)
        await sleep(self._clock, mains.off_time_s)

    async def _awake_bmcs(self) -> list[Route]:
        """The routes through the BMC, once one of them answers; empty if time runs out."""
        deadline = self._clock.monotonic() + max(bmc.wake_timeout_s for bmc in self._bmcs)
        while True:
            for position, bmc in enumerate(self._bmcs):
                with suppress(PowerError):
                    await bmc.read()
                    return self._bmcs[position:]
            if self._clock.monotonic() >= deadline:
                return []
            await sleep(self._clock, self._bmcs[0].poll_interval_s)


async def _first(routes: Sequence[Route], switch: Callable[[Route], Awaitable[None]]) -> None:
    """Stop at the first route that works. If none does, say how each failed."""
    problems: list[str] = []
    for route in routes:
        if problems:
            _log.warn("{problem}; trying {route}", problem=problems[-1], route=route.name)
        try:
            return await switch(route)
        except PowerError as error:
            problems.append(str(error))
    raise PowerError("; then ".join(problems))
