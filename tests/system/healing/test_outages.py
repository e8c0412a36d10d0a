"""The site's trouble makes jobs wait. It fails none of them, and blames no node."""

import pytest
from support.world import IMAGES

from cobaltlike.faults import Unavailable


def finish(world, *arguments, **fields):
    return world.reach(world.submit(*arguments, **fields), "done")


def all_complete_once(world, jobids, before=0):
    for jobid in jobids:
        assert world.reach(jobid, "done")["outcome"] == "completed", world.timeline(jobid)
    started = [int(task.env["COBALT_JOBID"]) for task in world.forker.started[before:]]
    assert sorted(started) == sorted(jobids)
    world.until(lambda: len(world.idle_nodes()) == len(world.rack.macs), within_s=1500)
    assert world.outages() == {}


class TestBootFolder:
    @pytest.mark.parametrize("leaves_a_mount_point", [False, True])
    def test_jobs_wait_while_it_is_away(self, world, leaves_a_mount_point):
        jobids = [world.submit(3, 5) for _ in range(3)]
        world.reach(jobids[0], "running")
        away = world.links.rename(world.folder / "away")
        if leaves_a_mount_point:
            world.links.mkdir()
        world.wait(60)
        jobids.append(world.submit(3, 5))
        assert f"the boot folder {world.links} is away" in world.outages()["boot-files"]
        away.replace(world.links)
        all_complete_once(world, jobids)

    def test_an_absence_longer_than_a_build_and_across_a_restart_fails_no_job(self, world):
        away = world.links.rename(world.folder / "away")
        world.restart("system")
        jobid = world.submit(4)
        world.wait(700)
        assert world.quarantined() == []
        away.replace(world.links)
        all_complete_once(world, [jobid])

    def test_a_link_that_cannot_be_written_costs_neither_the_job_nor_the_node(self, world):
        (obstacle := world.links / "01-02-00-00-00-00-00").mkdir()
        assert finish(world)["outcome"] == "completed"
        assert world.node("n1")["status"] == "unavailable"
        assert "cannot point" in world.outages()["boot-files"]
        obstacle.rmdir()
        world.until(lambda: len(world.idle_nodes()) == 4)

    @pytest.mark.parametrize("remedy", ["put it back", "choose another"])
    def test_a_job_whose_image_is_gone_is_held_with_that_reason(self, world, remedy):
        jobid = world.submit(kernel="experimental", user_hold=True)
        away = (world.links / "boot-experimental").rename(world.folder / "away")
        world.queue_manager.set_jobs([{}], {"user_hold": False})
        world.wait(60)
        job = world.job(jobid)
        assert (job["state"], world.rack.log, len(world.idle_nodes())) == ("admin_hold", [], 4)
        assert "image experimental (from -k 'kernel' flag) does not exist" in job["reason"]
        if remedy == "put it back":
            away.rename(world.links / "boot-experimental")
        else:
            world.called_by("alice").set_jobs([{}], {"kernel": "default"})
        all_complete_once(world, [jobid])

    def test_a_node_that_is_down_is_not_left_pointing_at_a_build(self, world):
        jobid = world.submit()
        world.wait(10)
        away = world.links.rename(world.folder / "away")
        world.queue_manager.del_jobs([{"jobid": jobid}])
        world.reach(jobid, "done")
        world.system.nodes_down(["n1"])
        world.wait(10)
        world.restart("system")
        world.system.set_power(["n1"], "on")
        world.wait(10)
        assert "n1" not in world.rack.on
        away.replace(world.links)
        world.wait(10)
        assert (world.rack.link("n1"), world.outages()) == ("boot-default", {})

    def test_a_predeploy_that_it_has_held_up_leaves_a_node_that_is_down_alone(self, world):
        away = world.links.rename(world.folder / "away")
        window = {"start": world.clock.seconds() + 100, "duration": 600, "kernel": "default"}
        world.scheduler.add_reservations([{"name": "r", "partitions": "n1", **window}])
        world.until(lambda: world.node("n1")["phase"] == "cycling")
        world.system.nodes_down(["n1"])
        world.wait(60)
        away.replace(world.links)
        world.wait(300)
        assert world.rack.log == []

    def test_an_image_that_goes_during_the_build_holds_its_job_too(self, world):
        jobid = world.submit(kernel="experimental")
        world.wait(10)
        (world.links / "boot-experimental").unlink()
        assert "does not exist" in world.reach(jobid, "admin_hold")["reason"]
        assert world.quarantined() == []


