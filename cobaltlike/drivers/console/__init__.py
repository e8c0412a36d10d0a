"""Reading and writing nodes' serial consoles."""

from typing import Protocol


class ConsoleError(Exception):
    """A session could not be opened, or has ended."""


class Line(Protocol):
    """An open session."""

    #: Whether the other end has stopped taking what is written.
    is_full: bool

    def write(self, keys: bytes) -> None:
        """Send keys to the node. None of them may act on a program or a device on the way."""

    def pause(self) -> None:
        """Stop reading."""

    def resume(self) -> None:
        """Go on reading."""


class Listener(Protocol):
    """What a driver tells about its session."""

    def opened(self, line: Line) -> None:
        """Whatever the node writes will arrive from now on."""

    def received(self, data: bytes) -> None:
        """Text from the console. Some may come before the session counts as open."""


class ConsoleDriver(Protocol):
    """Talks to one kind of console. Reconnecting, rates and rights are the daemon's job."""

    def target(self, node: str, given: str) -> str:
        """The one spelling of a node's console. Raises ValueError.

        `given` is what follows the colon in its `console` attribute, and may be empty.
        """

    async def run(self, target: str, listener: Listener) -> None:
        """Hold one session. Raises ConsoleError when it ends, and closes it when cancelled."""
