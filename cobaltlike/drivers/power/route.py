"""One way to switch a node: an outlet, or several that power it in parallel."""

from collections.abc import Mapping
from typing import NamedTuple

from cobaltlike.drivers.power import Firmware, PowerError
from cobaltlike.drivers.power.controller import Controller
from cobaltlike.model.health import power_failures
from cobaltlike.timing.waiting import together


class Outlet(NamedTuple):
    """One outlet of one power controller, as in pdu1:3."""

    controller: str
    outlet: str

    def __str__(self) -> str:
        return f"{self.controller}:{self.outlet}"


class Route:
    """One way to switch a node: the outlets that are switched together."""

    def __init__(self, controllers: Mapping[Outlet, Controller]) -> None:
        self._controllers = controllers
        pacings = [controller.pacing for controller in controllers.values()]
        self.name = "+".join(map(str, controllers))
        self.is_bmc = any(pacing.needs_mains for pacing in pacings)
        self.off_time_s = max(pacing.off_time_s for pacing in pacings)
        self.wake_timeout_s = max(pacing.wake_timeout_s for pacing in pacings)
        self.poll_interval_s = max(pacing.poll_interval_s for pacing in pacings)

    async def set(self, on: bool, firmware: Firmware | None = None) -> None:
        """Return once every outlet is seen in this state. Raises PowerError."""
        await together(self._set(outlet, on, firmware) for outlet in self._controllers)

    async def read(self) -> bool | None:
        """Whether any outlet is on; None while that is unknown. Raises PowerError."""
        states = await together(self._read(outlet) for outlet in self._controllers)
        if True in states:
            return True
        for state in states:
            if isinstance(state, PowerError):
                raise state
        return None if None in states else False

    async def _set(self, outlet: Outlet, on: bool, firmware: Firmware | None) -> None:
        try:
            await self._controllers[outlet].set(outlet.outlet, on, firmware)
        except PowerError as error:
            power_failures[outlet.controller] += 1
            raise PowerError(f"{outlet} {error}") from None

    async def _read(self, outlet: Outlet) -> bool | PowerError | None:
        try:
            return await self._controllers[outlet].read(outlet.outlet)
        except PowerError as error:
            power_failures[outlet.controller] += 1
            return PowerError(f"{outlet} {error}")
