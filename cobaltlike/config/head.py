"""The settings that bound what one user may take of the head."""

from typing import Annotated

from msgspec import Struct

from cobaltlike.config.reader import Duration
from cobaltlike.config.values import Count, Period
from cobaltlike.parsing import fields
from cobaltlike.parsing.sizes import parse_size

_LEAST_MEMORY = 64 << 20


def _share(text: str) -> float:
    percent = text.removesuffix("%").strip()
    if not (text.endswith("%") and percent.isdecimal() and 1 <= int(percent) <= 100):
        raise ValueError("this must be a percentage from 1% to 100%")
    return int(percent) / 100


def _memory(text: str) -> str:
    """As systemd's MemoryMax= takes it."""
    if text.endswith("%"):
        return f"{_share(text):.0%}"
    if (size := parse_size(text)) < _LEAST_MEMORY:  # A bare 512 was surely not meant as bytes.
        raise ValueError("this must be a size of 64M or more, or a percentage of the memory")
    return str(size)


def _tasks(text: str) -> int:
    if (count := fields.positive(text)) < 8:  # Starting a script takes a few.
        raise ValueError("this must be 8 or more")
    return count


class ForkerSettings(Struct, frozen=True):
    """The `forker` section of the settings. Under systemd, the limits hold for each script."""

    allow_root: bool = False
    script_memory: Annotated[str, _memory] | None = "25%"
    script_tasks: Annotated[int, _tasks] | None = 4096  # Processes and threads together.


class CallLimits(Struct, frozen=True):
    """The `calls` section of the settings. Each daemon holds each user to these."""

    at_once: Count = 4
    share: Annotated[float, _share] = 0.25  # Of the daemon's time, while others need it too.
    burst_s: Duration = 0.5  # By how much a user may run ahead of that share.
    max_wait_s: Period = 30
