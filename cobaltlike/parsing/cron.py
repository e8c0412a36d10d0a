"""The times that five crontab fields name, by the local clock."""

import re
from datetime import datetime, timedelta
from functools import lru_cache

from cobaltlike.parsing.text import quoted

_FIELDS = {"minute": (0, 59), "hour": (0, 23), "day": (1, 31), "month": (1, 12), "weekday": (0, 7)}
_HORIZON = timedelta(days=4 * 366)


class Cron:
    """A schedule in five crontab fields, such as '* 0-6,20-23 * * 1-5'. Raises ValueError."""

    def __init__(self, text: str) -> None:
        if len(words := text.split()) != len(_FIELDS):
            raise ValueError(f"{quoted(text)} is not five fields ({', '.join(_FIELDS)})")
        self._minutes, self._hours, self._days, self._months, weekdays = map(_read, _FIELDS, words)
        self._weekdays = {day % 7 for day in weekdays}
        self._either_day = not (words[2].startswith("*") or words[4].startswith("*"))

    def next(self, now: float) -> float | None:
        """`now` itself, if that is within a named minute."""
        first = moment = datetime.fromtimestamp(now).replace(second=0, microsecond=0)
        while moment < first + _HORIZON:
            if not self._has_day(moment):
                moment = moment.replace(hour=0, minute=0) + timedelta(days=1)
            elif moment.hour not in self._hours:
                moment = moment.replace(minute=0) + timedelta(hours=1)
            elif moment.minute not in self._minutes:
                moment += timedelta(minutes=1)
            else:
                return now if moment == first else max(moment.timestamp(), now + 1)
        return None

    def _has_day(self, moment: datetime) -> bool:
        days = moment.day in self._days, moment.isoweekday() % 7 in self._weekdays
        return moment.month in self._months and (any if self._either_day else all)(days)


@lru_cache(maxsize=1024)
def cron(text: str) -> Cron:
    return Cron(text)


def _read(field: str, word: str) -> set[int]:
    least, most = _FIELDS[field]
    values: set[int] = set()
    for term in word.split(","):
        found = re.fullmatch(r"(?:\*|(\d\d?)(?:-(\d\d?))?)(?:/([1-9]\d?))?", term, re.ASCII)
        problem = f"{quoted(term)} is not a {field} ({least} to {most}, a range, or *)"
        if found is None:
            raise ValueError(problem)
        first = int(found[1] or least)
        last = int(found[2] or found[1] or most)
        if not least <= first <= last <= most:
            raise ValueError(problem)
        values.update(range(first, last + 1, int(found[3] or 1)))
    return values
