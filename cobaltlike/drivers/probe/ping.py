"""A node is up when it answers ping. A build image does too, so prefer another probe."""

import math
from typing import Any

from msgspec import Struct

from cobaltlike.config.values import Period
from cobaltlike.drivers.commands import CommandError, run
from cobaltlike.drivers.probe import ProbeError

_LOOKUP_S = 30


class PingProbe:
    """The probe that pings the node."""

    class Settings(Struct, frozen=True):
        program: str = "ping"
        timeout_s: Period = 1

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self._settings = settings
        self._reactor = reactor

    async def answers(self, address: str, image: str = "") -> bool:
        wait_s = math.ceil(self._settings.timeout_s)
        argv = [self._settings.program, "-n", "-c", "1", "-W", str(wait_s), "--", address]
        try:
            return (await run(self._reactor, argv, wait_s + _LOOKUP_S)).status == 0
        except CommandError as error:
            raise ProbeError(str(error)) from None
