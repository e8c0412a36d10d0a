"""The bounds within which users reserve nodes for themselves."""

from msgspec import Struct


class UserReservations(Struct, frozen=True):
    """The `scheduler.user_reservations` section of the settings."""
