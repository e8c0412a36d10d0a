"""A job with a managed image, whose nodes the agent writes and starts."""

from dataclasses import replace

import pytest
from support.fakes import finish
from twisted.internet.defer import Deferred

from cobaltlike.agent.protocol import Disk
from cobaltlike.faults import Fault

DEPLOY = ["on", "agent", "erase", "write", "configure", "start"]


@pytest.fixture
def world(make_world):
    world = make_world(settings="agent: {}")
    world.image_store.add("debian")
    return world


def run(world, *arguments, **fields):
    return world.reach(world.submit(*arguments, **{"kernel": "debian"} | fields), "done")


def shown(world, jobid, *keys):
    return [
        *world.queue_manager.get_history([{"jobid": jobid} | dict.fromkeys(keys, "*")])[0].values()
    ][1:]


def actions(world, name):
    return [task.action for task in world.agents.tasks[name]]


def test_the_agent_erases_writes_and_starts_in_one_boot(world):
    jobid = world.submit(2, kernel="debian", kerneloptions="quiet", user_data="#cloud-config")
    world.reach(jobid, "running")
    assert world.rack.story("n1") == world.rack.story("n2") == DEPLOY
    _, write, configure, start = world.agents.tasks["n2"]
    assert (write.source.digest, write.source.server) == (
        world.image_store.images["debian@1"].digest,
        "127.0.0.1:8262",
    )
    assert (write.is_erased, start.options) == (True, "quiet")
    access = configure.access
    assert (access.hostname, access.user, access.user_data) == ("n2", "alice", "#cloud-config")
    assert "n1 is writing image debian@1" in world.timeline(jobid)
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_the_boot_entry_says_where_the_head_is(world):
    text = (world.links / "agent").read_text()
    assert "KERNEL agent/vmlinuz" in text
    assert "initrd=agent/initrd cobaltlike.agent=127.0.0.1:8261 cobaltlike.pin=pin" in text


def test_progress_shows_in_the_node_list(world):
    world.submit(kernel="debian")
    world.until(
        lambda: (
            world.node("n1")["reason"]
            in ("is writing image debian@1: 50%", "is writing image debian@1: 55%")
        )
    )


def test_each_run_has_its_own_keys(world):
    run(world, 4), run(world, 4)
    first, second = (task.access for task in world.agents.tasks["n1"] if task.access)
    assert first.authorized_keys != second.authorized_keys
    assert first.host_key != second.host_key


def test_a_node_that_reboots_during_its_job_comes_back_in_its_image(world):
    jobid = world.submit(1, 500, kernel="debian")
    world.reach(jobid, "running")
    world.image_store.down = True
    world.restart("system")
    world.rack._boot("n1")
    world.wait(60)
    assert world.rack.story("n1") == [*DEPLOY, "agent", "start"]
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_a_job_can_reboot_and_reimage_its_own_nodes(world):
    world.image_store.add("other")
    world.reach(jobid := world.submit(2, 900, kernel="debian"), "running")
    alice = world.called_by("alice", "system")
    alice.set_job_power(jobid, ["n1"], "cycle")
    alice.reimage_job_nodes(jobid, ["n2"], "other")
    world.wait(120)
    assert actions(world, "n1")[4:] == ["start"]
    assert actions(world, "n2")[4:] == ["write", "configure", "start"]
    assert not world.agents.tasks["n2"][4].is_erased
    assert [world.node(name)["phase"] for name in ("n1", "n2")] == ["ready"] * 2
    with pytest.raises(Fault, match="one is a managed image and the other is not"):
        alice.reimage_job_nodes(jobid, ["n2"], "default")


