"""The bounds within which users reserve nodes for themselves."""

from typing import Annotated

from msgspec import Struct

from cobaltlike.config.imaging import NodeShare, node_share
from cobaltlike.config.reader import Duration
from cobaltlike.config.values import Count, Period
from cobaltlike.parsing.durations import parse_duration

MAX_AHEAD_S = 366 * 86400


def _ahead(text: str) -> float:
    if not 0 < (seconds := parse_duration(text)) <= MAX_AHEAD_S:
        raise ValueError("this must be longer than 0, and 366 days at most")
    return seconds


class UserReservations(Struct, frozen=True):
    """The `scheduler.user_reservations` section of the settings."""

    #: Of one user's reservations at any one time. While it is 0, only admins reserve.
    max_nodes: Annotated[NodeShare, node_share] = NodeShare(0)
    max_duration_s: Period = 86400
    max_ahead_s: Annotated[float, _ahead] = 14 * 86400
    max_per_user: Count = 2
    max_unused_s: Duration = 1800  # With 0, none is given back.
