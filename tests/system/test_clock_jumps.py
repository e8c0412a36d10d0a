"""The wall clock is set forwards or back. Lengths of time stay what they were."""

import pytest
from support.fakes import BOOT_S, BUILD_S

from cobaltlike.component.reconciler import Reconciler
from cobaltlike.faults import Unavailable

DAY_S = 86400
both_ways = pytest.mark.parametrize("jump_s", [DAY_S, -DAY_S])


@pytest.fixture
def world(make_world):
    return make_world(
        nodes=2,
        settings="min_walltime: 0, launch_timeout: 100, audit_interval: 60, hold_time: 60",
        pool="lost_after: 100, retest_after: 100",
    )


def comes_between(world, early_s, late_s, condition):
    world.wait(early_s)
    was_early = condition()
    world.wait(late_s - early_s)
    return bool(condition()) and not was_early


def outcome_after(world, seconds, jobid):
    world.wait(seconds)
    return world.job(jobid)["outcome"]


def start(world, **fields):
    jobid = world.submit(**fields)
    world.wait(BUILD_S + BOOT_S + 3)
    assert world.job(jobid)["state"] == "running"
    return jobid


def has_ended(world, jobid):
    return lambda: world.job(jobid)["state"] == "done"


@both_ways
@pytest.mark.parametrize("is_down", [False, True])
def test_a_script_gets_its_walltime_and_no_more(world, jump_s, is_down):
    jobid = start(world, seconds=9999, walltime=2)
    world.wait(50)
    world.clock.jump(jump_s)
    if is_down:
        world.restart("system")
    assert comes_between(world, 66, 70, has_ended(world, jobid))
    assert world.job(jobid)["outcome"] == "timeout"


@both_ways
@pytest.mark.parametrize("state", ["starting", "running"])
def test_a_job_is_charged_for_the_time_that_it_ran(world, jump_s, state):
    jobid = world.submit(seconds=36)
    world.wait(10 if state == "starting" else BUILD_S + BOOT_S + 10)
    world.clock.jump(jump_s)
    assert outcome_after(world, 180, jobid) == "completed"
    world.clock.jump(2 * DAY_S)
    total = world.queue_manager.get_usage(0, world.clock.seconds(), [])[-1]
    assert total["running_hours"] == pytest.approx(0.01, abs=0.0001)


@both_ways
def test_a_script_that_ignores_sigterm_gets_its_grace_and_no_more(world, jump_s):
    jobid = start(world, seconds=9999, command="stubborn")
    world.queue_manager.del_jobs([{"jobid": jobid}])
    world.wait(1)
    world.clock.jump(jump_s)
    assert comes_between(world, 58, 62, has_ended(world, jobid))


@both_ways
@pytest.mark.parametrize("phase", ["building", "booting"])
def test_a_build_goes_on_and_is_no_guide_to_later_ones(world, jump_s, phase):
    jobid = world.submit()
    world.wait(10 if phase == "building" else BUILD_S + 10)
    assert world.node("n1")["phase"] == phase
    world.clock.jump(jump_s)
    assert outcome_after(world, 180, jobid) == "completed"
    assert world.rack.story("n1")[:3] == ["on", "build-default", "boot-default"]
    assert world.rack.story("n1").count("on") == 1
    assert "the nodes are ready" in [event["reason"] for event in world.job(jobid)["events"]]
    (image,) = (one for one in world.system.get_images() if one["name"] == "default")
    assert (image["build_seconds"], image["boot_seconds"]) == (None, None)


@both_ways
def test_a_build_that_hangs_is_still_given_up(world, jump_s):
    world.rack.faults["n1"] = "no-callback"
    world.submit()
    world.until(lambda: world.node("n1")["phase"] == "building")
    world.clock.jump(jump_s)
    assert comes_between(world, 299, 302, lambda: "off" in world.rack.story("n1"))


@both_ways
def test_an_outlet_gets_its_time_to_switch_and_no_more(world, jump_s):
    world.rack.faults["n1"] = "power-ignored"
    world.submit()
    world.until(lambda: world.node("n1")["phase"] == "powering")
    world.wait(1)
    world.clock.jump(jump_s)
    assert comes_between(world, 9, 11, lambda: "cannot power on" in world.node("n1")["reason"])


@both_ways
def test_a_silent_node_gets_its_time_and_no_more(world, jump_s):
    start(world, seconds=9999)
    start(world, seconds=9999)  # Its node shows that the network works.
    world.rack.up.discard("n1")
    world.wait(30)
    world.clock.jump(jump_s)
    assert comes_between(world, 90, 125, world.quarantined)


def test_a_hold_runs_out_though_the_clock_is_set_back(world):
    world.system.find_job_location([{"jobid": "7", "nodes": 2}], [])
    assert not world.idle_nodes()
    world.clock.jump(-DAY_S)
    world.until(world.idle_nodes, within_s=61)


def test_a_quarantined_node_is_tested_though_the_clock_is_set_back(world):
    world.rack.faults["n1"] = "power-ignored"
    world.submit()
    world.wait(20)
    assert world.quarantined() == ["n1"]
    world.rack.faults.clear()
    world.clock.jump(-DAY_S)
    world.until(lambda: not world.quarantined(), within_s=250)


def test_an_idle_node_is_switched_off_though_the_clock_is_set_back(make_world):
    world = make_world(rebuild="never", pool="idle_time: 60")
    assert outcome_after(world, 30, world.submit(seconds=1)) == "completed"
    world.clock.jump(-DAY_S)
    assert comes_between(world, 59, 62, lambda: not world.rack.on)


def test_the_audit_goes_on_though_the_clock_is_set_back(world):
    assert outcome_after(world, 130, world.submit(seconds=1)) == "completed"
    world.clock.jump(-DAY_S)
    world.rack.on["n1"] = None
    world.until(lambda: not world.rack.on, within_s=62)


@pytest.fixture
def leasing(make_world):
    world = make_world(settings="providers: {far: {keepalive: 60s}}")
    queue = {"name": "far", "state": "running", "provider": "far", "maxleased": 4}
    world.queue_manager.add_queues([queue])
    return world


def test_a_job_from_before_the_clock_was_set_back_gets_its_lease(leasing):
    leasing.scheduler.disable()
    jobid = leasing.submit(queue="far")
    leasing.clock.jump(-DAY_S)
    leasing.scheduler.enable()
    leasing.reach(jobid, "running", within_s=30)


@both_ways
@pytest.mark.parametrize("state", ["starting", "running"])
def test_a_lease_is_kept_and_renewed(leasing, jump_s, state):
    world = leasing
    world.reach(jobid := world.submit(queue="far", seconds=120), state)
    world.wait(1)
    world.clock.jump(jump_s)
    assert outcome_after(world, 180, jobid) == "completed"
    assert world.allocator.requests == 1


@both_ways
def test_a_launch_waits_for_the_forker_as_long_as_ever(world, jump_s):
    def refuse(task):
        raise Unavailable("forker: No space left on device")

    world.forker._start = refuse
    number = world.add_group(["n1"])
    world.wait(BUILD_S + BOOT_S + 3)
    assert world.group(number)["phase"] == "launching"
    world.clock.jump(jump_s)
    assert comes_between(world, 96, 107, lambda: world.group(number)["state"] == "terminated")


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
