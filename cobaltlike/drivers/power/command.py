"""Any device, through a program of the site's: PROGRAM [ARGUMENT...] on|off|status OUTLET."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from cobaltlike.config.secrets import Secret
from cobaltlike.drivers.commands import Finished
from cobaltlike.drivers.power import Busy, Firmware, Pause, PowerError, Unreachable
from cobaltlike.drivers.power.programs import call, complaint
from cobaltlike.parsing.text import quoted

_STATES = {"on": True, "off": False, "unknown": None}
_ERRORS = {os.EX_UNAVAILABLE: Unreachable, os.EX_TEMPFAIL: Busy}


class SiteCommand:
    """The power driver that runs a program of the site's."""

    batch_size = 1

    class Settings(Struct, frozen=True):
        program: Path
        arguments: tuple[str, ...] = ()
        password_file: Secret | None = None
        one_device: bool = False
        network_boot: bool = False

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self.device_per_outlet = not settings.one_device
        self.network_boot = settings.network_boot
        self._argv = [str(settings.program), *settings.arguments]
        self._name = settings.program.name
        self._password = settings.password_file
        self._reactor = reactor

    def outlet(self, text: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:/=-]{0,199}", text):
            raise ValueError(
                f"{quoted(text)} is not an outlet: start with a letter or digit, and go on with"
                " those or . _ : / = -"
            )
        return text

    async def switch(self, outlets: Sequence[str], on: bool) -> None:
        for outlet in outlets:
            await self._run("on" if on else "off", outlet)

    async def read(self, outlets: Sequence[str]) -> Mapping[str, bool | None]:
        return {outlet: await self._state(outlet) for outlet in outlets}

    async def set_network_boot(self, outlet: str, firmware: Firmware | None, pause: Pause) -> None:
        await self._run("network-boot", outlet, POWER_FIRMWARE=firmware or "")

    async def _state(self, outlet: str) -> bool | None:
        output = (await self._run("status", outlet)).stdout.strip()
        if (word := output.rpartition("\n")[2].strip().lower()) not in _STATES:
            said = complaint(Finished(0, output, ""), self._password) if output else ""
            raise PowerError(
                f"has no state: {self._name} status must print on, off or unknown, not {said!r}"
            )
        return _STATES[word]

    async def _run(self, action: str, outlet: str, **env: str) -> Finished:
        if self._password:
            env["POWER_PASSWORD"] = self._password.reveal()
        finished = await call(self._reactor, [*self._argv, action, outlet], env)
        if finished.status:
            kind = _ERRORS.get(finished.status, PowerError)
            raise kind(f"failed in {self._name} {action}: {complaint(finished, self._password)}")
        return finished
