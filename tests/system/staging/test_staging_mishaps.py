"""Jobs that stage files, and meet a lost node, a lost lease, a forker in trouble or a calendar."""

import pytest

from cobaltlike.faults import Unavailable

FILES = {"put": ["input"], "get": ["result"]}


@pytest.fixture
def world(make_world):
    world = make_world(nodes=2, settings="providers: {far: {}}")
    queue = {"name": "far", "state": "running", "provider": "far", "maxleased": 4}
    world.queue_manager.add_queues([queue])
    return world


def tasks(world):
    return [[*task.name.split("-"), "script"][2] for task in world.forker.started]


def reach_phase(world, phase):
    world.until(lambda: world.system.get_process_groups([{"phase": phase}]))


def only_removes(task):
    return "outputs=''" in task.relay and "name=n1" in task.relay


def test_inputs_are_removed_once_a_deleted_job_s_copy_has_stopped(world):
    world.forker.copy_s = 100
    jobid = world.submit(**FILES)
    reach_phase(world, "staging-in")
    world.wait(1)
    world.queue_manager.del_jobs([{"jobid": jobid}])
    world.until(lambda: tasks(world) == ["put", "get1"])
    put, removal = world.forker.started
    assert world.forker.reports[put.name]["status"] == 143 and only_removes(removal)
    job = world.reach(jobid, "done")
    assert job["outcome"] == "deleted" and job["reason"].endswith("before the script started")


def test_inputs_are_removed_when_their_time_has_run_out(world):
    world.forker.copies = [{"status": 143, "cause": "walltime"}]
    job = world.reach(world.submit(**FILES), "done")
    assert job["reason"] == "its inputs could not be copied: it took longer than 10m"
    assert only_removes(world.forker.started[-1])


def test_inputs_are_removed_if_a_job_is_deleted_between_them_and_its_script(world, monkeypatch):
    jobid = world.submit(**FILES)
    world.until(lambda: tasks(world))
    refuse_starts(world, monkeypatch, lambda task: task.name.count("-") == 1)
    world.until(lambda: "its inputs are in place" in world.timeline(jobid))
    world.queue_manager.del_jobs([{"jobid": jobid}])
    assert world.reach(jobid, "done")["outcome"] == "deleted"
    assert only_removes(world.forker.started[-1])


def refuse_starts(world, monkeypatch, is_refused):
    start = world.forker._start

    def refusing(task):
        if is_refused(task):
            raise Unavailable("forker: No space left on device")
        return start(task)

    monkeypatch.setattr(world.forker, "_start", refusing)


def test_a_forker_that_can_start_no_copy_is_an_outage_and_holds_no_node(world, monkeypatch):
    refuse_starts(world, monkeypatch, lambda task: True)
    jobid = world.submit(**FILES)
    world.until(lambda: "No space left" in world.outages().get("forker", ""))
    world.until(lambda: "requeued: could not start" in world.timeline(jobid))
    monkeypatch.undo()
    assert world.reach(jobid, "done")["outcome"] == "completed"


@pytest.mark.parametrize(("files", "state"), [({"put": ["input"]}, "done"), (FILES, "running")])
def test_nodes_wait_for_such_a_forker_only_if_they_have_outputs(world, monkeypatch, files, state):
    world.reach(jobid := world.submit(**files), "running")
    refuse_starts(world, monkeypatch, lambda task: True)
    world.wait(900)
    assert world.job(jobid)["state"] == state
    monkeypatch.undo()
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_outputs_are_fetched_when_the_forker_has_lost_the_script(world):
    world.reach(jobid := world.submit(seconds=500, **FILES), "running")
    world.forker.reports.clear()
    world.restart("system")
    assert "has lost its record" in world.reach(jobid, "done")["reason"]
    assert tasks(world)[-1] == "get1" and not only_removes(world.forker.started[-1])


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_node_that_dies_while_it_gets_its_inputs_costs_the_job_no_run(world, nodes):
    world.add_nodes(["n3"])
    world.forker.copy_s = 590
    jobid = world.submit(nodes, **FILES)
    reach_phase(world, "staging-in")
    world.wait(1)
    world.forker.copy_s = 3
    world.forker.lose_shepherds()
    world.forker.down = True
    world.rack.up.discard("n1")
    world.rack.faults["n1"] = "dead"
    world.until(lambda: world.node("n1")["phase"] != "ready")
    world.forker.down = False
    job = world.reach(jobid, "done")
    assert (job["outcome"], tasks(world).count("script")) == ("completed", 1)
    assert "requeued: " in world.timeline(jobid)


