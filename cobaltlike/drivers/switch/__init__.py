"""Putting the ports of network switches into VLANs."""

import re
from collections.abc import Mapping, Sequence
from typing import Final, Literal, Protocol

from cobaltlike.parsing.text import quoted

#: The port reaches no other port, be that isolated too.
ISOLATED: Final = "none"
#: The port is neither isolated nor in exactly one VLAN. It may be a trunk, for example.
OTHER: Final = "other"

#: A number is the id of the one VLAN whose frames the port carries, untagged.
Wanted = int | Literal["none"]
PortState = int | Literal["none", "other"]


class SwitchError(Exception):
    """A switch has not done what it was asked. The text goes on from the switch's name."""


class SwitchDown(SwitchError):
    """The switch as a whole did not answer, so asking for each port alone is of no use."""


class Rejected(SwitchError):
    """The switch refused a command. It may have carried out those before it."""


class SwitchDriver(Protocol):
    """Talks to one kind of switch. It gets one call at a time, and only names from `port_name`."""

    async def read(self, ports: Sequence[str]) -> Mapping[str, PortState]:
        """The state of each of these ports that exists. Raises SwitchError."""

    async def set(self, wanted: Mapping[str, Wanted]) -> Mapping[str, PortState]:
        """Make any VLAN that is missing, move the ports, and `read` them. Raises SwitchError."""


def port_name(text: str) -> str:
    """A name that is one plain word to a shell, to a program and to a switch's command line."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9/:._-]{0,63}", text):
        raise ValueError(
            f"{quoted(text)} is not the name of a port (a letter or digit, then up to 63 of those"
            " or / : . _ -)"
        )
    return text