class TestSubmission:
    def test_a_job_keeps_the_version_that_it_was_submitted_with(self, world):
        first = world.image_store.images["debian@1"]
        jobid = world.submit(kernel="debian", user_hold=True)
        world.image_store.add("debian")
        world.called_by("alice").set_jobs([{}], {"user_hold": False, "walltime": 30})
        assert shown(world, jobid, "kernel", "image_digest") == ["debian@1", first.digest]
        assert world.queue_manager.jobs_with_image("debian@1") == [jobid]
        world.reach(jobid, "done")
        assert world.agents.tasks["n1"][1].source.digest == first.digest
        assert world.queue_manager.jobs_with_image("debian@1") == []

    def test_a_new_image_is_pinned_too(self, world):
        other = world.image_store.add("other")
        jobid = world.submit(user_hold=True)
        for asked, pinned in (("other", ["other@1", other.digest]), ("default", ["default", None])):
            world.called_by("alice").set_jobs([{}], {"kernel": asked})
            assert shown(world, jobid, "kernel", "image_digest") == pinned

    @pytest.mark.parametrize("name", ["debian", "debian@1"])
    def test_another_user_cannot_have_a_private_image(self, world, name):
        with pytest.raises(Fault, match="does not exist"):
            world.submit(by="bob", kernel=name)
        world.submit(by="bob", user_hold=True)
        with pytest.raises(Fault, match="does not exist"):
            world.called_by("bob").set_jobs([{}], {"kernel": name})
        with pytest.raises(Fault, match="does not exist"):
            world.add_group(["n1"], user="bob", kernel=name)

    def test_a_managed_image_cannot_stand_in_for_an_entry_image_that_has_gone(self, world):
        jobid = world.submit(kernel="experimental", user_hold=True)
        (world.links / "boot-experimental").unlink()
        world.image_store.shared.add(world.image_store.add("experimental", "bob").name)
        world.queue_manager.set_jobs([{}], {"user_hold": False})
        world.wait(300)
        assert (world.job(jobid)["state"], world.rack.log) == ("admin_hold", [])

    def test_user_data_needs_a_managed_image(self, world):
        with pytest.raises(Fault, match="user data is only for managed images"):
            world.submit(user_data="#cloud-config")

    def test_a_reservation_may_name_one(self, world):
        window = {"start": world.clock.seconds() + 100, "duration": 3600, "users": "alice"}
        world.scheduler.add_reservations(
            [{"name": "r", "partitions": "n1", "kernel": "debian", **window}]
        )
        world.wait(90)
        assert world.rack.story("n1") == DEPLOY[:4]
        assert run(world, queue="R.r", kernel=None)["outcome"] == "completed"
        assert world.rack.story("n1")[:6] == DEPLOY


class TestTrust:
    def may_download(self, world, name, image, address=None):
        digest = world.image_store.images[image].digest
        return world.system.may_download(world.agents.tokens[name], digest, address or name)

    def test_only_the_node_that_writes_an_image_may_fetch_it(self, world):
        world.image_store.add("secret", "bob")
        jobid = world.submit(kernel="debian")
        world.submit(by="bob", kernel="secret")
        world.until(lambda: actions(world, "n1")[-1:] == actions(world, "n2")[-1:] == ["write"])
        assert self.may_download(world, "n1", "debian@1")
        assert not self.may_download(world, "n1", "secret@1")
        assert not self.may_download(world, "n2", "secret@1", address="n1")
        world.reach(jobid, "running")
        assert not self.may_download(world, "n1", "debian@1")

    def test_a_second_caller_gets_no_task(self, world):
        world.submit(kernel="debian")
        world.until(lambda: actions(world, "n1"))
        for _ in range(4):
            task = finish(
                world.clock, world.agents.poll("n1", world.agents.first_report("n1", "x")), 20
            )
            assert task is None or (task["action"], task["access"]) == ("start", None)

    def test_a_call_from_before_the_power_cycle_is_not_the_agents(self, world):
        replies = []
        early = world.agents.poll("n1", world.agents.first_report("n1", "x"))
        Deferred.fromCoroutine(early).addBoth(replies.append)
        world.submit(kernel="debian")
        world.wait(60)
        assert (replies, actions(world, "n1")[0]) == ([None], "erase")

    def test_a_node_cannot_speak_for_another(self, world):
        with pytest.raises(Fault, match="n2 is not the address of n1"):
            finish(world.clock, world.agents.poll("n2", world.agents.first_report("n1", "x")))


