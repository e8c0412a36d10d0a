"""Where the daemons are on the network."""

from msgspec import Struct


class Network(Struct, frozen=True):
    pass
