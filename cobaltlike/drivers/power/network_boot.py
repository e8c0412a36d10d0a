"""Sets the boot device before a power-on. A failure is reported, and the node is switched on."""

from functools import partial
from typing import NamedTuple

from twisted.logger import Logger

from cobaltlike.drivers.power import Busy, Firmware, PowerError, SetsBootDevice
from cobaltlike.drivers.power.pacing import Pacing
from cobaltlike.model.health import power_failures
from cobaltlike.parsing.durations import as_words
from cobaltlike.timing.waiting import Clock, sleep, within

_log = Logger()

# The time limit leaves room for this many pauses between a driver's commands.
_PAUSES = 5


class BootRequest(NamedTuple):
    """What a power-on says about setting the boot device."""

    firmware: Firmware | None = None
    may_wait: bool = False  # Whether it is repeated if the device is busy.


class NetworkBoot:
    """Has one controller's nodes boot from the network, and warns of those where that fails."""

    def __init__(self, name: str, driver: SetsBootDevice, pacing: Pacing, clock: Clock) -> None:
        self._name = name
        self._driver = driver
        self._pacing = pacing
        self._clock = clock
        self._reported: dict[str, str | None] = {}

    async def set(self, outlet: str, request: BootRequest) -> str | None:
        """Returns the problem, if there was one, when the device is ready for the next command.

        Raises Busy if the power-on may wait, unless waiting for the same was in vain last time.
        """
        pause = partial(sleep, self._clock, self._pacing.pause_s)
        timeout_s = self._pacing.command_timeout_s + _PAUSES * self._pacing.pause_s
        problem = None
        try:
            work = self._driver.set_network_boot(outlet, request.firmware, pause)
            await within(self._clock, timeout_s, work)
        except TimeoutError:
            problem = f"gave no answer in {as_words(timeout_s)}"
        except PowerError as error:
            problem = str(error)
            if (
                isinstance(error, Busy)
                and request.may_wait
                and problem != self._reported.get(outlet)
            ):
                raise
        await pause()
        return problem

    def report(self, outlet: str, problem: str | None) -> None:
        """Warn of a problem, unless the outlet had the same one last time."""
        if problem and problem != self._reported.get(outlet):
            power_failures[self._name] += 1
            _log.warn(
                "the node on {name}:{outlet} may boot from its disk: the device {problem}"
                " (to leave the boot device alone, set system.power.{name}.network_boot to false)",
                name=self._name,
                outlet=outlet,
                problem=problem,
            )
        self._reported[outlet] = problem
