"""Nodes whose job's system does not come up: panics, console lines, and nodes kept to debug."""

import pytest

from cobaltlike.faults import Fault

PANIC = "Kernel panic - not syncing: No working init found"
KEEP = {"on_boot_failure": "keep"}


def reach_phase(world, name, phase):
    world.until(lambda: world.node(name)["phase"] == phase)


def test_a_panic_ends_the_wait_and_only_the_log_has_the_lines(world):
    world.console.lines["n1"] = ["booting", PANIC]
    jobid = world.submit(kerneloptions="hang")
    reach_phase(world, "n1", "booting")
    world.system.report_panic("n1", world.clock.seconds())
    assert world.node("n1")["phase"] != "booting"
    heading = "n1 had a kernel panic; the last lines of its console were:"
    assert world.forker.notes == [f"{heading}\n    booting\n    {PANIC}"]
    job = world.reach(jobid, "done")
    assert "does not work with these kernel options" in job["reason"]
    assert "n1 had a kernel panic" in world.timeline(jobid)
    assert (PANIC in world.timeline(jobid), world.quarantined()) == (False, [])


def test_a_panic_of_an_earlier_boot_changes_nothing(world):
    jobid, before = world.submit(), world.clock.seconds()
    reach_phase(world, "n1", "booting")
    world.system.report_panic("n1", before)
    world.system.report_panic("n99", world.clock.seconds())
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert "panic" not in world.timeline(jobid)


def test_a_boot_that_hangs_gets_its_last_lines_too(world):
    world.console.lines["n1"] = ["Waiting for root"]
    world.reach(jobid := world.submit(kerneloptions="hang"), "done")
    assert world.console.kept[0] == ("n1", str(jobid), "did not come up in boot-default within 1m")
    assert world.forker.notes[0].endswith("Waiting for root")


def test_a_job_keeps_a_node_that_did_not_boot_and_runs_no_script(world):
    world.rack.faults["n2"] = "no-boot"
    jobid = world.submit(2, attrs=KEEP)
    assert world.reach(jobid, "running")["location"] == ["n1", "n2"]
    assert (world.node("n2")["phase"], "n2" in world.rack.on) == ("failed", True)
    assert world.rack.story("n2").count("on") == 1
    assert [task.argv[0] for task in world.forker.started] == ["/bin/sleep"]
    assert "the nodes are held to debug n2" in world.timeline(jobid)
    assert world.forker.notes == ["the script is not run; the nodes are held to debug n2"]

    del world.rack.faults["n2"]
    world.called_by("alice", "system").set_job_power(jobid, ["n2"], "cycle")
    reach_phase(world, "n2", "ready")
    assert world.reach(jobid, "done")["outcome"] == "timeout"
    world.until(lambda: len(world.idle_nodes()) == 4)


def test_such_a_job_runs_as_usual_if_its_nodes_boot(world):
    assert world.reach(world.submit(2, attrs=KEEP), "done")["outcome"] == "completed"


def test_a_node_that_fails_before_the_boot_is_still_replaced(world):
    world.rack.faults["n1"] = "no-callback"
    job = world.reach(world.submit(2, attrs=KEEP), "done")
    assert (job["outcome"], world.quarantined()) == ("completed", ["n1"])


@pytest.mark.first_case
@pytest.mark.parametrize(("attrs", "outcome"), [({}, "completed"), (KEEP, "timeout")])
def test_a_system_that_its_job_has_broken_blames_no_node(make_world, attrs, outcome):
    world = make_world(settings="agent: {}")
    label = world.image_store.add("debian").label
    jobid = world.submit(seconds=1100 if not attrs else 9999, kernel="debian", attrs=attrs)
    world.reach(jobid, "running")
    world.agents.hanging.add(label)
    world.rack._boot("n1")
    world.until(lambda: "its reboot" in world.node("n1")["reason"] + world.timeline(jobid))
    assert world.node("n1")["status"] == ("allocated" if attrs else "erasing")
    world.agents.hanging.clear()
    assert (world.reach(jobid, "done")["outcome"], world.quarantined()) == (outcome, [])


def test_a_choice_that_does_not_exist_is_refused(world):
    with pytest.raises(Fault, match=r"'restrat' is not a choice.*restart"):
        world.submit(attrs={"on_reboot": "restrat"})
