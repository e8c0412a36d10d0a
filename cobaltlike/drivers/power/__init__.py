"""Switching nodes on and off."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, Protocol, runtime_checkable

Firmware = Literal["bios", "uefi"]
#: Waits for as long as the device needs between two commands.
Pause = Callable[[], Awaitable[None]]


class PowerError(Exception):
    """A command was refused, or had no effect."""


class Unreachable(PowerError):
    """The device as a whole did not answer, so asking for each outlet alone is of no use."""


class Busy(PowerError):
    """The device refused in a way that may pass, so the command is repeated for a while."""


class PowerDriver(Protocol):
    """Talks to one kind of device. Queues, pacing and retries are the Controller's job.

    A driver whose devices need other defaults has a `Pacing` attribute: a subclass of Pacing.
    """

    #: The most outlets that one command may name.
    batch_size: int
    #: Whether each outlet is a device of its own, as a BMC is.
    device_per_outlet: bool

    def outlet(self, text: str) -> str:
        """The one spelling of an outlet's name. Raises ValueError."""

    async def switch(self, outlets: Sequence[str], on: bool) -> None:
        """Send the command, without waiting for its effect. Raises PowerError."""

    async def read(self, outlets: Sequence[str]) -> Mapping[str, bool | None]:
        """Whether each is on; None while it changes or is unknown. Raises PowerError.

        An outlet that is left out of the answer has failed, and the others have not.
        """


@runtime_checkable
class NamesOutlets(Protocol):
    """A driver for which a node's outlet is not simply the node's name."""

    def outlet_of(self, node: str) -> str:
        """The outlet of a node whose wiring names none. Raises ValueError."""


@runtime_checkable
class SetsBootDevice(Protocol):
    """A driver that can make a node boot from the network. It is asked before each power-on."""

    #: Whether the controller's settings ask for that.
    network_boot: bool

    async def set_network_boot(self, outlet: str, firmware: Firmware | None, pause: Pause) -> None:
        """Set it for every boot, or else for the next. Without `firmware`, keep the boot mode.

        Raises PowerError if it falls short. That is logged, and the node is switched on anyway.
        For Busy, the power-on first waits for a while.
        """
