"""From a node's `power` attribute to its controllers.

pdu1:3                    outlet 3 of the controller pdu1
pm                        the outlet that has the node's name
pdu1:3+pdu2:3             two outlets, switched together
bmc:10.0.1.7,pdu1:3       the second is used when the first fails
"""

from collections.abc import Mapping
from typing import Any

from cobaltlike.config.reader import Section
from cobaltlike.drivers.power import Firmware, NamesOutlets, PowerDriver, PowerError, SetsBootDevice
from cobaltlike.drivers.power.command_queue import CommandQueue, ConcurrencyLimit
from cobaltlike.drivers.power.controller import Controller
from cobaltlike.drivers.power.failover import Failover
from cobaltlike.drivers.power.network_boot import NetworkBoot
from cobaltlike.drivers.power.pacing import Pacing
from cobaltlike.drivers.power.route import Outlet, Route
from cobaltlike.drivers.registry import make_driver
from cobaltlike.faults import UnknownController
from cobaltlike.model.health import power_failures
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.timing.waiting import Clock

_PACING_KEYS = {name.removesuffix("_s") for name in Pacing.__struct_fields__}
_FIRMWARES: dict[str, Firmware] = {"bios": "bios", "uefi": "uefi"}


class PowerManager:
    """Switches nodes and reads their power, through the controllers that their wiring names."""

    def __init__(self, drivers: Mapping[str, tuple[PowerDriver, Pacing]], clock: Clock) -> None:
        self._drivers = drivers
        self._clock = clock
        self._since = clock.monotonic()
        self._limits = {
            name: ConcurrencyLimit(pacing.parallel, clock) for name, (_, pacing) in drivers.items()
        }
        self._network_boots = {
            name: NetworkBoot(name, driver, pacing, clock)
            for name, (driver, pacing) in drivers.items()
            if isinstance(driver, SetsBootDevice) and driver.network_boot
        }
        self._controllers: dict[tuple[str, str], Controller] = {}
        self._failovers: dict[tuple[tuple[Outlet, ...], ...], Failover] = {}
        power_failures.update(dict.fromkeys(drivers, 0))  # So that the first one shows as a rise.

    @classmethod
    def from_settings(cls, sections: Mapping[str, Section], reactor: Any) -> "PowerManager":
        return cls({name: _set_up(section, reactor) for name, section in sections.items()}, reactor)

    def routes(self, node: Node) -> list[list[Outlet]]:
        """The ways to switch a node, in the order to try them. Raises ValueError."""
        wiring = str(node.attributes.get("power", ""))
        if "@" in wiring:  # Checked first, as other complaints quote the text.
            raise ValueError("'power' takes no login; give it in the controller's settings")
        return [self._route(route, node.name) for route in filter(None, wiring.split(","))]

    def controller_of(self, node: Node) -> str:
        """The name of the controller that is tried first, or nothing if the wiring is wrong."""
        try:
            return self.routes(node)[0][0].controller
        except (ValueError, IndexError):
            return ""

    async def set(self, node: Node, on: bool) -> None:
        """Return once the node is seen on or off. Raises PowerError.

        Before a power-on, a controller that can do so sets the node to boot from the network.
        """
        firmware = _FIRMWARES.get(str(node.attributes.get("firmware")).lower())
        await self._failover(node).set(on, firmware)

    async def read(self, node: Node) -> bool | None:
        """Whether the node is on; None while that is unknown. Raises PowerError."""
        return await self._failover(node).read()

    async def drain(self, node: Node) -> None:
        """Wait until a node that was just switched off has really run down."""
        await self._failover(node).drain()

    def _route(self, text: str, node: str) -> list[Outlet]:
        outlets = [self._outlet(part.strip(), node) for part in text.split("+")]
        if len({self._drivers[outlet.controller][1].needs_mains for outlet in outlets}) > 1:
            raise ValueError(f"{quoted(text)} joins a BMC and an outlet with '+'; use a comma")
        return outlets

    def _outlet(self, text: str, node: str) -> Outlet:
        name, _, outlet = text.partition(":")
        if name not in self._drivers:
            hint = suggestion(name, self._drivers)
            raise UnknownController(f"the settings have no power controller {quoted(name)}{hint}")
        driver = self._drivers[name][0]
        if not outlet:
            outlet = driver.outlet_of(node) if isinstance(driver, NamesOutlets) else node
        return Outlet(name, driver.outlet(outlet))

    def _failover(self, node: Node) -> Failover:
        try:
            wiring = tuple(map(tuple, self.routes(node)))
        except ValueError as error:
            raise PowerError(str(error)) from None
        if not wiring:
            raise PowerError("it has no 'power' attribute")
        if wiring not in self._failovers:
            routes = [
                Route({outlet: self._controller(outlet) for outlet in outlets})
                for outlets in wiring
            ]
            self._failovers[wiring] = Failover(routes, self._clock)
        return self._failovers[wiring]

    def _controller(self, outlet: Outlet) -> Controller:
        driver, pacing = self._drivers[outlet.controller]
        device = outlet.controller, outlet.outlet if driver.device_per_outlet else ""
        if device not in self._controllers:
            limit = self._limits[outlet.controller]
            network_boot = self._network_boots.get(outlet.controller)
            queue = CommandQueue(driver, pacing, limit, self._clock, network_boot)
            self._controllers[device] = Controller(queue, pacing, self._clock, self._since)
        return self._controllers[device]


def _set_up(section: Section, reactor: Any) -> tuple[PowerDriver, Pacing]:
    driver = make_driver("power", section, reactor, skip=_PACING_KEYS)
    others = {"driver", *section.entries()} - _PACING_KEYS
    return driver, section.read(getattr(driver, "Pacing", Pacing), skip=others)
