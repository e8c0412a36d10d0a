"""BMCs, over Redfish. An outlet is ADDRESS, or ADDRESS/ID where a BMC has several systems."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import Struct, field
from twisted.internet.defer import Deferred

from cobaltlike.config.secrets import Secret
from cobaltlike.config.values import Port
from cobaltlike.drivers.power import Firmware, Pause, PowerError
from cobaltlike.drivers.power.bmc import Address, Template, address_of
from cobaltlike.drivers.power.pacing import BmcPacing
from cobaltlike.drivers.power.redfish_boot import BootOverride
from cobaltlike.drivers.power.redfish_http import PORTS, RedfishHttp
from cobaltlike.drivers.power.redfish_login import ROOT, Auth, Login
from cobaltlike.drivers.power.redfish_service import Link, NotFound, RedfishService
from cobaltlike.drivers.power.tls import Trust, read_authorities
from cobaltlike.parsing.text import quoted

_Aspect = TypeVar("_Aspect")

_MOST_PAGES = 100
_STATES = {"On": True, "Off": False}
_RESET_TYPES = {True: ("On", "ForceOn"), False: ("ForceOff",)}


class _Root(Struct, rename="pascal"):
    systems: Link


class _Collection(Struct, rename="pascal"):
    members: list[Link]
    next_page: str | None = field(name="Members@odata.nextLink", default=None)


class _Reset(Struct):
    target: str
    allowed: list[str] | None = field(name="ResetType@Redfish.AllowableValues", default=None)


class _Actions(Struct):
    reset: _Reset = field(name="#ComputerSystem.Reset")


class _Abilities(Struct, rename="pascal"):
    actions: _Actions


class _Status(Struct, rename="pascal"):
    power_state: str | None = None  # OpenBMC leaves it out while one of its services is down.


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
        old_tls: bool = False
        auth: Auth = "auto"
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
        self._trust = Trust(settings.verify_tls, settings.ca_file, settings.old_tls)
        self._services: dict[str, RedfishService] = {}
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

    def _service(self, outlet: str) -> RedfishService:
        """It outlives a failed discovery, since it may hold a session."""
        if outlet not in self._services:
            settings, reactor = self._settings, self._reactor
            address = Address.parse(outlet.partition("/")[0], self._port)
            trust = self._trust if settings.scheme == "https" else None
            http = RedfishHttp(address, trust, reactor)
            login = Login(http, settings.user, settings.password_file, settings.auth, reactor)
            for event in ("shutdown", "reload"):
                reactor.addSystemEventTrigger(
                    "before", event, lambda: Deferred.fromCoroutine(login.close())
                )
            self._services[outlet] = RedfishService(login)
        return self._services[outlet]

    async def _discover(self, outlet: str) -> _System:
        wanted = outlet.partition("/")[2]
        service = self._service(outlet)
        members = await _members(service, (await service.get(ROOT, _Root)).systems.path)
        chosen = [member for member in members if wanted in ("", member.id)]
        if len(chosen) != 1:
            ids = service.shown(", ".join(member.id for member in members)) or "none"
            raise PowerError(f"does not name one system; add /ID to the address (it has: {ids})")
        return _System(service, chosen[0].path)


async def _members(service: RedfishService, path: str) -> list[Link]:
    members = []
    for _ in range(_MOST_PAGES):
        page = await service.get(path, _Collection)
        members += page.members
        if not page.next_page:
            return members
        path = page.next_page
    raise PowerError(f"lists its systems on more than the limit of {_MOST_PAGES} pages")
