"""No job finds parts of an image that its user may not use."""

import pytest
from msgspec import to_builtins
from support.standby import FROM_DISK, TO_STANDBY, on_standby, restart_with, run, writes

from cobaltlike.config.imaging import Erase
from cobaltlike.model.reservations import Booking
from cobaltlike.system.deploy import step_choice

ERASED = ["erase", "write", *FROM_DISK]
WRITTEN = ["write", *FROM_DISK]
ENTRY_IMAGE = ["off", "on", "build-default", "boot-default"]


def guessed(world, image="debian", after_s=70):
    """After 55 seconds the guess is half written."""
    run(world, image)
    world.wait(after_s)
    if after_s > 55:
        world.until(lambda: on_standby(world))
    assert len(writes(world)) == 2
    return world


def unshare(world):
    world.image_store.shared.remove("debian")


def remove(world):
    del world.image_store.images["debian@1"]


def erases(world):
    return [task for task in world.agents.tasks["n1"] if task.action == "erase"]


class TestWithdrawnGuess:
    @pytest.mark.parametrize(("withdraw", "after_s"), [(unshare, 70), (remove, 70), (unshare, 55)])
    def test_it_is_erased_for_a_job_that_comes_at_once(self, make, withdraw, after_s):
        withdraw(world := guessed(make(), after_s=after_s))
        assert run(world, "fedora", "bob") == ERASED

    def test_and_for_an_entry_image(self, make):
        unshare(world := guessed(make()))
        assert run(world, "default", "bob") == ["erase", *ENTRY_IMAGE]

    def test_but_not_for_its_owner(self, make):
        unshare(world := guessed(make()))
        assert run(world, "fedora") == WRITTEN

    def test_without_the_image_store_any_guess_is_erased(self, make):
        world = guessed(make())
        world.image_store.down = True
        assert run(world, "default", "bob") == ["erase", *ENTRY_IMAGE]

    def test_it_is_remembered_while_the_node_is_off(self, make):
        world = guessed(make(), after_s=55)
        world.until(lambda: on_standby(world))
        world.system.set_power(["n1"], "off")
        world.wait(10)
        world.restart("system")
        unshare(world)
        assert run(world, "fedora", "bob") == ["on", "agent", *ERASED]

    def test_and_after_a_write_that_failed(self, make):
        world = guessed(make(), after_s=55)
        world.agents.failures["debian@1", "write"] = "image", "its digest is wrong"
        world.until(lambda: on_standby(world) == {"n1": None})
        unshare(world)
        assert run(world, "fedora", "bob") == ERASED

    @pytest.mark.parametrize("is_public", [True, False])
    def test_a_spare_is_judged_in_the_same_way(self, make, is_public):
        world = make(nodes=2)
        run(world, nodes=2)
        world.until(lambda: list(on_standby(world).values()) == ["debian@1"] * 2)
        if not is_public:
            unshare(world)
        world.agents.failures["n1", "write"] = "node", "disk sda failed"
        world.rack.log.clear()
        jobid = world.submit(by="bob", kernel="fedora")
        assert world.reach(jobid, "running")["location"] == ["n2"]
        assert "n2 takes its place" in str(world.timeline(jobid))
        assert world.rack.story("n2") == (WRITTEN if is_public else ERASED)

    @pytest.mark.parametrize("is_public", [True, False])
    def test_and_so_is_a_reservations_node(self, make, is_public):
        world = guessed(make())
        if not is_public:
            unshare(world)
        world.kill("scheduler")
        world.rack.log.clear()
        now = world.clock.seconds()
        booking = Booking("class", now, now, now + 3000, "R.class", "default")
        world.system.set_bookings(to_builtins({"n1": booking}))
        world.until(lambda: world.node("n1")["phase"] == "warm")
        assert world.rack.story("n1") == ([] if is_public else ["erase"]) + ENTRY_IMAGE


class TestKeptDisks:
    def test_a_user_who_lost_an_image_does_not_find_it_under_their_next(self, make):
        world = make(rebuild="user-change")
        world.image_store.shared.add(("secret", "bob"))
        run(world, "secret", "bob")
        world.wait(60)
        assert run(world, "debian", "bob") == WRITTEN
        world.wait(60)
        world.image_store.shared.remove(("secret", "bob"))
        assert run(world, "debian", "bob") == ERASED

    def test_a_disk_is_not_handed_on_with_a_private_image_under_a_public_one(self, make):
        world = make(rebuild="image-change")
        for image in ("secret", "debian"):
            run(world, image)
            world.wait(60)
        assert run(world, "debian", "bob") == ERASED
        world.wait(60)
        assert run(world, "debian") == FROM_DISK

    def test_the_record_of_a_disks_images_stays_small(self, make, monkeypatch):
        monkeypatch.setattr(step_choice, "_MOST_IMAGES_ON_A_DISK", 1)
        world = make(rebuild="user-change")
        run(world)
        assert "erase" not in run(world, "fedora")
        assert "erase" in run(world, "secret")


class TestPoolThatNeverErases:
    def test_only_the_disk_of_an_earlier_private_guess_is_erased(self, make):
        world = guessed(make(), "secret")
        restart_with(world, erase=Erase.NEVER)
        assert run(world, "debian", "bob") == ERASED
        assert erases(world)[-1].only == ("disk for any",)
        world.wait(200)
        assert run(world, "fedora") == WRITTEN

    def test_so_is_that_of_a_withdrawn_one(self, make):
        unshare(world := guessed(make(pool="erase: never")))
        assert run(world, "fedora", "bob") == ERASED
        assert [task.only for task in erases(world)] == [("disk for any",)]
        assert not writes(world)[2].is_erased  # The next image may go to another disk.

    def test_a_job_that_is_deleted_in_the_erase_leaves_it_to_the_next(self, make):
        unshare(world := guessed(make(pool="erase: never, standby_time: 2m")))
        world.agents.seconds["erase"] = 30
        jobid = world.submit(by="bob", kernel="fedora")
        world.until(lambda: erases(world))
        world.queue_manager.del_jobs([{"jobid": jobid}])
        world.until(lambda: not world.rack.on)
        assert run(world, "fedora", "bob") == [*TO_STANDBY, *WRITTEN]


def test_a_job_for_the_guess_asks_the_store_nothing_more(make):
    world = guessed(make())
    asked, call = [], world.image_store.call
    world.image_store.call = lambda method, *a, **k: asked.append(method) or call(method, *a, **k)
    assert run(world, user="bob") == FROM_DISK
    assert "resolve_image" in asked
    assert "usable_images" not in asked
