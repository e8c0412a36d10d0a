"""From a node's attributes to its console.

console=ts1:7003      port 7003 of the server ts1
console=conserver     the console that has the node's name
console=none          it has none
power=bmc:10.0.1.7    with no `console`, that BMC, if `from_power` names bmc
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from cobaltlike.config.reader import Section, SettingsError
from cobaltlike.config.settings import Settings
from cobaltlike.drivers.console import ConsoleDriver
from cobaltlike.drivers.console.ipmi import SerialOverLan
from cobaltlike.drivers.registry import make_driver
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.text import quoted, suggestion

_NONE = "none"


class Target(NamedTuple):
    """One console of one server, as in ts1:7003."""

    server: str
    address: str


class Wiring:
    """The servers of the settings, and which console of theirs each node has."""

    def __init__(
        self,
        drivers: Mapping[str, ConsoleDriver],
        from_power: tuple[str, ...] = (),
        default: str | None = None,
    ) -> None:
        self.drivers = drivers
        self._from_power = from_power
        self._default = default

    @classmethod
    def from_settings(cls, settings: Settings, reactor: Any) -> "Wiring":
        own, power = settings.console, settings.system.power
        drivers = {name: make_driver("console", one, reactor) for name, one in own.servers.items()}
        for name in own.from_power:
            if name not in power:
                problem = f"there is no power controller {quoted(name)}{suggestion(name, power)}"
                raise SettingsError(f"console.from_power: {problem}")
            if name in own.servers:
                own.servers[name].fail("console.from_power has this name too")
            drivers[name] = _serial_over_lan(power[name], reactor)
        if own.default is not None and own.default not in drivers:
            problem = f"there is no server {quoted(own.default)}{suggestion(own.default, drivers)}"
            raise SettingsError(f"console.default: {problem}")
        return cls(drivers, own.from_power, own.default)

    def target(self, node: Node) -> Target | None:
        """None if it has no console. Raises ValueError."""
        text = str(node.attributes.get("console") or self._bmc(node) or self._default or _NONE)
        if text == _NONE:
            return None
        if "@" in text:  # Checked first, as other complaints quote the text.
            raise ValueError("'console' takes no login; give it in the server's settings")
        server, _, given = text.partition(":")
        if server not in self.drivers:
            hint = suggestion(server, self.drivers)
            raise ValueError(f"the settings have no console server {quoted(server)}{hint}")
        return Target(server, self.drivers[server].target(node.name, given))

    def _bmc(self, node: Node) -> str | None:
        outlets = map(str.strip, re.split("[,+]", str(node.attributes.get("power", ""))))
        return next((one for one in outlets if one.partition(":")[0] in self._from_power), None)


def _serial_over_lan(section: Section, reactor: Any) -> SerialOverLan:
    entries = section.entries()
    if "driver" not in entries or entries["driver"].read(str) != "ipmi":
        section.fail("console.from_power names this, but its driver is not ipmi")
    ours = {
        field.name.removesuffix("_s") for field in msgspec.structs.fields(SerialOverLan.Settings)
    }
    return SerialOverLan(section.read(SerialOverLan.Settings, entries.keys() - ours), reactor)
