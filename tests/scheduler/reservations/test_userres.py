"""The call that Cobalt's userres makes: the start that it saw, plus the cycle in seconds."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from support.world import ADMIN

DAY = 86400


def at(month, day, hour=9):
    return datetime(2027, month, day, hour, tzinfo=ZoneInfo("Europe/Stockholm")).timestamp()


def daily(world, start):
    spec = {"name": "d", "start": start, "duration": 3600, "cycle": DAY, "partitions": "n1"}
    world.scheduler.add_reservations(
        [spec | {"users": "alice:root", "timezone": "Europe/Stockholm"}]
    )


def window(world):
    (one,) = world.scheduler.get_reservations([{"start": "*", "res_id": "*"}])
    return one["start"], one["res_id"]


@pytest.mark.parametrize("caller", ["alice", ADMIN])
@pytest.mark.parametrize(("month", "day"), [(3, 27), (10, 30), (6, 1)])
def test_it_keeps_the_local_time_and_gets_a_new_id_whoever_calls(world, caller, month, day):
    daily(world, at(month, day))
    for _ in range(2):  # The client repeats a call that it has no answer to.
        updates = {"start": at(month, day) + DAY}
        world.called_by(caller, "scheduler").set_reservations([{"name": "d"}], updates)
        assert window(world) == (at(month, day + 1), 2)


def test_an_admin_can_still_set_any_start(world):
    daily(world, at(3, 27))
    world.scheduler.set_reservations([{"name": "d"}], {"start": at(3, 28, 10), "defer": False})
    assert window(world) == (at(3, 28, 10), 1)
    world.scheduler.set_reservations([{"name": "d"}], {"start": at(3, 29, 8)})
    assert window(world) == (at(3, 29, 8), 1)
