"""No user finds what another has left on a disk."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from twisted.internet.defer import Deferred

from cobaltlike.agent.protocol import Hardware, Report
from cobaltlike.faults import Fault
from cobaltlike.system.agents.inspections import MAX_UNKNOWN

ERASE = ["on", "agent", "erase", "off"]
BUILD = ["on", "build-default", "boot-default"]


@pytest.fixture
def make(make_world):
    def make(**options):
        world = make_world(**{"nodes": 1, "settings": "agent: {}"} | options)
        world.image_store.shared.add(world.image_store.add("debian").name)
        return world

    return make


def run(world, user="alice", **fields):
    """What the node went through until the job's end."""
    before = len(world.rack.story("n1"))
    assert world.reach(world.submit(by=user, **fields), "done")["outcome"] == "completed"
    return world.rack.story("n1")[before:]


def settle(world):
    world.until(lambda: len(world.idle_nodes()) == len(world.rack.macs))


def test_a_node_is_erased_before_its_first_job_and_after_each(make):
    world = make()
    run(world)
    settle(world)
    assert world.rack.story("n1") == [*ERASE, *BUILD, "off", *ERASE]
    assert run(world, "bob")[:3] == BUILD


@pytest.mark.parametrize("image", ["default", "debian"])
def test_the_next_job_takes_over_the_erase(make, image):
    world = make()
    run(world)
    world.wait(20)
    after = [*ERASE[1:], *BUILD] if image == "default" else ["erase", "write", "configure"]
    story = ["agent", *run(world, "bob", kernel=image)]
    assert story[image == "debian" :][: len(after)] == after


@pytest.mark.real
def test_a_slow_erase_takes_its_time_and_holds_up_no_job(make):
    world = make(nodes=2)
    run(world, nodes=2)
    settle(world)
    run(world)
    world.agents.seconds["erase"] = 2000
    world.wait(200)
    assert world.node("n1")["reason"].startswith("is erasing its disks: ")
    assert world.reach(world.submit(by="bob"), "running", within_s=200)["location"] == ["n2"]
    world.until(lambda: "n1" in world.idle_nodes())
    assert world.quarantined() == []


def test_a_job_that_is_deleted_while_it_builds_leaves_nothing_either(make):
    world = make()
    jobid = world.submit(kernel="debian")
    world.until(lambda: "write" in world.rack.story("n1"))
    world.queue_manager.del_jobs([{"jobid": jobid}])
    world.wait(100)
    assert world.rack.story("n1")[-4:] == ["off", *ERASE[:3]]


@pytest.mark.real
def test_a_node_that_cannot_be_erased_is_quarantined_until_it_can(make):
    world = make()
    run(world)
    world.agents.failures["n1", "erase"] = "node", "sdb is read-only"
    jobid = world.submit(by="bob")
    world.wait(3000)
    assert (world.quarantined(), world.job(jobid)["state"]) == (["n1"], "queued")
    assert world.node("n1")["reason"] == "cannot erase its disks: sdb is read-only"
    world.system.nodes_up(["n1"])  # An admin's pardon does not skip the erase.
    world.wait(600)
    assert len(world.forker.started) == 1
    world.agents.failures.clear()
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_a_disk_that_is_away_during_the_erase_is_missed(make):
    world = make()
    run(world)
    had = world.agents.hardware_of("n1")
    world.agents.hardware["n1"] = replace(had, disks=had.disks[:1])
    jobid = world.submit(by="bob")
    world.wait(600)
    assert world.node("n1")["reason"] == "has less than before: 1 disk of 2"
    assert world.job(jobid)["state"] == "queued"


def test_a_node_that_is_down_is_left_alone_and_erased_before_its_next_job(make):
    world = make()
    run(world)
    world.wait(10)
    world.system.nodes_down(["n1"])
    world.wait(300)
    assert (world.rack.story("n1").count("erase"), world.rack.on) == (1, {})
    world.system.nodes_up(["n1"])
    assert run(world, "bob")[:4] == ERASE


def test_a_callback_cannot_skip_the_erase(make):
    world = make()
    world.submit()
    world.wait(10)
    world.system.node_done_building("n1")
    world.wait(200)
    assert world.rack.story("n1")[:7] == [*ERASE, *BUILD]


@pytest.mark.parametrize("image", ["default", "debian"])
def test_disks_that_are_kept_for_one_user_are_erased_for_the_next(make, image):
    world = make(rebuild="user-change")
    run(world, kernel=image)
    assert not {"erase", "write", "build-default"} & set(run(world, kernel=image))
    assert "erase" in run(world, "bob", kernel=image)


@pytest.mark.parametrize(
    "options", [{"rebuild": "never"}, {"pool": "erase: never"}, {"settings": ""}]
)
def test_some_pools_are_never_erased(make, options):
    world = make(**options)
    run(world), run(world, "bob")
    assert "agent" not in world.rack.story("n1")


def test_the_pools_settings_reach_the_agent(make):
    world = make(pool="erase: zeros, disk: size<200G, keep_disks: [serial=S2]")
    run(world, kernel="debian")
    erase, write, *_ = world.agents.tasks["n1"]
    assert (erase.zeros, erase.keep, write.disk) == (True, ("serial=S2",), "size<200G")


