"""How an image has done in a pool, as the system daemon keeps and publishes it."""

from msgspec import Struct


class ImageRecord(Struct, frozen=True, gc=False, omit_defaults=True):
    """How one image has done in one pool. Each tuple holds the latest measurements."""

    pool: str
    image: str
    builds: int = 0
    wakes_s: tuple[float, ...] = ()  # Of a managed image: the power cycle, until the agent calls.
    builds_s: tuple[float, ...] = ()  # From power-on to the callback, or a managed image's write.
    boots_s: tuple[float, ...] = ()  # From there to the probe's answer.
    extras_s: tuple[float, ...] = ()  # All else before the script, such as the prologue.
    releases_s: tuple[float, ...] = ()  # The epilogue and the power-off.
    worked: float | None = None
    blamed: float | None = None
    changed: bool = False  # Since it last worked.

    @property
    def is_known_good(self) -> bool:
        return (self.worked or 0) > (self.blamed or 0) and not self.changed
