"""Which recurring reservations meet, against a comparison of their windows one by one."""

import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from cobaltlike.model.reservations import DAY_S, Reservation
from cobaltlike.scheduler.reservations import overlap

HOUR, WEEK = 3600, 7 * DAY_S
STOCKHOLM = "Europe/Stockholm"
SUNDAY = datetime(2027, 1, 17, tzinfo=ZoneInfo(STOCKHOLM)).timestamp()


def recurring(hour, hours, cycle_s=WEEK, zone=STOCKHOLM):
    timing = {"start": SUNDAY + hour * HOUR, "duration_s": hours * HOUR, "cycle_s": cycle_s}
    return Reservation(name="r", res_id=1, zone=zone, **timing)


def test_neighbours_meet_only_where_the_clocks_go_forward_between_them():
    assert overlap.first_overlap(recurring(9, 1), recurring(10, 1), SUNDAY) is None
    meeting = overlap.first_overlap(recurring(0, 4), recurring(4, 1), SUNDAY)
    assert meeting == datetime(2027, 3, 28, 4, tzinfo=ZoneInfo(STOCKHOLM)).timestamp()


@pytest.mark.real
def test_the_short_cut_misses_no_meeting(monkeypatch):
    pick = random.Random(1)

    def any_one():
        cycle_s = pick.choice([WEEK, WEEK, DAY_S, 2 * WEEK, 12 * HOUR])
        zone = pick.choice([STOCKHOLM] * 4 + ["Australia/Sydney", "UTC", None])
        return recurring(pick.choice([-2, 0, 1, 4, 5, 6, 8]), pick.randint(1, 4), cycle_s, zone)

    pairs = [(any_one(), any_one()) for _ in range(400)]
    assert sum(overlap._never_overlap(*pair) for pair in pairs) > 50
    quick = [overlap.first_overlap(*pair, SUNDAY) for pair in pairs]
    monkeypatch.setattr(overlap, "_never_overlap", lambda one, other: False)
    assert quick == [overlap.first_overlap(*pair, SUNDAY) for pair in pairs]