def test_a_node_from_before_there_was_an_erase_needs_an_admins_consent(make):
    world = make()
    world.kill("system")
    with closing(sqlite3.connect(world.folder / "system.db")) as database, database:
        database.execute("UPDATE nodes SET record = json_remove(record, '$.may_erase')")
    world.start("system")
    world.system.nodes_down(["n1"]), world.system.nodes_up(["n1"])
    assert "agent" not in run(world)
    with pytest.raises(Fault, match="0 nodes can start image debian@1"):
        world.submit(kernel="debian")
    world.system.allow_erase(["n1"])
    assert "erase" in run(world, "bob")


class TestInspection:
    def inspect(self, world):
        world.system.inspect_nodes(["n1"])
        world.until(lambda: not world.system.get_hardware(["n1"])[0]["inspecting"])
        world.wait(5)
        return world.system.get_hardware(["n1"])[0]

    def test_it_fills_in_attributes_and_writes_no_disk(self, make):
        world = make(pool="keep_disks: [serial=S2]")
        world.system.nodes_down(["n1"])
        found = self.inspect(world)
        assert (world.rack.story("n1"), found["kept"]) == (["on", "agent", "off"], ["sdb"])
        expected = {"cpu": "Xeon", "cores": 8, "memory": "16G", "disks": 2, "disk_size": "500G"}
        assert world.node("n1")["attributes"].items() >= expected.items()

    def test_the_link_goes_back_to_what_it_was(self, make):
        world = make(rebuild="never")
        run(world)
        self.inspect(world)
        assert world.rack.link("n1") == "boot-default"

    def test_one_that_fails_says_why(self, make):
        world = make()
        world.agents.silent.add("n1")
        assert self.inspect(world)["problem"] == "did not start the agent within 1m"
        assert world.idle_nodes() == ["n1"]

    @pytest.mark.real
    def test_a_node_that_shows_less_is_quarantined_until_it_is_inspected_again(self, make):
        world = make()
        self.inspect(world)
        had = world.agents.hardware_of("n1")
        world.agents.hardware["n1"] = replace(had, memory=8 << 30, disks=had.disks[:1])
        jobid = world.submit()
        world.wait(2500)
        lack = "has less than before: 1 disk of 2, 8G of 16G of memory"
        assert (world.quarantined(), world.node("n1")["reason"]) == (["n1"], lack)
        self.inspect(world)
        assert world.reach(jobid, "done", within_s=9000)["outcome"] == "completed"

    @pytest.mark.parametrize("discover", [True, False])
    def test_an_unknown_machine_is_listed_only_where_that_is_wanted(self, make, discover):
        world = make(settings=f"agent: {{discover: {discover}}}")
        world.rack.macs["new"] = "02:00:00:00:ff:ff"
        world.agents.run("new")
        world.wait(100)
        assert [one["address"] for one in world.system.get_unknown_machines()] == ["new"] * discover
        assert not world.agents.tasks

    @pytest.mark.limit("Unknown machines that are listed", "system.agents.inspections.MAX_UNKNOWN")
    def test_only_the_latest_unknown_machines_are_listed(self, make):
        world = make(settings="agent: {discover: true}")
        for number in range(MAX_UNKNOWN + 1):
            Deferred.fromCoroutine(world.agents.poll(f"h{number}", Report("t", (), Hardware())))
        listed = [one["address"] for one in world.system.get_unknown_machines()]
        assert (len(listed), listed[0]) == (MAX_UNKNOWN, "h1")
        world.wait(10)


@pytest.mark.parametrize(("image", "then"), [("debian", "write"), ("default", "off")])
def test_a_disk_that_comes_back_is_erased_before_the_next_image_is_written(make, image, then):
    world = make()
    run(world, kernel="debian")
    had = world.agents.hardware_of("n1")
    world.agents.hardware["n1"] = replace(had, disks=had.disks[:1])
    world.until(world.quarantined)
    world.wait(5)
    world.system.inspect_nodes(["n1"])
    settle(world)
    world.agents.hardware["n1"] = had
    assert run(world, "bob", kernel=image)[:4] == ["on", "agent", "erase", then]


@pytest.mark.parametrize("other", ["rebuild: never", "erase: never"])
@pytest.mark.parametrize("has_next_job", [False, True])
def test_an_erase_that_has_not_begun_follows_a_change_of_pool(make, other, has_next_job):
    world = make(pool=f"attempts: 2}}, keep: {{{other}")
    run(world)
    jobid = has_next_job and world.submit(by="bob")
    world.wait(10)
    world.system.set_attributes([{"name": "n1"}], {"attributes": {"pool": "keep"}})
    world.wait(400)
    assert world.rack.story("n1").count("erase") == 1
    assert not jobid or world.job(jobid)["outcome"] == "completed"


@pytest.mark.real
def test_a_loss_that_all_nodes_share_is_an_outage(make):
    world = make(nodes=8)
    run(world, nodes=8)
    settle(world)
    for name in world.rack.macs:
        had = world.agents.hardware_of(name)
        world.agents.hardware[name] = replace(had, disks=had.disks[:1])
    jobid = world.submit(kernel="debian")
    world.wait(1500)
    assert (world.quarantined(), list(world.outages())) == ([], ["hardware"])
    world.agents.hardware.clear()
    assert world.reach(jobid, "done")["outcome"] == "completed"
