"""Any switch, through a program of the site's.

PROGRAM [ARGUMENT...] read PORT...          prints "PORT STATE" for each port that exists
PROGRAM [ARGUMENT...] set PORT=STATE...     a state is a VLAN id, none or other
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from cobaltlike.config.secrets import Secret
from cobaltlike.config.values import Period
from cobaltlike.drivers.commands import Finished
from cobaltlike.drivers.power.programs import complaint
from cobaltlike.drivers.switch import ISOLATED, OTHER, PortState, Rejected, SwitchDown, Wanted
from cobaltlike.drivers.switch.programs import NO_ANSWER, call

_LINE = re.compile(rf"\s*(\S+)\s+([0-9]{{1,4}}|{ISOLATED}|{OTHER})\s*")


class SiteCommand:
    """The switch driver that runs a program of the site's."""

    class Settings(Struct, frozen=True):
        program: Path
        arguments: tuple[str, ...] = ()
        password_file: Secret | None = None
        timeout_s: Period = 60

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self._settings = settings
        self._reactor = reactor

    async def read(self, ports: Sequence[str]) -> Mapping[str, PortState]:
        states: dict[str, PortState] = {}
        for line in filter(str.strip, (await self._run("read", *ports)).splitlines()):
            if not (found := _LINE.fullmatch(line)):
                said = complaint(Finished(0, line, ""), self._settings.password_file)
                name = self._settings.program.name
                raise Rejected(f"cannot be read: {name} must print PORT STATE, not {said!r}")
            port, word = found.groups()
            states[port] = int(word) if word.isdecimal() else OTHER if word == OTHER else ISOLATED
        return states

    async def set(self, wanted: Mapping[str, Wanted]) -> Mapping[str, PortState]:
        await self._run("set", *(f"{port}={state}" for port, state in wanted.items()))
        return await self.read(list(wanted))

    async def _run(self, *words: str) -> str:
        own = self._settings
        env = {"SWITCH_PASSWORD": own.password_file.reveal()} if own.password_file else {}
        argv = [str(own.program), *own.arguments, *words]
        finished = await call(self._reactor, argv, own.timeout_s, env)
        if finished.status == NO_ANSWER:
            raise SwitchDown(f"does not answer: {complaint(finished, own.password_file)}")
        if finished.status:
            raise Rejected(f"rejected a command: {complaint(finished, own.password_file)}")
        return finished.stdout
