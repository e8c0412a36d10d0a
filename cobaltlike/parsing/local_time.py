"""Times on the wall clock, which daylight saving skips and repeats."""

import os
import re
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cobaltlike.parsing.durations import parse_duration
from cobaltlike.parsing.text import quoted

_ZONE = r"[A-Za-z][A-Za-z0-9_+-]*(/[A-Za-z][A-Za-z0-9_+-]*){0,3}"
_FORMS = "now, +2h, 14:30 or '2027-03-01 14:30'"


@lru_cache(maxsize=1024)
def zone_named(name: str | None) -> tzinfo | None:
    """None stands for this host's zone, as it does for `datetime`."""
    if not name:
        return None
    if re.fullmatch(_ZONE, name):  # zoneinfo imports a module for each of a name's parts.
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return ZoneInfo(name)
    raise ValueError(f"{quoted(name)} is not a time zone, such as Europe/Stockholm")


def own_zone_name() -> str | None:
    """This process's zone, if it has a name."""
    source = os.environ.get("TZ", "").lstrip(":") or "/etc/localtime"
    name = os.path.realpath(source).partition("/zoneinfo/")[2] if source[0] == "/" else source
    try:
        return name if zone_named(name) else None
    except ValueError:
        return None


def wall_time(epoch: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(epoch, zone).replace(tzinfo=None, fold=0)


def instant(wall: datetime, zone: tzinfo | None) -> float:
    """Raises ValueError for a time that the clocks skip or repeat."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    if first == second:
        return first
    shown = f"{wall:%Y-%m-%d %H:%M}" + (f" in {zone}" if zone else "")
    if wall_time(first, zone) == wall:
        raise ValueError(f"{shown} is ambiguous: the clocks go back, so it comes twice")
    raise ValueError(f"{shown} does not exist: the clocks go forward past it")


def parse_moment(text: str, now: float, zone: tzinfo | None, forms: str = _FORMS) -> float:
    """'now', '+2h', '14:30', '2027-03-01 14:30' with or without an offset, '2027_03_01-14:30'."""
    words = text.strip()
    if words.lower() == "now":
        return now
    if found := re.fullmatch(r"(?:now)? ?\+ ?(.+)", words, re.IGNORECASE):
        return now + parse_duration(found[1], bare_unit_s=60)
    today = wall_time(now, zone)
    hour_only = re.fullmatch(r"\d\d?:\d\d(:\d\d)?", words)
    iso = re.sub(r"^(\d{4})_(\d\d?)_(\d\d?)-", r"\1-\2-\3 ", words)
    iso = re.sub(r"(?<![\d.])(\d)(?!\d)", r"0\1", f"{today:%Y-%m-%d} {iso}" if hour_only else iso)
    try:
        wall = datetime.fromisoformat(iso)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a time ({forms})") from None
    if not 1970 < wall.year < 3000:
        raise ValueError(f"{quoted(text)} is too far from now")
    if hour_only and wall < today.replace(second=0, microsecond=0):
        wall += timedelta(days=1)
    return wall.timestamp() if wall.tzinfo else instant(wall, zone)


def parse_past_moment(text: str, now: float, zone: tzinfo | None) -> float:
    """As `parse_moment`, but '14:30' is today's. Also '7d' (ago), 'today' and '2027-03'."""
    words = text.strip().lower()
    today = wall_time(now, zone).date()
    if re.fullmatch(r"[0-9.][0-9. dhms]*[dhms]", words):
        return now - parse_duration(words)
    if words in ("today", "yesterday"):
        text = str(today - timedelta(days=words == "yesterday"))
    elif re.fullmatch(r"\d{4}-\d\d?", words):
        text = f"{words}-01"
    elif re.fullmatch(r"\d\d?:\d\d(:\d\d)?", words):
        text = f"{today} {words}"
    return parse_moment(text, now, zone, "7d for a week ago, today, 2027-03 or '2027-03-01 14:30'")


def as_moment(epoch: float, now: float) -> str:
    """As short as the distance allows."""
    then = datetime.fromtimestamp(epoch)
    today = datetime.fromtimestamp(now)
    if abs(epoch - now) < 600:
        return f"{then:%H:%M:%S}"
    return f"{then:%H:%M}" if then.date() == today.date() else f"{then:%Y-%m-%d %H:%M}"


def as_typed(time: float, zone_name: str | None) -> str:
    """To the minute, and with its offset only in the hour that the clocks repeat."""
    zone = zone_named(zone_name)
    moment = datetime.fromtimestamp(time, zone)
    if moment.replace(fold=0).timestamp() == moment.replace(fold=1).timestamp():
        return f"{moment:%Y-%m-%d %H:%M}"
    return moment.astimezone(zone).isoformat(" ", "minutes")