class TestBlame:
    @pytest.mark.parametrize("action", ["write", "configure", "start"])
    def test_a_damaged_image_fails_its_job_at_once(self, world, action):
        world.agents.failures["debian@1", action] = "image", "it has no kernel"
        job = run(world, 2)
        assert job["reason"].startswith("image debian@1 does not work: n1 cannot ")
        assert job["reason"].endswith(": it has no kernel")
        tries = 2 if action == "write" else 1  # Its file may have been mended after the first.
        assert (world.quarantined(), actions(world, "n1").count(action)) == ([], tries)

    def test_one_node_cannot_condemn_an_image_that_has_worked(self, world):
        run(world, 4)
        world.agents.failures["n1", "write"] = "image", "its digest is wrong"
        for size in (1, 3):
            world.until(lambda: len(world.idle_nodes()) == 4)
            assert run(world, size)["outcome"] == "completed"

    def test_two_nodes_can(self, world):
        run(world, 4)
        world.agents.failures["debian@1", "write"] = "image", "its digest is wrong"
        assert run(world)["reason"].startswith("image debian@1 does not work")
        assert world.quarantined() == []

    def test_a_kept_disk_that_the_last_job_spoilt_is_written_anew(self, make_world):
        world = make_world(nodes=1, settings="agent: {}", rebuild="user-change")
        world.image_store.add("debian")
        run(world)
        world.agents.failures["n1", "configure"] = "image", "it has no root file system"
        jobid = world.submit(kernel="debian")
        world.until(lambda: "trying again" in world.timeline(jobid))
        world.agents.failures.clear()
        assert world.reach(jobid, "done")["outcome"] == "completed"
        assert actions(world, "n1").count("write") == 2

    def test_a_node_that_alone_cannot_fetch_is_replaced(self, world):
        world.agents.cut_off.add("n1")
        job = run(world, 2)
        assert (job["outcome"], "n1" in job["location"]) == ("completed", False)

    def test_a_node_without_a_disk_is_replaced(self, world):
        world.agents.failures["n1", "write"] = "node", "there is no disk"
        job = run(world, 2)
        assert (job["outcome"], world.quarantined()) == ("completed", ["n1"])
        assert world.node("n1")["reason"] == "cannot write image debian@1: there is no disk"

    def test_a_disk_that_is_too_small_blames_neither(self, world):
        world.agents.failures["n1", "write"] = "fit", "its largest disk has 1G"
        job = run(world, 1)
        assert (job["outcome"], job["location"], world.quarantined()) == ("completed", ["n4"], [])
        job = run(world, 4)
        assert (job["outcome"], world.quarantined()) == ("failed", [])
        assert "n1 cannot write image debian@1: its largest disk has 1G" in job["reason"]

    def test_a_job_waits_for_a_busy_node_whose_disk_is_large_enough(self, world):
        for name in ("n2", "n3", "n4"):
            small = (Disk("sda", 512 << 20),)
            world.agents.hardware[name] = replace(world.agents.hardware_of(name), disks=small)
            world.agents.failures[name, "write"] = "fit", "its disk has 512M"
        world.reach(world.submit(seconds=1000, attrs={"location": "n1"}), "running")
        job = run(world)
        assert (job["outcome"], job["location"], world.quarantined()) == ("completed", ["n1"], [])
        writes = [actions(world, name).count("write") for name in ("n2", "n3", "n4")]
        assert writes == [1, 1, 1]
        with pytest.raises(Fault, match=r"1 node can start .*needs a disk of 1"):
            world.submit(2, kernel="debian")

    def test_an_image_that_never_comes_up_is_blamed_where_it_is_the_only_one(self, make_world):
        world = make_world(settings="agent: {}", images=[])
        world.agents.hanging.add(world.image_store.add("debian").label)
        assert run(world)["reason"].startswith("image debian@1 does not work: n1 did not come up")
        assert world.quarantined() == []

    def test_a_node_whose_agent_never_calls_is_replaced_and_tested(self, make_world):
        world = make_world(settings="agent: {}", images=[])
        world.image_store.add("debian")
        world.agents.silent.add("n1")
        assert (run(world, 2)["outcome"], world.quarantined()) == ("completed", ["n1"])
        world.agents.silent.clear()
        world.until(lambda: len(world.idle_nodes()) == 4)

    @pytest.mark.parametrize("trouble", ["agent", "disks", "erase", "image-store"])
    def test_trouble_that_all_nodes_share_makes_jobs_wait(self, world, trouble):
        jobids = [world.submit(3, kernel="debian") for _ in range(2)]
        world.wait(5)
        world.agents.silent = set(world.rack.macs) if trouble == "agent" else set()
        world.image_store.down = trouble == "image-store"
        action = {"disks": "write"}.get(trouble, trouble)
        world.agents.failures = {(name, action): ("node", "no") for name in world.rack.macs}
        seen = set()
        for _ in range(90):
            world.wait(10)
            seen |= world.outages().keys()
        assert (seen, world.quarantined()) == ({trouble}, [])
        world.agents.silent, world.agents.failures, world.image_store.down = set(), {}, False
        assert [world.reach(one, "done")["outcome"] for one in jobids] == ["completed"] * 2


@pytest.mark.parametrize("action", ["erase", "write", "configure", "start"])
def test_the_system_daemon_may_be_killed_in_any_step(world, action):
    jobid = world.submit(kernel="debian")
    world.until(lambda: action in actions(world, "n1"))
    world.restart("system", after_s=200)
    world.reach(jobid, "running")
    assert world.rack.story("n1") == DEPLOY


def test_an_agent_that_falls_silent_gets_another_attempt(world):
    jobid = world.submit(kernel="debian")
    world.until(lambda: "write" in actions(world, "n1"))
    world.rack.on["n1"].cancel()
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert "n1 fell silent for 1m (is writing image debian@1" in world.timeline(jobid)
