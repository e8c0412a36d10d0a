"""Maintenance that overlaps reservations, and what their users are told."""

import pytest
from msgspec.structs import replace
from support.reserving import HOUR, Reserver, allowing

from cobaltlike.config.mail import MailSettings
from cobaltlike.faults import Fault
from cobaltlike.queue_manager.mail import smtp


@pytest.fixture
def world(make_world):
    return make_world(scheduler=allowing(max_unused="10m"))


@pytest.fixture
def alice(world):
    return Reserver(world, "alice")


def repair(alice, nodes="n1:n2:n3:n4", at=HOUR, duration=HOUR, **fields):
    spec = {"name": "repair", "start": alice.zero + at, "duration": duration, "partitions": nodes}
    alice.world.scheduler.add_reservations([spec | {"maintenance": True} | fields])


@pytest.mark.real
def test_a_users_reservation_loses_that_time_and_keeps_the_rest(world, alice):
    alice.reserve(duration=4 * HOUR)
    repair(alice, at=HOUR + 300)
    (notice,) = alice.notices()
    assert notice.startswith("reservation r loses n[1-2] to maintenance repair from 20")
    assert "maintenance 'repair' overrides reservation 'r'" in world.scheduler.check_reservations()
    assert Reserver(world, "bob").notices() == []
    world.wait(HOUR + 1000)
    booking = world.lives["scheduler"].component._db.nodes["n1"].booking
    assert booking.name == "repair"
    job = world.reach(world.submit(2, queue="R.r"), "starting")
    assert job["events"][-1]["time"] == pytest.approx(alice.zero + 2 * HOUR + 300, abs=1)


def test_one_by_count_moves_to_other_nodes(alice):
    alice.reserve()
    repair(alice, "n1")
    assert alice.shown()["partitions"] == "n2:n3"
    assert "was moved off n1; it now has n[2-3]" in alice.notices()[-1]


@pytest.mark.real
def test_it_is_whole_again_when_the_maintenance_is_called_off(world, alice):
    alice.reserve(partitions="n1:n2")
    repair(alice)
    assert alice.change(duration=HOUR / 2)
    world.scheduler.release_reservations([{"name": "repair"}])
    assert alice.notices()[1:] == ["reservation r no longer loses nodes to maintenance repair"]
    assert world.reach(world.submit(2, queue="R.r"), "done")["location"] == ["n1", "n2"]


def test_an_admins_reservation_is_overridden_only_on_request_and_only_by_maintenance(world, alice):
    course = {"name": "course", "start": alice.zero + HOUR, "duration": HOUR, "nodecount": 2}
    world.scheduler.add_reservations([course | {"users": "alice", "cycle": 5 * HOUR}])
    alice.reserve()
    with pytest.raises(Fault, match=r"overlap reservation 'course'.*add --override"):
        repair(alice)
    with pytest.raises(Fault, match="only maintenance may override"):
        repair(alice, maintenance=False, override=True)
    with pytest.raises(Fault, match="overlap reservation 'r'"):
        repair(alice, "n3", maintenance=False)
    assert alice.notices() == []
    repair(alice, override=True)
    assert sorted(text.split()[1] for text in alice.notices()) == ["course", "r"]
    world.system.nodes_down(["n1"])
    assert alice.shown("course")["partitions"] == "n1:n2"


def test_a_notice_is_mailed_once_through_restarts_and_shown_for_some_days(
    world, alice, monkeypatch
):
    sent = []
    monkeypatch.setattr(smtp.MailServer, "send", lambda server, mail: sent.append(mail))
    world.settings = replace(world.settings, mail=MailSettings("127.0.0.1"))
    alice.reserve(at=0)
    world.restart("queue-manager")
    world.wait(10)
    notices = world.lives["scheduler"].component._reservations._notices
    notices.reconciler.stop()  # As if it died between the commit and the call.
    world.wait(700)
    assert (len(alice.notices()), sent) == (1, [])
    for _ in range(2):
        world.restart("scheduler")
        world.wait(20)
    assert [(mail.to, mail.body) for mail in sent] == [("alice", f"Your {alice.notices()[0]}.\n")]
    world.clock.advance(4 * 24 * HOUR)
    world.wait(20)
    assert alice.notices() == []


@pytest.mark.limit(
    "Notices about one user's reservations", "scheduler.reservations.notices.KEPT_NOTICES"
)
def test_the_oldest_notices_go(world, alice):
    alice.reserve(partitions="n1")
    spec = {"duration": 10, "partitions": "n1", "maintenance": True}
    starts = {f"m{number}": alice.zero + HOUR + 10 * number for number in range(101)}
    *specs, last = (spec | {"name": name, "start": start} for name, start in starts.items())
    world.scheduler.add_reservations(specs)
    assert (len(alice.notices()), "maintenance m0 " in alice.notices()[0]) == (100, True)
    world.scheduler.add_reservations([last])
    assert (len(alice.notices()), "maintenance m1 " in alice.notices()[0]) == (100, True)
