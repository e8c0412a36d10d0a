"""Asking when nodes are free stays cheap, and keeps no job from starting."""

import pytest
from support.reserving import HOUR, Reserver, allowing
from twisted.internet.defer import Deferred, DeferredLock

from cobaltlike.component.store.store import Store
from cobaltlike.faults import Fault
from cobaltlike.scheduler.reservations.placement import Placement
from cobaltlike.timing.waiting import sleep

DAY = 24 * HOUR


def test_jobs_start_while_many_ask_and_somebody_reserves(make_world, clock, monkeypatch):
    class Worker:
        """Takes a minute for each calendar."""

        def __init__(self):
            self.lock = DeferredLock()

        async def run(self, work):
            async with self.lock:
                if getattr(work, "__func__", None) is Placement.starts:
                    await sleep(clock, 60)
                return work()

    monkeypatch.setattr(Store, "another_worker", lambda store: Worker())
    world = make_world(scheduler=allowing())
    scheduler = world.called_by("bob", "scheduler")
    spec = {"nodecount": 1, "duration": HOUR}
    asked = [Deferred.fromCoroutine(scheduler.call("get_free_times", spec)) for _ in range(3)]
    world.wait(1)
    began = clock.seconds()
    Reserver(world, "alice").reserve()
    world.reach(world.submit(), "starting")
    assert clock.seconds() - began < 10
    world.until(lambda: all(one.called for one in asked))


@pytest.mark.parametrize("days", [0, 100, 2000])
def test_the_gaps_of_a_recurring_reservation_are_found_however_far_ahead(world, days):
    admin = Reserver(world, "root")
    admin.scheduler = world.scheduler
    admin.reserve(nodes=4, at=0, cycle=2 * HOUR)
    starts = admin.free(4, start=admin.zero + days * DAY)
    assert starts[:2] == [(days * DAY + hours * HOUR,) * 2 for hours in (1, 3)]
    assert admin.free(4, HOUR + 60, start=admin.zero + days * DAY) == []


def test_an_admin_is_not_offered_a_project_that_setres_refuses(world):
    world.queue_manager.add_project("optics", {})
    with pytest.raises(Fault, match="there is no project 'optic'"):
        world.scheduler.get_free_times({"nodecount": 1, "duration": HOUR, "project": "optic"})
