"""Prologues, epilogues and hooks."""

import pytest


@pytest.fixture
def world(make_world):
    hooks = "hooks: {allocate: [ledger, take], release: [ledger, give]}"
    return make_world(pool="prologue: pro, epilogue: epi", settings=hooks, rebuild="image-change")


def calls(world, program):
    return [" ".join(argv[1:]) for argv, _ in world.scripts.calls if argv[0] == program]


def test_each_runs_in_its_turn_and_is_told_the_facts(world):
    jobid = world.submit(2, kernel="experimental")
    world.until(lambda: calls(world, "pro"))
    assert not world.forker.started
    world.reach(jobid, "done")
    assert (world.node("n1")["phase"], world.idle_nodes()) == ("cleaning", ["n3", "n4"])
    world.wait(6)
    assert world.node("n1")["phase"] == "warm"
    assert calls(world, "pro") == calls(world, "epi") == ["n1", "n2"]
    assert calls(world, "ledger") == ["take n1 n2", "give n1 n2"]
    job = {"COBALT_JOBID": "1000", "COBALT_USER": "alice", "COBALT_IMAGE": "experimental"}
    assert (
        ["epi", "n2"],
        job | {"COBALT_NODE": "n2", "COBALT_ADDRESS": "n2"},
    ) in world.scripts.calls
    assert world.scripts.calls[0][1] == job | {"COBALT_EVENT": "allocate"}


def test_a_node_that_fails_the_prologue_is_replaced_and_the_hooks_hear_of_it(world):
    world.scripts.fails = lambda argv, env: argv == ["pro", "n1"]
    assert world.reach(world.submit(), "done")["location"] == ["n4"]
    assert world.node("n1")["reason"] == "failed the prologue: no good"
    world.wait(10)
    assert calls(world, "ledger") == ["take n1", "give n1", "take n4", "give n4"]


def test_a_prologue_that_refuses_a_job_fails_it_and_blames_no_node(world):
    world.scripts.fails = lambda argv, env: argv[0] == "pro" and env["COBALT_USER"] == "bob"
    bob, alice = world.submit(by="bob"), world.submit()
    assert "the prologue fails for this job" in world.reach(bob, "done")["reason"]
    assert (world.job(alice)["exit_status"], world.quarantined()) == (0, [])


@pytest.mark.real
def test_a_node_whose_epilogue_fails_is_offered_to_nobody_until_it_is_rebuilt(world):
    world.scripts.fails = lambda argv, env: argv == ["epi", "n1"]
    first, second = world.submit(4), world.submit(4, by="bob")
    assert world.reach(first, "done")["exit_status"] == 0
    world.wait(5000)
    assert (world.job(second)["state"], "n1" in world.rack.on) == ("queued", False)
    assert world.node("n1")["reason"] == "failed the epilogue: no good"
    world.scripts.fails = lambda argv, env: False
    builds = world.rack.story("n1").count("build-default")
    world.reach(second, "running", within_s=10_000)
    assert world.rack.story("n1").count("build-default") == builds + 1


def test_a_restart_skips_no_epilogue_and_no_hook(world):
    world.reach(world.submit(), "done")
    world.scripts.calls.clear()
    world.restart("system")
    assert (calls(world, "epi"), calls(world, "ledger")) == (["n1"], ["give n1"])


def test_a_failing_hook_is_retried_then_given_up_and_delays_no_job(world, errors):
    world.scripts.fails = lambda argv, env: argv[:2] == ["ledger", "take"]
    assert world.reach(world.submit(seconds=0), "done", within_s=130)["exit_status"] == 0
    assert calls(world, "ledger") == ["take n1"] * 3 + ["give n1"]
    assert "the allocate hook failed for n1: no good; giving up" in errors.pop()
