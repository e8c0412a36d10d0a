"""The settings of the console daemon."""

from msgspec import Struct

from cobaltlike.config.values import Port


class ConsoleSettings(Struct, frozen=True):
    """The `console` section of the settings."""

    port: Port = 8264  # For users' calls over TLS.
