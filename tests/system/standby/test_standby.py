"""Released nodes wait in the ramdisk, with the likeliest image written ahead."""

import pytest
from support.standby import FROM_DISK, TO_STANDBY, on_standby, run, tell, writes

from cobaltlike.config.imaging import node_share
from cobaltlike.model.demand import ImageUse
from cobaltlike.planner.standby import KEPT_USES, with_use
from cobaltlike.system.standby.watch import SILENCE_S
from cobaltlike.timing.waiting import sleep


class TestStandby:
    def test_a_job_for_the_image_written_ahead_pays_only_for_its_keys_and_the_kexec(self, make):
        world = make()
        run(world)
        world.wait(200)
        assert world.rack.story("n1")[-4:] == [*TO_STANDBY, "write"]
        assert (on_standby(world), world.idle_nodes()) == ({"n1": "debian@1"}, ["n1"])
        assert run(world, user="bob") == FROM_DISK
        assert world.agents.tasks["n1"][-1].written == "disk for any"

    def test_a_job_for_an_entry_image_boots_it_without_another_erase(self, make):
        world = make()
        run(world)
        world.wait(200)
        assert run(world, "default", "bob") == ["off", "on", "build-default", "boot-default"]

    def test_a_site_with_only_entry_images_powers_down(self, make):
        world = make()
        run(world, "default")
        world.wait(200)
        assert world.rack.on == {}

    @pytest.mark.real
    def test_a_quiet_site_powers_down(self, make):
        world = make(pool="standby_time: 1h")
        run(world)
        world.wait(3500)
        assert list(world.rack.on) == ["n1"]
        world.wait(200)
        assert world.rack.on == {}
        assert run(world) == ["on", "agent", "write", *FROM_DISK]

    def test_no_more_stay_on_than_managed_jobs_have_had(self, make):
        world = make(nodes=4)
        run(world)
        run(world, "default", nodes=4)
        world.wait(300)
        assert len(world.rack.on) == len(on_standby(world)) == 1

    @pytest.mark.parametrize(("bound", "count"), [("0", 0), ("3", 3), ("50%", 2), ("all", 4)])
    def test_the_pool_bounds_how_many_stay_on(self, make, bound, count):
        world = make(nodes=4, pool=f"standby: '{bound}'")
        run(world, nodes=4)
        world.wait(300)
        assert len(world.rack.on) == len(on_standby(world)) == count

    @pytest.mark.parametrize("text", ["-1", "101%", "some", "1.5", ""])
    def test_a_bound_that_is_none_is_refused(self, text):
        with pytest.raises(ValueError, match="a number of nodes, a percentage"):
            node_share(text)

    def test_a_pool_that_keeps_disks_keeps_them_on_standby_too(self, make):
        world = make(rebuild="user-change")
        run(world)
        world.wait(200)
        assert run(world) == FROM_DISK
        world.wait(200)
        assert run(world, user="bob") == ["erase", "write", *FROM_DISK]

    def test_it_outlasts_a_restart_of_the_system_daemon(self, make):
        world = make()
        run(world)
        world.wait(200)
        world.restart("system", after_s=600)
        world.wait(200)
        assert run(world, user="bob") == FROM_DISK

    @pytest.mark.parametrize("how", ["down", "power off"])
    def test_an_admin_can_take_it_away(self, make, how):
        world = make()
        run(world, "secret")
        world.wait(200)
        if how == "down":
            world.system.nodes_down(["n1"])
        else:
            world.system.set_power(["n1"], "off")
        world.wait(100)
        assert world.rack.on == {}
        world.system.nodes_up(["n1"])
        assert run(world, user="bob") == [*TO_STANDBY, "write", *FROM_DISK]


class TestLostAgent:
    @pytest.fixture
    def world(self, make):
        world = make()
        run(world)
        world.wait(200)
        world.rack.log.clear()
        return world

    def hang(self, world):
        world.rack.on["n1"].cancel()

    def test_a_silent_node_is_booted_and_erased_again(self, world):
        self.hang(world)
        world.wait(SILENCE_S + 100)
        assert world.rack.story("n1") == ["off", *TO_STANDBY]
        assert run(world, user="bob") == ["write", *FROM_DISK]

    def test_so_is_one_that_has_rebooted(self, world, monkeypatch):
        monkeypatch.setattr("support.fake_agents.RAMDISK_S", 5)
        self.hang(world)
        world.agents.reboot("n1")
        world.wait(20)
        assert world.rack.story("n1") == ["agent", "off", *TO_STANDBY]

    def test_a_job_that_got_it_a_moment_before_loses_no_attempt(self, world):
        self.hang(world)
        jobid = world.submit(by="bob", kernel="debian")
        world.reach(jobid, "running", within_s=SILENCE_S + 100)
        assert world.rack.story("n1") == ["off", *TO_STANDBY, "write", *FROM_DISK]
        assert "n1 has fallen silent on standby; booting it again" in world.timeline(jobid)

    def test_a_node_that_loses_its_agent_twice_is_quarantined(self, world):
        for _ in range(2):
            self.hang(world)
            world.wait(SILENCE_S + 100)
        assert world.quarantined() == ["n1"]
        assert world.node("n1")["reason"] == "has fallen silent on standby again"


