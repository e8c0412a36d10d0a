"""BMCs' serial-over-LAN, through ipmitool."""

import re
from typing import Any

from cobaltlike.drivers.console import ConsoleError, Listener
from cobaltlike.drivers.console.line import EscapeGuard, TransportLine
from cobaltlike.drivers.console.program import Program, find
from cobaltlike.drivers.power import PowerError
from cobaltlike.drivers.power.bmc import Address, address_of
from cobaltlike.drivers.power.ipmi import Ipmi, Ipmitool
from cobaltlike.timing.waiting import within

_ESCAPE = "\x1d"  # Ctrl-], which `cobaltlike console` keeps for itself anyway.
_GREETING = re.compile(rb"\[SOL Session operational[^\n]*\n")
_DEACTIVATE_TIMEOUT_S = 60


class SerialOverLan:
    """The console driver for BMCs that speak IPMI. It has the power driver's settings."""

    class Settings(Ipmi.Settings, frozen=True):
        def __post_init__(self) -> None:
            super().__post_init__()
            if self.interface != "lanplus":
                raise ValueError("serial-over-LAN needs the interface lanplus")

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self._settings = settings
        self._reactor = reactor
        self._ipmitool = Ipmitool(settings, reactor)

    def target(self, node: str, given: str) -> str:
        port = self._settings.port
        return Address.parse(given or address_of(node, self._settings.address), port).spelled(port)

    async def run(self, target: str, listener: Listener) -> None:
        await self._deactivate(target)
        argv, env = self._ipmitool.argv(target), self._ipmitool.env
        before: bytes | None = b""

        def take_output(data: bytes) -> None:
            nonlocal before
            if before is None:
                listener.received(data)
            elif greeting := _GREETING.search(before := before[-200:] + data):
                rest, before = before[greeting.end() :], None
                listener.opened(TransportLine(program.transport, EscapeGuard([_ESCAPE])))
                listener.received(rest)

        # Into a pipe, ipmitool would hold back its greeting until the node writes something.
        activate = ["stdbuf", "-oL", find(argv[0]), *argv[1:], "-e", _ESCAPE, "sol", "activate"]
        program = Program(self._reactor, activate, env, take_output, "ipmitool")
        await program.hold(self._settings.password_file)

    async def _deactivate(self, target: str) -> None:
        """A BMC has one session, and a killed one keeps its place. This fails if there is none."""
        try:
            work = self._ipmitool.run(target, "sol", "deactivate")
            await within(self._reactor, _DEACTIVATE_TIMEOUT_S, work)
        except TimeoutError:
            raise ConsoleError(f"ipmitool did not end within {_DEACTIVATE_TIMEOUT_S} s") from None
        except PowerError as error:
            raise ConsoleError(f"the BMC {error}") from None
