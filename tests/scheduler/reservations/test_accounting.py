import pytest
from support.accounts import kinds, records

HOUR = 3600


def reserve(world, in_s=HOUR, **fields):
    start = int(world.clock.seconds()) + in_s
    spec = {"name": "r", "start": start, "duration": HOUR, "partitions": "n1:n2", **fields}
    world.scheduler.add_reservations([spec])
    return start


def logged(world):
    return records(world, "reservation-")


@pytest.mark.real
def test_a_reservation_is_made_begins_and_finishes(world):
    start = reserve(world, users="alice:bob", project="fusion")
    world.wait(HOUR - 10)
    assert kinds(logged(world)) == "Y"
    world.wait(10)
    world.restart("scheduler")
    assert kinds(logged(world)) == "Y B"
    world.wait(HOUR)
    assert kinds(found := logged(world)) == "Y B K F"
    assert (found[2].subject, found[0].fields["stime"]) == ("1", "None")
    assert found[2].fields == {
        **dict.fromkeys(["Resource_List.nodect", "Resource_List.nproc"], "2"),
        **dict.fromkeys(["users", "authorized_users"], "alice:bob"),
        **dict.fromkeys(["start", "stime"], str(start)),
        **dict.fromkeys(["end", "etime"], str(start + HOUR)),
        "account": "fusion",
        "active_id": "1",
        "ctime": str(start - HOUR),
        "duration": "3600",
        "exec_host": "n1:n2",
        "name": "r",
        "queue": "R.r",
        "requester": "Scheduler",
        "resource": "NOTSET",
    }
    assert list(world.lives["scheduler"].component._db.counters) == ["res_id"]


@pytest.mark.real
def test_one_that_passed_while_the_scheduler_was_down_is_still_charged(world):
    start = reserve(world)
    world.restart("scheduler", after_s=3 * HOUR)
    assert kinds(found := logged(world)) == "Y B K F"
    assert [found[2].fields[key] for key in ("stime", "etime")] == [str(start), str(start + HOUR)]


def test_one_that_is_released_ends_early(world):
    start = reserve(world, in_s=0)
    world.wait(100)
    world.scheduler.del_reservations([{"name": "r"}])
    assert kinds(found := logged(world)) == "Y B k K F"
    assert found[3].fields["etime"] == str(start + 100)


def test_one_that_is_put_off_has_two_active_periods(world):
    start = reserve(world, in_s=0)
    world.scheduler.set_reservations([{"name": "r"}], {"start": start + 100})
    world.wait(100)
    assert kinds(found := logged(world)) == "Y B K YA B"
    assert [record.fields["active_id"] for record in found] == list("11122")


@pytest.mark.real
def test_each_window_of_a_recurring_one_has_its_own_id(world):
    reserve(world, in_s=0, cycle=2 * HOUR)
    world.wait(2 * HOUR)
    assert [r.kind + r.subject for r in logged(world)] == ["Y1", "B1", "K1", "F1", "Y2", "B2"]