class TestBuilds:
    @pytest.mark.first_case
    @pytest.mark.parametrize("images", [IMAGES, ["default"]])
    @pytest.mark.parametrize("lasts_s", [400, 620, 1000, 2500])
    def test_an_image_that_has_just_worked_is_not_blamed(self, make_world, images, lasts_s):
        world = make_world(nodes=8, images=images)
        finish(world, 6, 1)
        world.rack.broken |= set(IMAGES)
        jobids = [world.submit(6, 1) for _ in range(3)]
        world.wait(lasts_s)
        assert world.quarantined() == []
        assert "no node of pool default comes up" in world.outages()["builds"]
        world.rack.broken = {"broken"}
        all_complete_once(world, jobids, before=1)

    @pytest.mark.first_case
    @pytest.mark.parametrize("lasts_s", [590, 1500])
    @pytest.mark.parametrize("image", ["default", "experimental"])
    def test_nor_is_one_that_has_had_no_chance_yet(self, make_world, image, lasts_s):
        world = make_world(nodes=6)
        world.rack.broken |= set(IMAGES)
        jobid = world.submit(6, 1, kernel=image)
        world.wait(lasts_s)
        world.rack.broken = {"broken"}
        all_complete_once(world, [jobid])

    def test_nodes_that_were_the_first_to_meet_it_are_excused(self, world):
        finish(world, 1, 1)
        world.rack.broken |= set(IMAGES)
        jobid = world.submit()
        world.until(world.outages)
        assert (world.quarantined(), world.node("n1")["status"]) == ([], "unavailable")
        world.rack.broken = {"broken"}
        all_complete_once(world, [jobid], before=1)

    def test_a_build_with_a_head_start_is_no_proof_that_builds_work(self, make_world):
        world = make_world(nodes=8)
        first = world.submit(1, 1100)
        world.wait(60)
        second = world.submit(7, 5)
        world.reach(first, "running")
        world.rack.faults.update(dict.fromkeys(world.rack.macs, "no-boot"))
        world.wait(700)
        assert (world.quarantined(), list(world.outages())) == ([], ["builds"])
        world.rack.faults.clear()
        all_complete_once(world, [first, second])

    def test_dead_nodes_that_fail_together_are_found_out_in_the_end(self, world):
        finish(world, 1, 1)
        world.rack.faults.update(n1="dead", n2="dead")
        assert finish(world, 2)["outcome"] == "completed"
        world.until(lambda: world.quarantined() == ["n1", "n2"])
        assert world.outages() == {}

    def test_the_only_image_is_blamed_again_once_it_has_changed(self, make_world):
        world = make_world(nodes=6, images=["default"])
        finish(world, 1, 1)
        (world.links / "build-default").write_text("LABEL x\n  KERNEL typo\n  APPEND ro\n")
        world.rack.broken.add("default")
        assert finish(world, 6)["reason"].startswith("image default does not work")

    @pytest.mark.first_case
    @pytest.mark.parametrize("script", ["prologue", "epilogue"])
    def test_a_script_of_the_sites_that_fails_everywhere_is_an_outage(self, make_world, script):
        world = make_world(pool=f"{script}: /p")
        world.scripts.fails = lambda argv, env: True
        jobids = [world.submit(3, 1) for _ in range(2)]
        world.wait(1200)
        assert (world.quarantined(), list(world.outages())) == ([], [script])
        world.scripts.fails = lambda argv, env: False
        all_complete_once(world, jobids)

    def test_files_of_an_image_that_are_away_are_no_change(self, make_world):
        world = make_world(nodes=6, images=["default"])
        (kernel := world.folder / "vmlinuz").touch()
        world.restart("system")
        finish(world, 1, 1)
        away = kernel.rename(world.folder / "away")
        world.rack.broken.add("default")
        jobid = world.submit(6, 1)
        world.wait(1000)
        away.rename(kernel)
        world.rack.broken.clear()
        all_complete_once(world, [jobid], before=1)

    def test_two_dead_nodes_are_no_outage_for_long_where_no_job_builds(self, make_world):
        world = make_world(rebuild="user-change")
        finish(world, 4, 1)
        world.rack.faults.update(n1="dead", n2="dead")
        world.rack.up -= {"n1", "n2"}
        assert finish(world, 2, 1)["outcome"] == "completed"
        world.until(lambda: world.quarantined() == ["n1", "n2"], within_s=3000)
        assert world.outages() == {}

    def test_nodes_that_are_taken_down_are_no_evidence(self, world):
        world.rack.cut_off = {"power"}
        world.submit(4)
        world.until(world.outages)
        world.system.nodes_down(list(world.rack.macs))
        assert world.outages() == {}

    def test_a_start_whose_reply_was_lost_is_not_repeated_after_a_long_absence(self, make_world):
        world = make_world(settings="launch_timeout: 30")
        start = world.forker._start

        def start_and_go(task):
            start(task)
            world.forker.down, world.forker._start = True, start
            raise Unavailable("forker went away during the call")

        world.forker._start = start_and_go
        jobid = world.submit(seconds=600)
        world.wait(400)
        assert "forker is not running" in world.outages()["forker"]
        world.forker.down = False
        all_complete_once(world, [jobid])

    def test_a_job_that_the_forker_refuses_waits_and_the_cause_is_named(self, make_world):
        world = make_world(settings="launch_timeout: 30")
        start = world.forker._start

        def refuse(task):
            raise Unavailable("forker: No space left on device")

        world.forker._start = refuse
        jobid = world.submit()
        world.wait(200)
        assert "No space left" in world.outages()["forker"]
        assert "requeued: could not start" in world.timeline(jobid)
        world.forker._start = start
        all_complete_once(world, [jobid])

    def test_a_job_outwaits_the_forker(self, make_world):
        world = make_world(settings="launch_timeout: 30")
        world.forker.down = True
        jobid = world.submit()
        world.wait(900)
        world.forker.down = False
        all_complete_once(world, [jobid])


