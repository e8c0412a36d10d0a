"""The wall clock is set forwards or back. Lengths of time stay what they were."""

import pytest

from cobaltlike.component.reconciler import Reconciler

DAY_S = 86400
both_ways = pytest.mark.parametrize("jump_s", [DAY_S, -DAY_S])


def took_s(world, condition, within_s=5000):
    began = world.clock.monotonic()
    world.until(condition, within_s)
    return world.clock.monotonic() - began


def has_ended(world, jobid):
    return lambda: world.job(jobid)["state"] == "done"


@both_ways
@pytest.mark.parametrize("is_down", [False, True])
def test_a_script_gets_its_walltime_and_no_more(world, jump_s, is_down):
    world.reach(jobid := world.submit(seconds=9999, walltime=20), "running")
    world.wait(300)
    world.clock.jump(jump_s)
    if is_down:
        world.restart("system")
    assert took_s(world, has_ended(world, jobid)) == pytest.approx(900, abs=2)
    assert world.job(jobid)["outcome"] == "timeout"


@both_ways
@pytest.mark.parametrize("state", ["starting", "running"])
def test_a_job_is_charged_for_the_time_that_it_ran(world, jump_s, state):
    world.reach(jobid := world.submit(seconds=360), state)
    world.clock.jump(jump_s)
    assert world.reach(jobid, "done")["outcome"] == "completed"
    world.clock.jump(2 * DAY_S)
    total = world.queue_manager.get_usage(0, world.clock.seconds(), [])[-1]
    assert total["running_hours"] == pytest.approx(0.1, abs=0.001)


@both_ways
def test_a_script_that_ignores_sigterm_gets_its_grace_and_no_more(world, jump_s):
    world.reach(jobid := world.submit(seconds=9999, command="stubborn"), "running")
    world.queue_manager.del_jobs([{"jobid": jobid}])
    world.wait(1)
    world.clock.jump(jump_s)
    assert 59 <= took_s(world, has_ended(world, jobid)) <= 62


@both_ways
@pytest.mark.parametrize("phase", ["building", "booting"])
def test_a_build_goes_on_and_is_no_guide_to_later_ones(world, jump_s, phase):
    jobid = world.submit()
    world.until(lambda: world.node("n1")["phase"] == phase)
    world.clock.jump(jump_s)
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert world.rack.story("n1")[:3] == ["on", "build-default", "boot-default"]
    assert world.rack.story("n1").count("on") == 1
    (image,) = (one for one in world.system.get_images() if one["name"] == "default")
    assert (image["build_seconds"], image["boot_seconds"]) == (None, None)


@both_ways
def test_a_build_that_hangs_is_still_given_up(world, jump_s):
    world.rack.faults["n1"] = "no-callback"
    world.submit()
    world.until(lambda: world.node("n1")["phase"] == "building")
    world.clock.jump(jump_s)
    assert 300 <= took_s(world, lambda: "off" in world.rack.story("n1")) <= 302


@both_ways
def test_an_outlet_gets_its_time_to_switch_and_no_more(world, jump_s):
    world.rack.faults["n1"] = "power-ignored"
    world.submit()
    world.until(lambda: world.node("n1")["phase"] == "powering")
    world.wait(1)
    world.clock.jump(jump_s)
    assert 9 <= took_s(world, lambda: "cannot power on" in world.node("n1")["reason"]) <= 11


@both_ways
def test_a_silent_node_gets_its_time_and_no_more(world, jump_s):
    world.reach(world.submit(seconds=9999, walltime=200), "running")
    world.rack.up.discard("n1")
    world.wait(130)
    world.clock.jump(jump_s)
    assert 470 <= took_s(world, world.quarantined) <= 760


def test_a_hold_runs_out_though_the_clock_is_set_back(world):
    world.system.find_job_location([{"jobid": "7", "nodes": 4}], [])
    assert not world.idle_nodes()
    world.clock.jump(-DAY_S)
    world.until(world.idle_nodes, within_s=301)


def test_a_quarantined_node_is_tested_though_the_clock_is_set_back(world):
    world.rack.faults["n1"] = "dead"
    world.reach(world.submit(), "done")
    assert world.quarantined() == ["n1"]
    world.rack.faults.clear()
    world.clock.jump(-DAY_S)
    world.until(lambda: not world.quarantined(), within_s=2000)


def test_an_idle_node_is_switched_off_though_the_clock_is_set_back(make_world):
    world = make_world(rebuild="never")
    world.reach(world.submit(), "done")
    world.clock.jump(-DAY_S)
    assert 600 <= took_s(world, lambda: not world.rack.on) <= 602


def test_the_audit_goes_on_though_the_clock_is_set_back(world):
    world.reach(world.submit(), "done")
    world.wait(10)
    world.clock.jump(-DAY_S)
    world.rack.on["n1"] = None
    world.until(lambda: not world.rack.on, within_s=302)


@both_ways
@pytest.mark.parametrize("state", ["starting", "running"])
def test_a_lease_is_kept_and_renewed(make_world, jump_s, state):
    world = make_world(settings="providers: {far: {keepalive: 60s}}")
    queue = {"name": "far", "state": "running", "provider": "far", "maxleased": 4}
    world.queue_manager.add_queues([queue])
    world.reach(jobid := world.submit(queue="far", seconds=600), state)
    world.wait(1)
    world.clock.jump(jump_s)
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert world.allocator.requests == 1


@both_ways
def test_a_launch_waits_for_the_forker_as_long_as_ever(world, jump_s):
    world.forker.down = True
    number = world.add_group(["n1"])
    world.until(lambda: world.group(number)["phase"] == "launching")
    world.clock.jump(jump_s)
    assert 600 <= took_s(world, lambda: world.group(number)["state"] == "terminated") <= 611


def test_a_step_is_woken_in_time_whatever_was_planned_before_a_jump(clock):
    woken = []

    async def step(delay_s):
        woken.append(delay_s)
        return clock.seconds() + delay_s

    reconciler = Reconciler("thing", clock, step)
    reconciler.poke(1010)
    clock.advance(0)
    clock.jump(1000)
    reconciler.poke(10)
    clock.pump([0, 10])
    assert woken == [1010, 10, 10]


def test_a_step_during_which_the_clock_is_set_back_runs_again(clock):
    wakes = []

    async def step(key):
        wakes.append(clock.seconds() + 10)
        if len(wakes) == 1:
            clock.jump(-DAY_S)
        return wakes[-1]

    Reconciler("thing", clock, step).poke("key")
    clock.advance(0)
    assert wakes[-1] == clock.seconds() + 10
