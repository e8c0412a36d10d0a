"""BMCs, over Redfish. An outlet is ADDRESS, or ADDRESS/ID where a BMC has several systems."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import Struct, field

from cobaltlike.config.secrets import Secret
from cobaltlike.config.values import Port
from cobaltlike.drivers.power import Firmware, Pause, PowerError
from cobaltlike.drivers.power.bmc import Address, Template, address_of
from cobaltlike.drivers.power.pacing import BmcPacing
from cobaltlike.drivers.power.redfish_boot import BootOverride
from cobaltlike.drivers.power.redfish_http import PORTS, Link, NotFound, RedfishService
from cobaltlike.drivers.power.tls import Trust, read_authorities
from cobaltlike.parsing.text import quoted

_Aspect = TypeVar("_Aspect")

_STATES = {"On": True, "Off": False}
_RESET_TYPES = {True: ("On", "ForceOn"), False: ("ForceOff",)}


class _Root(Struct, rename="pascal"):
    systems: Link


class _Collection(Struct, rename="pascal"):
    members: list[Link]


class _Reset(Struct):
    target: str
    allowed: list[str] | None = field(name="ResetType@Redfish.AllowableValues", default=None)


class _Actions(Struct):
    reset: _Reset = field(name="#ComputerSystem.Reset")


class _Abilities(Struct, rename="pascal"):
    actions: _Actions


class _Status(Struct, rename="pascal"):
    power_state: str | None


class _System(NamedTuple):
    service: RedfishService
    path: str


class Redfish:
    """The power driver for BMCs that speak Redfish."""

    batch_size = 1
    device_per_outlet = True
    Pacing = BmcPacing

    class Settings(Struct, frozen=True):
        user: str
        password_file: Secret
        address: Template | None = None
        scheme: Literal["https", "http"] = "https"
        port: Port | None = None
        ca_file: Path | None = None
        verify_tls: bool = True
        network_boot: bool = True

        def __post_init__(self) -> None:
            if self.ca_file and not (self.verify_tls and self.scheme == "https"):
                raise ValueError("'ca_file' has no use with 'verify_tls: false' or 'scheme: http'")
            if self.ca_file:
                read_authorities(self.ca_file)

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self.network_boot = settings.network_boot
        self._settings = settings
        self._reactor = reactor
        self._port = settings.port or PORTS[settings.scheme]
        self._trust = Trust(settings.verify_tls, settings.ca_file)
        self._systems: dict[str, _System] = {}

    def outlet(self, text: str) -> str:
        address, slash, system = text.partition("/")
        if slash and not re.fullmatch(r"[A-Za-z0-9._:-]+", system):
            raise ValueError(f"{quoted(text)} is not ADDRESS or ADDRESS/ID, such as n7-bmc/Node2")
        return Address.parse(address, self._port).spelled(self._port) + slash + system

    def outlet_of(self, node: str) -> str:
        return address_of(node, self._settings.address)

    async def switch(self, outlets: Sequence[str], on: bool) -> None:
        for outlet in outlets:
            # Asked each time, since some BMCs list only what the present state allows.
            reset = (await self._describe(outlet, _Abilities)).actions.reset
            kinds = _RESET_TYPES[on]
            kind = next((kind for kind in kinds if kind in (reset.allowed or ())), kinds[0])
            await self._systems[outlet].service.post(reset.target, {"ResetType": kind})

    async def read(self, outlets: Sequence[str]) -> Mapping[str, bool | None]:
        return {
            outlet: _STATES.get((await self._describe(outlet, _Status)).power_state or "")
            for outlet in outlets
        }

    async def set_network_boot(self, outlet: str, firmware: Firmware | None, pause: Pause) -> None:
        service, path = await self._system(outlet)
        await BootOverride(service, path, pause).set_network(firmware)

    async def _system(self, outlet: str) -> _System:
        if outlet not in self._systems:
            self._systems[outlet] = await self._discover(outlet)
        return self._systems[outlet]

    async def _describe(self, outlet: str, aspect: type[_Aspect]) -> _Aspect:
        service, path = await self._system(outlet)
        try:
            return await service.get(path, aspect)
        except NotFound:
            del self._systems[outlet]  # A new board or firmware has other paths.
            raise

    async def _discover(self, outlet: str) -> _System:
        address, _, wanted = outlet.partition("/")
        settings = self._settings
        service = RedfishService(
            Address.parse(address, self._port),
            self._trust if settings.scheme == "https" else None,
            settings.user,
            settings.password_file,
            self._reactor,
        )
        root = await service.get("/redfish/v1/", _Root)
        members = (await service.get(root.systems.path, _Collection)).members
        chosen = [member for member in members if wanted in ("", member.id)]
        if len(chosen) != 1:
            ids = service.shown(", ".join(member.id for member in members)) or "none"
            raise PowerError(f"does not name one system; add /ID to the address (it has: {ids})")
        return _System(service, chosen[0].path)
