"""How fast a device may be driven, and how long it is waited for."""

from msgspec import Struct

from cobaltlike.config.reader import Duration
from cobaltlike.config.values import Count, Period


class Pacing(Struct, frozen=True):
    """The settings that every power controller has, whatever its driver."""

    attempts: Count = 2
    command_timeout_s: Period = 30
    confirm_timeout_s: Period = 90
    poll_interval_s: Period = 1
    stagger_s: Duration = 0.5
    off_time_s: Duration = 3
    pause_s: Duration = 0
    parallel: Count = 32
    settle_time_s: Duration = 0
    wake_timeout_s: Duration = 0

    @property
    def needs_mains(self) -> bool:
        """Whether the device lives on its node's power, as a BMC does."""
        return self.wake_timeout_s > 0


class BmcPacing(Pacing, frozen=True):
    """Pacing with the slower defaults that BMCs need."""

    poll_interval_s: Period = 2
    pause_s: Duration = 1
    settle_time_s: Duration = 15
    wake_timeout_s: Duration = 180
