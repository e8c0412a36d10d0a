"""A managed image that is started by a reboot, at its pool's wish or after a kexec has failed."""

import shutil
from dataclasses import replace

import pytest
from support.fakes import finish, one_timer
from twisted.internet.defer import Deferred

from cobaltlike.agent.protocol import script_name
from cobaltlike.system.healing import power_sync

WRITTEN = ["on", "agent", "erase", "write", "configure"]
BY_REBOOT = ["set-up-reboot", "reboot", "disk"]
AGAIN = ["off", "on", "agent", "write", "configure"]
NO_KEXEC = "kexec", "kexec cannot load vmlinuz: operation not permitted"


@pytest.fixture
def make_world(make_world):
    def make(pool="", has_loaders=True, **options):
        world = make_world(settings="agent: {}, audit_interval: 1", pool=pool, **options)
        world.image_store.add("debian")
        if has_loaders:
            world.agents.add_disk_loaders()
        return world

    return make


@pytest.fixture
def world(make_world):
    return make_world("start_by: reboot", nodes=1)


def running(world, nodes=1, **fields):
    jobid = world.submit(nodes, 1000, kernel="debian", **fields)
    world.reach(jobid, "running")
    return jobid


def leftovers(world):
    return list(world.links.glob("*.disk"))


def test_the_link_is_at_the_disk_for_one_boot(world, monkeypatch):
    findings = []
    monkeypatch.setattr(power_sync.log, "warn", lambda text, **values: findings.append(values))
    jobid = world.submit(kernel="debian", kerneloptions="secret=1")
    world.until(lambda: "disk" in world.rack.story("n1"))
    assert not any(b"secret" in file.read_bytes() for file in world.links.iterdir())
    assert world.agents.tasks["n1"][-2].options == "secret=1"
    world.reach(jobid, "running")
    assert world.rack.story("n1") == [*WRITTEN, *BY_REBOOT]
    assert (world.agents.entry("n1"), leftovers(world)) == ("agent", [])
    assert findings == []


@pytest.mark.parametrize("lost_after", [0, 600])
def test_each_reboot_in_a_job_goes_through_the_agent(make_world, lost_after):
    world = make_world(f"start_by: reboot, lost_after: {lost_after}")
    jobid, names = running(world), set()
    world.image_store.down = True
    for _ in range(2):
        world.agents.reboot("n1")
        world.until(lambda: "n1" in world.rack.up)
        names.add(world.agents.scripts["n1"])
        world.wait(3)
    assert world.rack.story("n1") == [*WRITTEN, *BY_REBOOT, *["agent", *BY_REBOOT] * 2]
    assert (len(names), world.reach(jobid, "done")["outcome"]) == (2, "completed")


def test_a_kernel_that_hangs_after_a_reboot_is_not_the_nodes_fault(make_world):
    world = make_world("start_by: reboot, lost_after: 200")
    jobid = running(world)
    world.agents.hanging.add("debian@1")
    world.agents.reboot("n1")
    world.until(lambda: world.agents.entry("n1") == "disk")
    world.wait(65)
    assert world.agents.entry("n1") == "agent"
    world.until(lambda: "of its reboot" in world.timeline(jobid))
    assert world.quarantined() == []


@pytest.mark.parametrize("is_running", [False, True])
def test_a_release_takes_the_link_from_the_disk(world, is_running):
    jobid = running(world) if is_running else world.submit(kernel="debian")
    if is_running:
        world.agents.reboot("n1")
    world.until(lambda: world.agents.entry("n1") == "disk")
    world.queue_manager.del_jobs([{"jobid": jobid}])
    world.until(lambda: "off" in world.rack.story("n1"))
    assert (world.agents.entry("n1"), leftovers(world)) == ("agent", [])


def test_the_audit_mends_a_link_to_the_disk(world):
    world.submit(kernel="debian")
    world.until(lambda: "disk" in world.rack.story("n1"))
    (loader,) = leftovers(world)
    loader.unlink()
    world.wait(3)
    assert leftovers(world) == [loader]


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("timers", range(0, 45, 5))
def test_the_system_daemon_may_be_killed_at_any_point(make_world, is_running, timers):
    world = make_world(nodes=1)
    jobid = running(world) if is_running else world.submit(1, 1000, kernel="debian")
    world.agents.failures["n1", "start"] = NO_KEXEC
    if is_running:
        world.agents.reboot("n1")
    world.until(lambda: [task.action for task in world.agents.tasks["n1"]][3 + is_running :])
    for _ in range(timers):
        one_timer(world.clock)
    world.restart("system", after_s=timers % 2 * 100)
    world.wait(60)
    assert (world.job(jobid)["state"], world.rack.story("n1")[-3:]) == ("running", BY_REBOOT)
    assert (world.rack.story("n1").count("on"), world.agents.entry("n1")) == (1, "agent")
    assert world.timeline(jobid).count("trying a reboot instead") == 1