@pytest.mark.parametrize("files", [FILES, {"get": ["result"], "working_folder": True}])
def test_a_job_with_files_keeps_its_only_node_that_did_not_boot(world, files):
    world.rack.faults["n1"] = "no-boot"
    spec = {"mode": "interactive", "nodes": 1, "walltime": 20, "outputdir": "/work", **files}
    spec["attrs"] = {"on_boot_failure": "keep"}
    jobid = world.called_by("alice").add_jobs([spec])[0]["jobid"]
    world.reach(jobid, "running")
    assert ("no inputs are copied to n1" in world.timeline(jobid)) == ("put" in files)


@pytest.mark.parametrize("phase", ["running", "staging-out"])
def test_a_job_with_files_ends_when_its_lease_is_lost(world, phase):
    world.forker.copy_s = 500
    world.forker.copies = [{"status": 0}, {"status": 255, "cause": "node", "reason": "lost"}]
    jobid = world.submit(seconds=500, queue="far", **FILES)
    reach_phase(world, phase)
    world.wait(1)
    copies = len(tasks(world))
    world.allocator.revoke()
    assert world.reach(jobid, "done")["outcome"] == "failed"
    assert len(tasks(world)) == copies  # The hosts are somebody else's by now.


def test_a_lease_lasts_until_the_outputs_are_fetched(world):
    world.forker.copy_s = 590
    began = world.clock.seconds()
    jobid = world.submit(seconds=9999, queue="far", **FILES)
    reach_phase(world, "staging-out")
    (lease,) = world.allocator.leases.values()
    world.wait(589)
    assert world.allocator.listing() and lease.walltime_s > world.clock.seconds() - began
    assert "not all outputs" not in world.reach(jobid, "done")["reason"]


@pytest.mark.parametrize(("files", "starts"), [({}, True), ({"put": ["a"]}, True), (FILES, False)])
def test_a_job_starts_only_if_its_copies_end_before_a_reservation(world, files, starts):
    spec = {"name": "r", "start": world.clock.seconds() + 35 * 60, "duration": 3600}
    world.scheduler.add_reservations([spec | {"partitions": "n1:n2"}])
    jobid, plain = world.submit(seconds=999, **files), world.submit(seconds=999)
    world.reach(plain, "running", within_s=600)
    world.wait(10)
    assert (world.job(jobid)["state"] == "running") == starts


def test_a_running_job_s_node_is_due_back_after_its_fetch(world):
    world.reach(first := world.submit(2, seconds=999, **FILES), "running")
    world.wait(5)
    start = world.scheduler.explain_job(world.submit(2))["start"]
    assert start >= float(world.job(first)["starttime"]) + 1200 + 600


def test_in_its_own_reservation_a_job_needs_room_for_its_inputs_alone(world):
    spec = {"name": "r", "start": world.clock.seconds(), "duration": 25 * 60, "users": "alice"}
    world.scheduler.add_reservations([spec | {"partitions": "n1:n2"}])
    world.wait(5)
    waiting = world.submit(queue="R.r", put=["input"])
    world.reach(world.submit(queue="R.r", get=["result"]), "running", within_s=200)
    assert "allowed for copying its files" in world.scheduler.explain_job(waiting)["reason"]


@pytest.mark.parametrize("daemon", ["system", "queue-manager"])
@pytest.mark.parametrize("after_s", [0, 1])
def test_the_inputs_of_a_deleted_job_are_removed_across_a_restart(world, daemon, after_s):
    jobid = world.submit(**FILES)
    world.until(lambda: tasks(world))
    world.queue_manager.del_jobs([{"jobid": jobid}])
    world.wait(after_s)
    world.restart(daemon, after_s=1)
    assert world.reach(jobid, "done")["outcome"] == "deleted"
    assert tasks(world) == ["put", "get1"] and only_removes(world.forker.started[-1])
