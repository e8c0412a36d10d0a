"""The months, days and hours of a time zone's calendar."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta, tzinfo

#: How each kind of period is written. The longest comes first.
PERIODS = {"month": "%Y-%m", "day": "%Y-%m-%d", "hour": "%Y-%m-%d %H:00"}


def periods_at(
    time: float, kinds: Sequence[str], zone: tzinfo | None
) -> tuple[dict[str, str], float]:
    """The name of the period of each kind that a time is in, and when the first of those ends."""
    if not kinds:
        return {}, math.inf
    moment = datetime.fromtimestamp(math.floor(time), zone)
    names = {kind: moment.strftime(PERIODS[kind]) for kind in kinds}
    return names, min(_end_of(kind, moment) for kind in kinds)


def _end_of(kind: str, moment: datetime) -> float:
    if kind == "hour":  # Not by the wall clock, which may skip or repeat an hour.
        return moment.timestamp() + 3600 - 60 * moment.minute - moment.second
    midnight = datetime(moment.year, moment.month, moment.day, tzinfo=moment.tzinfo)
    if kind == "day":
        return (midnight + timedelta(days=1)).timestamp()
    return (midnight.replace(day=28) + timedelta(days=4)).replace(day=1).timestamp()
