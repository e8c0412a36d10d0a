"""Standby meets outages, changed settings, reservations and large pools."""

import pytest
from msgspec import to_builtins
from msgspec.structs import replace
from support.standby import FROM_DISK, TO_STANDBY, on_standby, restart_with, run, tell, writes

from cobaltlike.config.imaging import Erase
from cobaltlike.faults import Unavailable
from cobaltlike.model.reservations import Booking
from cobaltlike.system.standby import reconciler
from cobaltlike.system.standby.watch import SILENCE_S
from cobaltlike.timing.waiting import sleep

LOST_S = SILENCE_S + 100  # Until a node that has fallen silent is on standby again.


def hang(world, *names):
    for name in names:
        world.rack.on[name].cancel()


def book(world, image, for_s=3000):
    world.kill("scheduler")
    now = world.clock.seconds()
    booking = Booking("class", now, now, now + for_s, "R.class", image)
    world.system.set_bookings(to_builtins({"n1": booking}))


def stuck_in_a_write(world):
    run(world)
    world.until(lambda: len(writes(world)) == 2)
    world.image_store.down = True


def keep_telling(world, seconds, **planned):
    for _ in range(seconds // 30):
        tell(world, **planned)
        world.wait(30)


class TestLostAgents:
    def test_a_new_agent_does_not_inherit_the_silence_of_the_last(self, make, monkeypatch):
        world = make(pool="erase: never")
        prompt = world.agents.poll

        async def over_a_network(name, report):
            await sleep(world.clock, 0.01)
            return await prompt(name, report)

        monkeypatch.setattr(world.agents, "poll", over_a_network)
        run(world)
        world.wait(200)
        hang(world, "n1")
        world.wait(LOST_S)
        assert (world.quarantined(), list(on_standby(world))) == ([], ["n1"])

    def test_two_breaks_in_the_network_get_no_node_blamed(self, make, monkeypatch):
        world = make(nodes=3)
        run(world, nodes=3)
        world.wait(200)
        prompt, away_until = world.agents.poll, 0

        async def unless_away(name, report):
            await sleep(world.clock, int(name[1]))  # So that they are not in step.
            if world.clock.seconds() < away_until:
                raise Unavailable("no route to the head")
            return await prompt(name, report)

        monkeypatch.setattr(world.agents, "poll", unless_away)
        for _ in range(2):
            away_until = world.clock.seconds() + 60
            world.wait(200)
        assert world.idle_nodes() == ["n1", "n2", "n3"]

    def test_a_loss_that_others_shared_does_not_count(self, make):
        world = make(nodes=2)
        run(world, nodes=2)
        world.wait(200)
        for names in (["n1", "n2"], ["n1"]):
            hang(world, *names)
            world.wait(LOST_S)
        assert world.idle_nodes() == ["n1", "n2"]

    def test_nodes_that_keep_losing_their_agents_are_not_booted_for_ever(self, make):
        world = make(nodes=2)
        plan = {"n1": "gone@1", "n2": "gone@1"}
        for _ in range(2):
            keep_telling(world, 150, **plan)
            hang(world, "n1", "n2")
        keep_telling(world, 300, **plan)
        assert (world.rack.on, world.idle_nodes()) == ({}, ["n1", "n2"])

    def test_an_image_that_kills_the_agent_gets_no_node_blamed(self, make):
        world = make()
        for count in (1, 2):
            while len(writes(world)) < count:
                tell(world, n1="debian@1")
                world.wait(10)
            hang(world, "n1")
        keep_telling(world, 300, n1="debian@1")
        assert (on_standby(world), len(writes(world))) == ({"n1": None}, 2)


class TestStoreAway:
    def test_a_quiet_site_still_powers_down(self, make):
        world = make(pool="standby_time: 5m, idle_time: 1m")
        stuck_in_a_write(world)
        world.wait(400)
        assert (world.rack.on, world.idle_nodes()) == ({}, ["n1"])

    def test_the_bound_still_holds(self, make):
        world = make(nodes=2, pool="standby: 1")
        stuck_in_a_write(world)
        keep_telling(world, 60, n2="fedora@1")
        assert list(world.rack.on) == ["n2"]


class TestChangedSettings:
    @pytest.mark.parametrize("after_s", [55, 200], ids=["in the write", "after it"])
    def test_a_pool_that_begins_to_erase_erases_what_lies_under_a_write(self, make, after_s):
        world = make(pool="erase: never")
        run(world)
        world.wait(after_s)
        assert len(writes(world)) == 2
        restart_with(world, erase=Erase.ZEROS)
        assert run(world, user="bob") == ["erase", "write", *FROM_DISK]

    def test_without_the_agent_standby_nodes_are_powered_off(self, make):
        world = make()
        run(world)
        world.wait(200)
        world.settings = replace(world.settings, system=replace(world.settings.system, agent=None))
        world.agents.silent.add("n1")
        world.restart("system")
        world.wait(400)
        assert (world.rack.on, world.idle_nodes()) == ({}, ["n1"])


def test_a_write_ahead_ends_the_last_users_right_to_the_disk(make):
    world = make(rebuild="user-change", pool="erase: never")
    run(world, "fedora")
    keep_telling(world, 120, n1="debian@1")
    world.start("scheduler")
    jobid = world.submit(by="bob", kernel="debian")
    world.until(lambda: world.rack.story("n1")[-1] == "configure")
    world.queue_manager.del_jobs([{"jobid": jobid}])
    world.wait(200)
    assert "write" in run(world)


class TestReservations:
    def test_a_node_is_written_again_after_each_job(self, make):
        world = make()
        book(world, "debian")
        for _ in range(2):
            world.wait(200)
            assert on_standby(world) == {"n1": "debian@1"}
            number = world.add_group(["n1"], kernel="debian@1")
            world.until(lambda n=number: world.group(n)["phase"] == "terminated")
            world.system.wait_process_groups([{"id": number}])

    def test_even_beyond_the_bound_a_node_boots_only_once_after_a_job(self, make):
        world = make(pool="standby: 0")
        jobid = world.submit(kernel="debian")
        world.reach(jobid, "running")
        book(world, "debian")
        world.rack.log.clear()
        world.wait(300)
        assert world.rack.story("n1") == ["off", *TO_STANDBY, "write"]

    def test_no_guess_holds_up_the_deploy_of_an_entry_image(self, make):
        world = make()
        stuck_in_a_write(world)
        book(world, "default")
        world.wait(300)
        assert world.node("n1")["phase"] == "warm"


def test_the_rest_of_a_write_ahead_is_not_counted_as_the_time_to_boot(make):
    world = make()
    world.agents.seconds["write"] = 200
    run(world)
    world.until(lambda: len(writes(world)) == 2)
    world.wait(10)
    run(world)
    assert max(world.lives["system"].component._parts.db.images["default/debian@1"].extras_s) < 20


def test_a_stream_of_changes_in_a_large_pool_costs_few_steps(make, monkeypatch):
    monkeypatch.setattr(reconciler, "_PAUSE_PER_NODE_S", 0.2)  # As if they were 1,000.
    world = make(nodes=5, pool="erase: never")
    run(world, "secret", nodes=5)
    world.wait(200)
    listings, listing = [], world.image_store.get_managed_images
    world.image_store.get_managed_images = lambda: listings.append(1) or listing()
    for _ in range(20):
        tell(world)
        world.wait(0.1)
    assert 1 <= len(listings) <= 3
