from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing.cron import Cron
from cobaltlike.parsing.formula import Formula
from cobaltlike.parsing.local_time import parse_moment

VALUES = {"queued_time": 60.0, "wall_time": 600.0, "size": 4, "project": "demo", "user_name": "ann"}
STOCKHOLM = ZoneInfo("Europe/Stockholm")
NOON = datetime(2027, 1, 15, 12, tzinfo=STOCKHOLM).timestamp()


@pytest.mark.parametrize(
    ("text", "score"),
    [
        ("(queued_time / wall_time) ** 2 * size", 0.04),
        ("10 * (project == 'demo') - (user_name not in ('ann', 'bob'))", 10),
        ("math.sqrt(size) + max(1, 2, 3)", 5),
        ("1 if 2 < size <= 4 and not wall_time < 1 else -1", 1),
        ("1 / (size - 4)", 0),
        ("9 ** 9 ** 9 ** 9", 0),
        ("(-size) ** 0.5", 0),
        ("default", 0),
    ],
)
def test_a_formulas_value(text, score):
    assert Formula(text).score(VALUES) == pytest.approx(score)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("queue_time", "did you mean 'queued_time'"),
        ("__import__('os')", "no function '__import__'"),
        ("size.__class__", "is not allowed here"),
        ("[1] * 9", "is not allowed here"),
        ("project * 9", "is not allowed here"),
        ("project == size", "compare it with text"),
        ("sqrt(1, 2)", "cannot take 2 arguments"),
        ("size +", "is not a formula"),
        ("-" * 900 + "1", "nested"),
        ("1" * 1001, "1,000 characters"),
    ],
)
def test_a_wrong_formula_is_refused_when_it_is_read(text, message):
    with pytest.raises(ValueError, match=message):
        Formula(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("* * * * *", "2027-01-15 12:00"),
        ("*/20 20-23 * * *", "2027-01-15 20:00"),
        ("30 6 * * 0,7", "2027-01-17 06:30"),
        ("0 0 29 2 *", "2028-02-29 00:00"),
    ],
)
def test_a_crons_next_minute(text, expected):
    friday_noon = datetime(2027, 1, 15, 12).timestamp()
    assert Cron(text).next(friday_noon) == datetime.fromisoformat(expected).timestamp()


@pytest.mark.parametrize("text", ["* * * *", "60 * * * *", "* 5-2 * * *", "* * * * mon"])
def test_a_wrong_cron_is_refused(text):
    with pytest.raises(ValueError, match="is not"):
        Cron(text)


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("now", 0),
        ("+90", 1.5),
        ("14:30", 2.5),
        ("9:00", 21),
        ("2027_01_16-12:00", 24),
        ("2027-1-16 12:00", 24),
        ("2027-01-15T12:00Z", 1),
    ],
)
def test_moments_as_people_write_them(text, hours):
    assert parse_moment(text, NOON, STOCKHOLM) == NOON + 3600 * hours


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2027-03-28 02:30", "does not exist"),
        ("2027-10-31 02:30", "ambiguous"),
        ("soon", "not a time"),
    ],
)
def test_a_moment_that_is_not_one_instant_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        parse_moment(text, NOON, STOCKHOLM)


def test_a_recurrence_keeps_its_local_time_across_both_changes():
    daily = Reservation(
        name="r", res_id=1, start=NOON, duration_s=60, cycle_s=86400, zone=str(STOCKHOLM)
    )
    starts = [
        datetime.fromtimestamp(start, STOCKHOLM) for start, _ in islice(daily.windows(0), 365)
    ]
    assert {start.hour for start in starts} == {12}
    assert len({start.date() for start in starts}) == 365
    assert len({start.utcoffset() for start in starts}) == 2
    assert next(daily.windows(starts[200].timestamp() + 59)).start == starts[200].timestamp()
