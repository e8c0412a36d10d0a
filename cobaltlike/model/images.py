"""How an image has done in a pool, as the system daemon keeps and publishes it."""

from msgspec import Struct


class ImageRecord(Struct, frozen=True, gc=False, omit_defaults=True):
    """How one image has done in one pool. Each tuple holds the latest measurements."""

    pool: str
    image: str
    builds: int = 0
    builds_s: tuple[float, ...] = ()  # From power-on to the callback.
    boots_s: tuple[float, ...] = ()  # From there to the probe's answer.
    extras_s: tuple[float, ...] = ()  # The power cycle before those, and the prologue after.
    releases_s: tuple[float, ...] = ()  # The epilogue and the power-off.
    worked: float | None = None
    blamed: float | None = None
    changed: bool = False  # Since it last worked.

    @property
    def is_known_good(self) -> bool:
        return (self.worked or 0) > (self.blamed or 0) and not self.changed