class TestReach:
    @pytest.fixture
    def world(self, make_world):
        return make_world(nodes=8, pool="lost_after: 60")

    @pytest.mark.first_case
    @pytest.mark.parametrize("with_power", [True, False], ids=["all", "data network only"])
    @pytest.mark.parametrize("sizes", [[1], [8], [2, 2, 4, 3, 3]], ids=str)
    def test_running_jobs_go_on_while_the_rack_is_out_of_reach(self, world, sizes, with_power):
        jobids = [world.submit(size, 900) for size in sizes]
        world.reach(jobids[0], "running")
        world.wait(30)
        world.rack.cut_off = {*world.rack.macs, *["power"] * with_power}
        world.wait(400)
        assert (world.forker.signals, world.quarantined()) == ([], [])
        world.until(lambda: "network" in world.outages(), within_s=100)
        world.rack.cut_off = set()
        all_complete_once(world, jobids)

    @pytest.mark.first_case
    @pytest.mark.parametrize("neighbours", ["building", "reserved next week", "switched on"])
    def test_a_lone_running_job_goes_on_whatever_its_neighbours_do(self, world, neighbours):
        jobids = [world.submit(1, 900)]
        world.reach(jobids[0], "running")
        if neighbours == "building":
            jobids += [world.submit(7, 5) for _ in range(2)]
        elif neighbours == "switched on":
            world.system.set_power(["n2"], "on")
        else:
            window = {"start": world.clock.seconds() + 7 * 86400, "duration": 600}
            world.scheduler.add_reservations([{"name": "r", "nodecount": 8, **window}])
        world.rack.cut_off = set(world.rack.macs)
        world.wait(400)
        assert (world.forker.signals, world.quarantined()) == ([], [])
        world.rack.cut_off = set()
        all_complete_once(world, jobids)

    def test_a_dead_node_is_found_out_though_the_first_witness_is_dead_too(self, world):
        jobid = world.submit(1, 1100, attrs={"on_node_loss": "fail"})
        world.reach(jobid, "running")
        world.rack.faults.update(n1="dead", n2="dead")
        world.rack.up.clear()
        assert world.reach(jobid, "done", within_s=700)["reason"].startswith("n1 stopped answering")
        world.until(lambda: world.quarantined() == ["n1", "n2"], within_s=1000)

    def test_jobs_that_start_and_end_meanwhile_wait(self, world):
        jobids = [world.submit(3, 30) for _ in range(4)]
        world.reach(jobids[0], "running")
        world.rack.cut_off = {*world.rack.macs, "power"}
        world.wait(500)
        assert world.quarantined() == []
        assert world.outages()["power"].startswith("the power controller rack switches no node")
        world.rack.cut_off = set()
        all_complete_once(world, jobids)
        assert world.queue_manager.get_history([{"requeues": "*"}]) == [{"requeues": 0}] * 4

    def test_a_switch_that_is_down_is_not_hidden_by_one_that_works(self, make_world):
        world = make_world(nodes=0, pool="lost_after: 60")
        world.add_nodes(["a1", "a2"], switch="a")
        world.add_nodes(["b1", "b2"], switch="b")
        jobids = [world.submit(1, 600) for _ in range(4)]
        world.reach(jobids[-1], "running")
        world.rack.cut_off = {"a1", "a2"}
        world.wait(300)
        assert world.outages() == {"network": "the head cannot reach switch a (a[1-2]: no answer)"}
        world.rack.cut_off = set()
        all_complete_once(world, jobids)

    def test_a_job_that_crashes_all_of_its_nodes_is_found_out_by_a_neighbour(self, world):
        jobid = world.submit(2, 1000, attrs={"on_node_loss": "fail"})
        world.reach(jobid, "running")
        world.rack.up.clear()
        assert "stopped answering" in world.reach(jobid, "done", within_s=300)["reason"]

    def test_a_node_that_died_in_an_outage_is_given_up_after_it(self, world):
        jobid = world.submit(8, 1000, attrs={"on_node_loss": "fail"})
        world.reach(jobid, "running")
        world.rack.cut_off = set(world.rack.macs)
        world.rack.up.discard("n3")
        world.wait(200)
        world.rack.cut_off = set()
        assert world.reach(jobid, "done", within_s=100)["reason"].startswith("n3 stopped answering")


@pytest.mark.parametrize("attrs", [{}, {"power": "rack"}])
def test_a_job_that_fits_the_whole_machine_waits_for_nodes_under_repair(world, attrs):
    world.system.nodes_down(["n1", "n2", "n3", "n4"])
    jobid = world.submit(4, attrs=attrs)
    assert "waits for n[1-4] to return to service" in world.scheduler.explain_job(jobid)["reason"]
    world.system.nodes_up(["n1", "n2", "n3", "n4"])
    all_complete_once(world, [jobid])
