"""The settings of the console daemon."""

from typing import Annotated

from msgspec import Struct

from cobaltlike.config.reader import Duration, Section
from cobaltlike.config.values import Port
from cobaltlike.parsing.sizes import parse_size


def _size(text: str) -> int:
    if not 64 << 10 <= (size := parse_size(text)) <= 1 << 30:
        raise ValueError("this must be from 64K to 1G")
    return size


class ConsoleSettings(Struct, frozen=True):
    """The `console` section of the settings."""

    port: Port = 8264  # For users' calls over TLS.
    servers: dict[str, Section] = {}
    from_power: tuple[str, ...] = ()  # The IPMI power controllers whose BMCs give consoles too.
    default: str | None = None  # The server of the nodes that have no other.
    size: Annotated[int, _size] = 8 << 20  # On disk, for each node.
    quiet_time_s: Duration = 1  # The silence after which no buffer holds older text.

    @property
    def is_used(self) -> bool:
        return bool(self.servers or self.from_power)
