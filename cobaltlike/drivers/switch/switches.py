"""The switches of the settings, each with the ports and the VLAN ids that may be touched."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Struct

from cobaltlike.config.private_networks import NetworkSettings
from cobaltlike.config.reader import Section
from cobaltlike.drivers.registry import make_driver
from cobaltlike.drivers.switch import (
    ISOLATED,
    PortState,
    Rejected,
    SwitchDriver,
    Wanted,
    port_name,
)
from cobaltlike.parsing.hostlists import expand_as_written
from cobaltlike.parsing.text import natural_key

MAX_PORTS = 1024


def _port_names(text: str) -> list[str]:
    if len(text.split()) != 1:  # In a host range, a space parts two names.
        port_name(text)
    return [port_name(name) for name in expand_as_written(text)]


class _SharedSettings(Struct, frozen=True):
    """The keys that a switch has whatever its driver is."""

    ports: tuple[Annotated[list[str], _port_names], ...]
    lldp_name: str | None = None


@dataclass(frozen=True)
class Switch:
    """One switch. Nothing reaches its driver that the settings do not list."""

    driver: SwitchDriver
    ports: frozenset[str]
    vlans: frozenset[int]
    lldp_name: str

    async def read(self) -> Mapping[str, PortState]:
        """The state of each listed port that exists. Raises SwitchError."""
        states = await self.driver.read(sorted(self.ports, key=natural_key))
        return {port: state for port, state in states.items() if port in self.ports}

    async def set(self, wanted: Mapping[str, Wanted]) -> Mapping[str, PortState]:
        """Move these ports, and return their states as they are read back. Raises SwitchError."""
        for port, state in wanted.items():
            if port not in self.ports:
                raise Rejected(f"no longer has port {port} in the settings")
            if state != ISOLATED and state not in self.vlans:
                raise Rejected(f"may not be given VLAN {state}, which has left the settings")
        return await self.driver.set(wanted)


def switches_from(settings: NetworkSettings, reactor: Any) -> dict[str, Switch]:
    switches: dict[str, Switch] = {}
    for name, section in settings.switches.items():
        driver = make_driver("switch", section, reactor, skip=_SharedSettings.__struct_fields__)
        switches[name] = switch_of(name, section, driver, settings.vlans)
    return switches


def switch_of(name: str, section: Section, driver: SwitchDriver, vlans: frozenset[int]) -> Switch:
    others = {"driver", *section.entries()} - set(_SharedSettings.__struct_fields__)
    shared = section.read(_SharedSettings, skip=others)
    ports = frozenset(port for names in shared.ports for port in names)
    if not ports:
        section.at("ports").fail("'ports' must list the ports that jobs' networks may use")
    if len(ports) > MAX_PORTS:
        section.at("ports").fail(f"'ports' lists more than the limit of {MAX_PORTS:,}")
    return Switch(driver, ports, vlans, shared.lldp_name or name)