def test_reports_in_quick_succession_get_one_loader(world):
    running(world)
    task = finish(world.clock, world.agents.poll("n1", world.agents.first_report("n1", "a")))["id"]
    reports = (
        replace(world.agents.first_report("n1", t), task=task, progress="done") for t in "ab"
    )
    replies = [Deferred.fromCoroutine(world.agents.poll("n1", report)) for report in reports]
    world.wait(1)
    assert [reply.called for reply in replies] == [True, False]
    assert script_name("a") in (world.links / "01-02-00-00-00-00-00").read_text()
    world.until(lambda: replies[1].called)
    assert [reply.result["action"] for reply in replies] == ["reboot", "set-up-reboot"]


def test_jobs_wait_while_the_loaders_are_missing(world):
    shutil.rmtree(world.folder / "agent")
    jobid = world.submit(kernel="debian")
    world.until(lambda: "run cobaltlike ramdisk" in world.outages().get("boot-files", ""))
    assert "reboot" not in world.rack.story("n1")
    world.agents.add_disk_loaders()
    assert (world.reach(jobid, "done")["outcome"], world.quarantined()) == ("completed", [])


def test_every_start_is_of_the_disk_that_was_written(make_world):
    world = make_world("disk: serial=S2")
    jobid = running(world)
    world.called_by("alice", "system").set_job_power(jobid, ["n1"], "cycle")
    world.wait(60)
    world.called_by("alice", "system").reimage_job_nodes(jobid, ["n1"], None)
    world.wait(100)
    given = [(task.action, task.written) for task in world.agents.tasks["n1"]]
    configure, start = (("configure", "disk for serial=S2"), ("start", "disk for serial=S2"))
    assert given[1:] == [("write", ""), configure, start, start, ("write", ""), configure, start]


class TestFallback:
    def test_a_kernel_that_kexec_cannot_load(self, make_world):
        world = make_world()
        world.agents.failures["n1", "start"] = NO_KEXEC
        jobid = running(world)
        assert world.rack.story("n1") == [*WRITTEN, *BY_REBOOT]
        news = f"n1 cannot start image debian@1 by kexec: {NO_KEXEC[1]}; trying a reboot instead"
        assert news in world.timeline(jobid)

    def test_without_loaders_that_is_blamed_on_neither(self, make_world):
        world = make_world(has_loaders=False)
        world.agents.failures["n1", "start"] = NO_KEXEC
        jobid = running(world)
        assert (world.job(jobid)["location"], world.quarantined()) == (["n4"], [])

    @pytest.mark.parametrize("attempts", [1, 2])
    def test_a_node_that_does_not_come_up_after_a_kexec(self, make_world, attempts):
        world = make_world(f"attempts: {attempts}", nodes=2)
        world.agents.hanging_after_kexec |= {"n1", "n2"}
        jobid = running(world, 2)
        assert world.rack.story("n1") == [*WRITTEN, "start", *AGAIN, *BY_REBOOT]
        assert "within 1m after a kexec; trying a reboot instead" in world.timeline(jobid)
        assert (world.quarantined(), world.outages()) == ([], {})
        world.called_by("alice", "system").set_job_power(jobid, ["n1"], "cycle")
        world.wait(100)
        assert world.rack.story("n1")[-6:] == ["off", "on", "agent", *BY_REBOOT]

    def test_a_panic_brings_it_on_at_once(self, make_world):
        world = make_world()
        world.agents.hanging_after_kexec.add("n1")
        jobid = world.submit(kernel="debian")
        world.until(lambda: "start" in world.rack.story("n1"))
        deployer = world.lives["system"].component._parts.deployer
        finish(world.clock, deployer.take_panic("n1", world.clock.seconds()))
        assert world.reach(jobid, "done")["outcome"] == "completed"
        assert "n1 had a kernel panic after a kexec; trying a reboot" in world.timeline(jobid)

    def test_a_broken_image_gets_no_more_boots_for_it(self, make_world):
        world = make_world(images=[])
        world.agents.hanging.add("debian@1")
        job = world.reach(world.submit(kernel="debian"), "done")
        assert job["reason"].startswith("image debian@1 does not work")
        starts = [event for event in world.rack.story("n1") if event in ("start", "disk")]
        assert (starts, world.quarantined()) == (["start", "disk", "start"], [])

    def test_a_job_that_keeps_failed_nodes_keeps_them_after_both(self, make_world):
        world = make_world()
        world.agents.hanging.add("debian@1")
        jobid = running(world, attrs={"on_boot_failure": "keep"})
        assert "keeping n1" in world.timeline(jobid)
        assert world.rack.story("n1") == [*WRITTEN, "start", *AGAIN, *BY_REBOOT]
        assert (world.node("n1")["phase"], world.agents.entry("n1")) == ("failed", "agent")