class TestWriteAhead:
    def test_a_wrong_guess_costs_only_the_write(self, make):
        world = make()
        run(world)
        world.wait(200)
        assert run(world, "fedora", "bob") == ["write", *FROM_DISK]
        assert writes(world)[2].replaces == "disk for any"

    @pytest.mark.parametrize("after_s", [55, 200], ids=["in the write", "after it"])
    def test_a_private_image_is_erased_before_another_job(self, make, after_s):
        world = make()
        run(world, "secret")
        world.wait(after_s)
        assert len(writes(world)) == 2
        shown = world.called_by("bob", "system").get_resources([{"image": "*", "reason": "*"}])
        assert "secret" not in str(shown)
        assert run(world, user="bob") == ["erase", "write", *FROM_DISK]

    def test_but_not_before_a_job_for_it(self, make):
        world = make()
        run(world, "secret")
        world.wait(200)
        assert run(world, "secret") == FROM_DISK

    def test_a_job_goes_on_with_a_write_that_is_under_way(self, make):
        world = make()
        run(world, "secret")
        world.until(lambda: len(writes(world)) == 2)
        assert run(world, "secret") == ["write", *FROM_DISK]
        assert len(writes(world)) == 2

    @pytest.mark.parametrize(("pool", "erase_s"), [("", 500), ("erase: never", 5)])
    def test_a_private_image_is_no_guess_without_a_quick_erase(self, make, pool, erase_s):
        world = make(pool=pool)
        world.agents.seconds["erase"] = erase_s
        run(world, "secret")
        world.wait(1000)
        assert (list(on_standby(world)), len(writes(world))) == (["n1"], 1)

    def test_there_is_one_guess_for_each_release(self, make):
        world = make()
        run(world)
        world.wait(200)
        tell(world, waiting=(ImageUse("fedora@1", 1),))
        world.wait(200)
        assert (on_standby(world), len(writes(world))) == ({"n1": "debian@1"}, 2)

    def test_the_queue_goes_before_recent_demand(self, make):
        world = make(nodes=3)
        run(world, nodes=3)
        tell(world, waiting=(ImageUse("fedora@1", 2),))
        world.wait(200)
        assert sorted(on_standby(world).values()) == ["debian@1", "fedora@1", "fedora@1"]

    def test_a_newer_version_is_the_likelier(self, make):
        world = make()
        run(world)
        world.image_store.add("debian", added=world.clock.seconds() + 1)
        world.wait(200)
        assert on_standby(world) == {"n1": "debian@2"}

    def test_it_stands_still_while_a_job_is_written(self, make):
        world = make(nodes=2)
        world.agents.seconds["write"] = 100
        run(world)
        world.until(lambda: len(writes(world)) == 2)
        world.submit(kernel="fedora", attrs={"location": "n2"}, seconds=900)
        world.until(lambda: "write" in world.rack.story("n2"))
        assert world.node("n1")["reason"] == "is writing an image ahead: waits for jobs' writes"
        world.until(lambda: on_standby(world) == {"n1": "debian@1"}, within_s=100)

    def test_a_damaged_image_is_not_held_against_the_node(self, make):
        world = make()
        run(world)
        world.agents.failures["debian@1", "write"] = "image", "its digest is wrong"
        world.wait(1000)
        assert (on_standby(world), len(writes(world))) == ({"n1": None}, 2)
        assert run(world, "fedora") == ["write", *FROM_DISK]

    def test_a_failing_disk_is_found_before_a_job_gets_it(self, make):
        world = make()
        run(world)
        world.agents.failures["n1", "write"] = "node", "disk sda failed"
        world.wait(200)
        assert world.quarantined() == ["n1"]


class TestCollecting:
    def test_nodes_that_are_kept_for_a_waiting_job_are_woken_and_written(self, make):
        world = make(nodes=3)
        world.reach(world.submit(seconds=1000), "running")
        jobid = world.submit(3, kernel="secret")
        world.wait(300)
        assert world.rack.story("n2") == world.rack.story("n3") == [*TO_STANDBY, "write"]
        world.reach(jobid, "running")
        assert world.rack.story("n2") == [*TO_STANDBY, "write", *FROM_DISK]

    def test_beyond_the_bound_they_are_woken_only_just_in_time(self, make):
        world = make(nodes=2, pool="standby: 0")
        world.reach(world.submit(seconds=1150), "running")
        world.submit(2, kernel="debian")
        world.wait(600)
        assert world.rack.story("n2") == []
        world.wait(500)
        assert on_standby(world) == {"n2": "debian@1"}

    def test_the_plan_may_overwrite_a_guess_but_only_once(self, make):
        world = make()
        run(world)
        world.wait(200)
        tell(world, n1="fedora@1")
        world.wait(40)
        world.start("scheduler")
        tell(world, n1="secret@1")
        world.wait(40)
        assert on_standby(world) == {"n1": "fedora@1"}

    def test_they_are_powered_down_when_the_job_is_gone(self, make):
        world = make(nodes=2)
        world.reach(world.submit(seconds=1150), "running")
        jobid = world.submit(2, kernel="debian")
        world.wait(200)
        assert list(on_standby(world)) == ["n2"]
        world.queue_manager.del_jobs([{"jobid": jobid}])
        world.wait(700)
        assert list(world.rack.on) == ["n1"]


def test_a_probe_that_hangs_does_not_delay_the_job(make, monkeypatch):
    world = make()
    prompt = world.rack.answers

    async def hanging_until_up(address, image):
        answers = await prompt(address, image)
        await sleep(world.clock, 0 if answers else 5)
        return answers

    monkeypatch.setattr(world.rack, "answers", hanging_until_up)
    jobid = world.submit(kernel="debian")
    world.until(lambda: "n1" in world.rack.up)
    world.reach(jobid, "running", within_s=0.7)


@pytest.mark.limit("Jobs that make up a pool's recent demand", "planner.standby.KEPT_USES")
def test_only_the_latest_jobs_make_up_the_demand():
    uses = tuple(ImageUse("old@1", 1) for _ in range(KEPT_USES - 1))
    assert len(full := with_use(uses, ImageUse("a@1", 1))) == KEPT_USES
    assert with_use(full, ImageUse("b@1", 1)) == (*full[1:], ImageUse("b@1", 1))
