"""A node's experiment interfaces, and the private networks that they are put into."""

from msgspec import Struct


class Port(Struct, frozen=True, gc=False):
    """An interface of a node, and the switch port that it is cabled to."""

    mac: str
    switch: str  # Its name in the settings.
    name: str  # As that switch has it.

    @property
    def place(self) -> str:
        return f"{self.switch}:{self.name}"


class Attachment(Struct, frozen=True, gc=False, omit_defaults=True):
    """A port's place in one of a run's private networks."""

    port: Port
    vlan: int
    network: str  # The job's name for it.
    address: str  # The interface's, with the length of the prefix.
