"""BMCs, over IPMI, through ipmitool."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from cobaltlike.config.secrets import Secret
from cobaltlike.config.values import Period, Port
from cobaltlike.drivers.commands import Finished
from cobaltlike.drivers.power import Busy, Firmware, Pause, PowerError, Unreachable
from cobaltlike.drivers.power.bmc import Address, Template, address_of
from cobaltlike.drivers.power.ipmi_boot import set_boot_flags
from cobaltlike.drivers.power.pacing import BmcPacing
from cobaltlike.drivers.power.programs import call, complaint
from cobaltlike.parsing.text import printable

_PASSWORD_BYTES = {"lanplus": 20, "lan": 16}
_SENDINGS = 2
# How ipmitool reports a completion code, as opposed to silence.
_REFUSAL = re.compile(
    r"(Set Chassis Power Control to .* failed|Get Chassis Power Status failed): "
    r"|Unable to send RAW command .* rsp=0x"
)
_BUSY = re.compile(
    r": (Node busy|Timeout|Out of space|BMC initialization in progress|insufficient resources)"
    r"|Power Control .*: Command not supported in present state"
)
# BMCs give many reasons for refusing a cipher suite, but all at this first step of a login.
_NO_SESSION = re.compile("Error in open session response message (: .*)")
_CIPHER_SUITES = (3, 17)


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
        cipher_suite: int | None = None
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
        self._ipmitool = Ipmitool(settings, reactor)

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
        finished = await self._ipmitool.run(outlet, *command)
        if finished.status == 0:
            return finished.stdout
        words = complaint(finished, self._settings.password_file)
        if _BUSY.search(finished.stderr):
            raise Busy(f"refused: {words}")
        if _REFUSAL.search(finished.stderr):
            raise PowerError(f"refused: {words}")
        raise Unreachable(
            f"cannot be asked: {words} (a wrong user, password or privilege looks the same)"
        )


class Ipmitool:
    """Runs ipmitool, and remembers which cipher suite each BMC takes.

    Left to choose one by itself, ipmitool is slow or wrong with some BMCs.
    """

    def __init__(self, settings: Ipmi.Settings, reactor: Any) -> None:
        #: ipmitool knows two names. With both set, neither is inherited from our environment.
        self.env = dict.fromkeys(
            ["IPMI_PASSWORD", "IPMITOOL_PASSWORD"], settings.password_file.reveal()
        )
        self._settings = settings
        self._reactor = reactor
        self._suites = _CIPHER_SUITES if settings.cipher_suite is None else (settings.cipher_suite,)
        self._taken: dict[str, int] = {}

    async def run(self, outlet: str, *command: str) -> Finished:
        """Raises Busy or Unreachable if the BMC opens no session, and says why."""
        refusals = []
        for suite in sorted(self._suites, key=lambda suite: suite != self._taken.get(outlet)):
            finished = await call(self._reactor, [*self.argv(outlet, suite), *command], self.env)
            reason = _NO_SESSION.search(finished.stderr)
            if finished.status == 0 or reason is None:
                self._taken[outlet] = suite
                return finished
            refusals.append(f"with cipher suite {suite}{printable(reason[1][:100])}")
        problem = f"opens no session {'; nor '.join(refusals)}"
        if _BUSY.search(problem):
            raise Busy(problem)
        raise Unreachable(f"{problem}; check 'cipher_suite' and 'privilege'")

    def argv(self, outlet: str, suite: int | None = None) -> list[str]:
        """The program and its options for one BMC, by default with the suite that it last took."""
        settings = self._settings
        address = Address.parse(outlet, settings.port)
        options = {
            "-I": settings.interface,
            "-H": address.host,
            "-p": address.port,
            "-U": settings.user,
            "-L": settings.privilege.upper(),
            "-C": self._taken.get(outlet, self._suites[0]) if suite is None else suite,
            "-N": math.ceil(settings.timeout_s),
            "-R": _SENDINGS,
        }
        return [settings.program, "-E", *(str(word) for pair in options.items() for word in pair)]
