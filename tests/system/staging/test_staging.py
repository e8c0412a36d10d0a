"""When a job's files are copied, and what becomes of the job if a copy fails."""

import pytest

FILES = {"put": ["input"], "get": ["result"]}
UNREACHABLE = {"status": 255, "cause": "node", "reason": "cannot reach n1"}


def tasks(world):
    return [[*task.name.split("-"), "script"][2] for task in world.forker.started]


def reach_phase(world, phase):
    world.until(lambda: world.system.get_process_groups([{"phase": phase}]))


def test_inputs_come_before_the_script_and_outputs_before_the_release(world):
    jobid = world.submit(**FILES)
    reach_phase(world, "staging-out")
    assert (world.node("n1")["phase"], world.job(jobid)["state"]) == ("ready", "running")
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert tasks(world) == ["put", "script", "get1"]
    assert world.forker.reports == {}


def test_a_job_without_files_has_no_copies(world):
    world.reach(world.submit(), "done")
    assert tasks(world) == ["script"]


def test_a_missing_input_fails_the_job_before_its_script(world):
    world.forker.copies = [{"status": 1, "cause": "system", "reason": "there is no 'input'"}]
    job = world.reach(world.submit(**FILES), "done")
    assert job["reason"] == "its inputs could not be copied: there is no 'input'"
    assert (job["outcome"], tasks(world), world.forker.notes[0]) == (
        "failed",
        ["put", "get1"],
        job["reason"],
    )


def test_a_node_that_lets_nobody_in_yet_is_tried_again(world):
    world.forker.copies = [UNREACHABLE] * 3
    assert world.reach(jobid := world.submit(**FILES), "done")["outcome"] == "completed"
    assert tasks(world) == [*["put"] * 4, "script", "get1"]
    assert "requeued" not in world.timeline(jobid)


def test_a_node_that_cannot_be_given_its_inputs_costs_the_job_nothing(world):
    world.forker.copies = [UNREACHABLE] * 100
    jobid = world.submit(**FILES)
    world.until(lambda: "requeued" in world.timeline(jobid))
    world.forker.copies.clear()
    assert world.reach(jobid, "done")["outcome"] == "completed"


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(
    ("phase", "outcome", "done"),
    [
        ("staging-in", "deleted", ["put", "get1"]),
        ("running", "deleted", ["put", "script", "get1"]),
        ("staging-out", "completed", ["put", "script", "get1"]),
    ],
)
def test_qdel_stops_the_inputs_but_never_the_outputs(world, phase, outcome, done, force):
    jobid = world.submit(**FILES)
    reach_phase(world, phase)
    world.queue_manager.del_jobs([{"jobid": jobid}], force)
    assert (world.reach(jobid, "done")["outcome"], tasks(world)) == (outcome, done)


def test_outputs_are_fetched_at_the_walltime(world):
    job = world.reach(world.submit(seconds=9999, **FILES), "done")
    assert (job["outcome"], tasks(world)[-1]) == ("timeout", "get1")


def test_outputs_are_fetched_when_a_keepalive_lapses(world):
    world.forker.copies = [{"status": 0}, {"status": 0, "cause": "system", "reason": "all saved"}]
    spec = {"mode": "interactive", "nodes": 1, "walltime": 20, "outputdir": "/", "keepalive": 300}
    job = world.reach(world.called_by("alice").add_jobs([spec | FILES])[0]["jobid"], "done")
    assert "keepalive was not renewed" in job["reason"] and job["reason"].endswith("; all saved")


@pytest.mark.parametrize(("status", "shown"), [(0, 255), (3, 3)])
def test_a_job_whose_outputs_are_missing_has_not_completed(world, status, shown):
    world.forker.copies = [{"status": 0}, {"status": 143, "cause": "walltime"}]
    job = world.reach(world.submit(status=status, **FILES), "done")
    assert (job["outcome"], job["exit_status"]) == ("failed", shown)
    assert job["reason"].endswith("not all outputs were fetched: it took longer than 10m")


@pytest.mark.real
def test_a_fetch_is_repeated_when_the_way_to_the_node_is_back(world):
    world.forker.copies = [{"status": 0}, UNREACHABLE]
    jobid = world.submit(**FILES)
    reach_phase(world, "staging-out")
    world.rack.cut_off = {"power", "n1"}
    world.wait(3000)
    world.rack.cut_off = set()
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert tasks(world)[-2:] == ["get1", "get2"]


@pytest.mark.parametrize(("phase", "task"), [("staging-in", "put"), ("staging-out", "get1")])
def test_a_copy_starts_over_after_a_restart_of_the_head(world, phase, task):
    jobid = world.submit(**FILES)
    reach_phase(world, phase)
    world.wait(1)
    world.forker.lose_shepherds()
    world.restart("system", after_s=100)
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert (tasks(world).count(task), tasks(world).count("script")) == (2, 1)
