"""Whatever a powermand controls, through its client pm."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from cobaltlike.config.values import Host, Port
from cobaltlike.drivers.power import PowerError, Unreachable
from cobaltlike.drivers.power.programs import call
from cobaltlike.parsing.text import is_name, quoted

_NO_DAEMON = 1
_UNKNOWN_NODE = 209
_ACTION_PARTLY_FAILED = 210
_QUERY_PARTLY_FAILED = 211
_STATES = {"on": True, "off": False, "unknown": None}


class Powerman:
    """The power driver for whatever a powermand controls."""

    batch_size = 64
    device_per_outlet = False

    class Settings(Struct, frozen=True):
        address: Host = "localhost"
        port: Port = 10101
        program: str = "pm"

        def __post_init__(self) -> None:
            if ":" in self.address:
                raise ValueError("pm takes no IPv6 address; give the host's name")

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self._program = settings.program
        self._server = f"{settings.address}:{settings.port}"
        self._reactor = reactor

    def outlet(self, text: str) -> str:
        if not is_name(text):
            raise ValueError(f"{quoted(text)} is not the name of one node in powerman.conf")
        return text

    async def switch(self, outlets: Sequence[str], on: bool) -> None:
        # pm names the device that failed, not its nodes. Reading back tells which those are.
        tolerated = _ACTION_PARTLY_FAILED if len(outlets) > 1 else 0
        await self._pm(["-1" if on else "-0", ",".join(outlets)], tolerated)

    async def read(self, outlets: Sequence[str]) -> Mapping[str, bool | None]:
        tolerated = _QUERY_PARTLY_FAILED if len(outlets) > 1 else 0
        status, output = await self._pm(["-x", "-q", ",".join(outlets)], tolerated)
        lines = re.findall(r"^(\S+): (on|off|unknown)\s*$", output, re.MULTILINE)
        return {name: _STATES[state] for name, state in lines if not status or state != "unknown"}

    async def _pm(self, arguments: list[str], tolerated: int) -> tuple[int, str]:
        finished = await call(self._reactor, [self._program, "-h", self._server, *arguments])
        if finished.status in (0, tolerated):
            return finished.status, finished.stdout
        if finished.status == _NO_DAEMON:
            raise Unreachable(
                f"cannot be asked: {finished.complaint}; is powermand running at {self._server}?"
            )
        if finished.status == _UNKNOWN_NODE:
            raise PowerError(f"is not a node in the powerman.conf of {self._server}")
        # The first line names the device, and the last only says that something failed.
        cause = finished._replace(stdout=finished.stdout.strip().partition("\n")[0])
        raise PowerError(f"failed in powermand: {cause.complaint}")
