"""The settings that bound what one user may take of the head."""

from msgspec import Struct


class ForkerSettings(Struct, frozen=True):
    """The `forker` section of the settings."""

    allow_root: bool = False


class CallLimits(Struct, frozen=True):
    """The `calls` section of the settings."""
