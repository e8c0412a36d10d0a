"""BMCs, over IPMI, through ipmitool."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from cobaltlike.config.secrets import Secret
from cobaltlike.config.values import Period, Port
from cobaltlike.drivers.power import Firmware, Pause, PowerError, Unreachable
from cobaltlike.drivers.power.bmc import Address, Template, address_of
from cobaltlike.drivers.power.ipmi_boot import set_boot_flags
from cobaltlike.drivers.power.pacing import BmcPacing
from cobaltlike.drivers.power.programs import call, complaint

_PASSWORD_BYTES = {"lanplus": 20, "lan": 16}
_SENDINGS = 2
# How ipmitool reports a completion code, as opposed to silence.
_REFUSAL = re.compile(
    r"(Set Chassis Power Control to .* failed|Get Chassis Power Status failed): "
    r"|Unable to send RAW command .* rsp=0x"
)


class Ipmi:
    """The power driver for BMCs that speak IPMI."""

    batch_size = 1
    device_per_outlet = True
    Pacing = BmcPacing

    class Settings(Struct, frozen=True):
        user: str
        password_file: Secret
        address: Template | None = None
        port: Port = 623
        interface: Literal["lanplus", "lan"] = "lanplus"
        cipher_suite: int = 3
        privilege: Literal["operator", "administrator"] = "administrator"
        timeout_s: Period = 2
        program: str = "ipmitool"
        network_boot: bool = True

        def __post_init__(self) -> None:
            most = _PASSWORD_BYTES[self.interface]
            if len(self.password_file.reveal().encode()) > most:
                raise ValueError(
                    f"the password in {self.password_file.path} is longer than the {most} bytes"
                    f" that {self.interface} allows"
                )

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self.network_boot = settings.network_boot
        self._settings = settings
        self._reactor = reactor

    def outlet(self, text: str) -> str:
        return Address.parse(text, self._settings.port).spelled(self._settings.port)

    def outlet_of(self, node: str) -> str:
        return address_of(node, self._settings.address)

    async def switch(self, outlets: Sequence[str], on: bool) -> None:
        for outlet in outlets:
            await self._power(outlet, "on" if on else "off")

    async def read(self, outlets: Sequence[str]) -> Mapping[str, bool | None]:
        return {outlet: await self._state(outlet) for outlet in outlets}

    async def set_network_boot(self, outlet: str, firmware: Firmware | None, pause: Pause) -> None:
        await set_boot_flags(partial(self._raw, outlet), firmware, pause)

    async def _state(self, outlet: str) -> bool | None:
        found = re.search(r"Chassis Power is (on|off)\b", await self._power(outlet, "status"))
        return found[1] == "on" if found else None

    async def _power(self, outlet: str, action: str) -> str:
        return await self._run(outlet, "chassis", "power", action)

    async def _raw(self, outlet: str, request: bytes) -> str:
        return await self._run(outlet, "raw", *(f"{byte:#04x}" for byte in request))

    async def _run(self, outlet: str, *command: str) -> str:
        password = self._settings.password_file
        argv = [*session_argv(self._settings, outlet), *command]
        finished = await call(self._reactor, argv, password_env(self._settings))
        if finished.status == 0:
            return finished.stdout
        if _REFUSAL.search(finished.stderr):
            raise PowerError(f"refused: {complaint(finished, password)}")
        raise Unreachable(
            f"cannot be asked: {complaint(finished, password)}"
            " (a wrong user, password, privilege or cipher_suite looks the same)"
        )


def password_env(settings: Ipmi.Settings) -> dict[str, str]:
    """ipmitool knows two names. With both set, neither can be inherited from our environment."""
    return dict.fromkeys(["IPMI_PASSWORD", "IPMITOOL_PASSWORD"], settings.password_file.reveal())


def session_argv(settings: Ipmi.Settings, outlet: str) -> list[str]:
    """ipmitool, and its options for logging in to one BMC."""
    address = Address.parse(outlet, settings.port)
    options = {
        "-I": settings.interface,
        "-H": address.host,
        "-p": address.port,
        "-U": settings.user,
        "-L": settings.privilege.upper(),
        "-C": settings.cipher_suite,
        "-N": math.ceil(settings.timeout_s),
        "-R": _SENDINGS,
    }
    return [settings.program, "-E", *(str(word) for pair in options.items() for word in pair)]
