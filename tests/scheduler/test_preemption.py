"""Pre-emptable jobs, through all three daemons."""

import random

import pytest
from support import fake_switch
from support.fakes import BOOT_S, BUILD_S

from cobaltlike.faults import Fault
from cobaltlike.scheduler import preemptable
from cobaltlike.scheduler.backlog import Backlog
from cobaltlike.scheduler.cycle import SchedulingCycle

HOUR = 3600
GRACE_S = 60
SETUP_S = BUILD_S + BOOT_S


def until(world, condition, within_s=20 * HOUR):
    """Unlike World.until, this looks only every 20 s, which is much quicker."""
    end = world.clock.seconds() + within_s
    while not condition() and world.clock.seconds() < end:
        world.wait(min(20, end - world.clock.seconds()))
    assert condition()


def reach(world, jobid, wanted, within_s=20 * HOUR):
    until(world, lambda: state(world, jobid) == wanted, within_s)
    return world.job(jobid)


def measured(world):
    """The plan knows how long a deploy takes once there has been one."""
    reach(world, world.submit(), "done")
    world.wait(30)
    return world


@pytest.fixture
def world(make_world):
    return measured(make_world(settings="min_walltime: 1s"))


def filler(world, nodes=1, **fields):
    """It ignores SIGTERM, so it uses all of its grace."""
    fields = {"seconds": 10 * HOUR, "walltime": 601, "command": "stubborn", "by": "bob"} | fields
    return world.submit(nodes, preemptable=True, **fields)


def running_filler(world, nodes=1, **fields):
    reach(world, jobid := filler(world, nodes, **fields), "running")
    return jobid


def state(world, jobid):
    return world.job(jobid)["state"]


def times(world, jobid, words):
    return [event["time"] for event in world.job(jobid)["events"] if words in event["reason"]]


def placed(world, jobid):
    until(world, lambda: times(world, jobid, "placed on"))
    return times(world, jobid, "placed on")[0]


def preempted(world, *jobids):
    return [jobid for jobid in jobids if "pre-empted" in world.timeline(jobid)]


def why(world, jobid):
    return world.scheduler.explain_job(jobid)["reason"]


def reserve(world, in_s, **fields):
    spec = {"name": "r", "start": world.clock.seconds() + in_s, "duration": HOUR, **fields}
    world.scheduler.add_reservations([{"partitions": "n1:n2:n3:n4"} | spec])
    return spec["start"]


def test_a_job_waits_only_for_the_grace_of_the_youngest_filler(world):
    fillers = [running_filler(world) for _ in range(4)]
    now, jobid = world.clock.seconds(), world.submit()
    assert f"waits for pre-emptable job {fillers[-1]} to give way" in why(world, jobid)
    assert world.scheduler.get_estimates()[str(jobid)] == pytest.approx(now + GRACE_S, abs=3)
    assert placed(world, jobid) == pytest.approx(now + GRACE_S, abs=3)
    assert preempted(world, *fillers) == fillers[-1:]
    assert f"pre-empted for job {jobid}" in world.timeline(fillers[-1])
    assert "is pre-emptable, and waits for nodes that" in why(world, fillers[-1])
    reach(world, jobid, "done")
    reach(world, fillers[-1], "running", SETUP_S + 30)


def test_filler_is_never_protected_and_ends_no_other(world):
    first = running_filler(world)
    wide = filler(world, 4)
    world.queue_manager.set_jobs([{"jobid": wide}], {"score": 100})
    reach(world, filler(world), "running")
    assert state(world, world.submit(2, walltime=6000)) == "starting"
    assert (preempted(world, first), state(world, wide)) == ([], "queued")


def test_filler_runs_on_nodes_that_are_collected_and_leaves_them_in_time(world):
    reach(world, holder := world.submit(2, seconds=899, walltime=15), "running")
    wide = world.submit(4)
    promise = world.scheduler.get_estimates()[str(wide)]
    jobid = running_filler(world, 2)
    assert world.scheduler.get_estimates()[str(wide)] == promise
    assert placed(world, wide) <= promise
    assert times(world, jobid, "pre-empted")[0] > promise - GRACE_S - 10
    assert (len(times(world, jobid, "placed on")), preempted(world, holder)) == (1, [])


@pytest.mark.parametrize(("in_s", "expected"), [(280, "queued"), (330, "starting")])
def test_filler_starts_only_if_it_can_work_for_as_long_as_its_deploy_takes(world, in_s, expected):
    reserve(world, in_s)
    assert state(world, filler(world)) == expected


def test_filler_that_can_finish_goes_before_filler_that_cannot(world):
    reserve(world, HOUR)
    world.scheduler.disable()
    long, short = filler(world, 4), filler(world, 4, walltime=30)
    world.queue_manager.set_jobs([{"jobid": long}], {"score": 100})
    world.scheduler.enable()
    assert (state(world, long), state(world, short)) == ("queued", "starting")


@pytest.mark.parametrize("restarts", [False, True])
def test_emptied_nodes_go_to_the_job_that_they_were_emptied_for(world, restarts):
    running_filler(world, 2, command="sleep")
    running_filler(world, 2)
    brief = filler(world, walltime=0.2, seconds=5)
    now, jobid = world.clock.seconds(), world.submit(4)
    world.wait(30)
    if restarts:
        world.restart("scheduler")
    assert world.scheduler.get_estimates()[str(jobid)] == pytest.approx(now + GRACE_S, abs=3)
    urgent = world.submit(2)
    world.queue_manager.set_jobs([{"jobid": urgent}], {"score": 100})
    assert placed(world, jobid) == pytest.approx(now + GRACE_S, abs=3)
    assert (state(world, brief), state(world, urgent)) == ("queued", "queued")


@pytest.mark.parametrize("is_quota", [False, True])
def test_no_filler_is_ended_for_a_job_that_a_limit_a_quota_or_a_hold_stops(world, is_quota):
    if is_quota:
        world.queue_manager.set_quotas(["*"], {"max_nodes": 1})
    else:
        world.queue_manager.set_queues([{}], {"maxrunning": 1})
    world.submit(seconds=1000)
    jobid = running_filler(world, 3)
    limited = world.submit()
    world.submit(by="carol", user_hold=True)
    world.wait(300)
    assert (preempted(world, jobid), state(world, limited)) == ([], "queued")


def test_filler_that_cannot_finish_keeps_to_its_quota_too(world):
    world.queue_manager.set_quotas(["*"], {"max_preemptable_nodes": 2})
    reserve(world, HOUR)
    assert [state(world, filler(world)) for _ in range(3)] == ["starting", "starting", "queued"]


def test_a_users_own_filler_holds_them_to_no_limit(world):
    world.queue_manager.set_queues([{}], {"maxrunning": 1, "totalnodes": 4})
    running_filler(world, 4, by="alice")
    reach(world, world.submit(), "starting", GRACE_S + 5)


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_reservation_has_its_nodes_in_time_even_while_scheduling_is_disabled(world, is_enabled):
    start = reserve(world, 900, users="alice")
    jobid = running_filler(world, 4)
    if not is_enabled:
        world.scheduler.disable()
        world.submit(4, walltime=5)
    world.wait(start - world.clock.seconds())
    assert (len(world.idle_nodes()), state(world, jobid)) == (4, "queued")
    assert times(world, jobid, "pre-empted for reservation r")[0] > start - GRACE_S - 10


def test_filler_that_outlasts_its_walltime_delays_no_reservation(world):
    start = reserve(world, SETUP_S + 300 + 20)
    running_filler(world, 4, walltime=5)
    world.wait(start - world.clock.seconds())
    assert len(world.idle_nodes()) == 4


def test_the_time_for_fetching_outputs_is_allowed_for(world):
    start = reserve(world, 1200)
    jobid = running_filler(world, get=["result"])
    world.wait(600)
    assert times(world, jobid, "pre-empted")[0] < start - GRACE_S - 600


def test_filler_in_a_reservation_stays_until_a_job_of_that_reservation_needs_its_nodes(world):
    reserve(world, 0, users="alice")
    outside = filler(world)
    too_long = filler(world, queue="R.r", by="alice", walltime=59)
    inside = running_filler(world, 4, queue="R.r", by="alice", walltime=50)
    world.submit(by="bob")
    world.wait(300)
    assert [state(world, i) for i in (outside, too_long, inside)] == ["queued", "queued", "running"]
    reach(world, world.submit(queue="R.r"), "starting", GRACE_S + 5)


def test_a_job_that_asks_to_run_now_outlasts_the_grace_or_is_declined_with_no_victim(world):
    world.submit(seconds=1000)
    jobid = running_filler(world, 3)
    assert world.job(world.submit(4, immediate=True))["outcome"] == "declined"
    assert world.job(filler(world, immediate=True))["outcome"] == "declined"
    assert not preempted(world, jobid)
    assert reach(world, world.submit(3, immediate=True), "done")["outcome"] == "completed"


def test_filler_may_be_extended_over_a_promise_and_an_ordinary_job_may_not(world):
    reach(world, ordinary := world.submit(2, seconds=590, walltime=10), "running")
    jobid = running_filler(world, 2, walltime=5)
    wide = world.submit(4)
    reserve(world, 2 * HOUR)
    promise = world.scheduler.get_estimates()[str(wide)]
    with pytest.raises(Fault, match=f"would delay job {wide}"):
        world.scheduler.extend_job(ordinary, 30)
    world.scheduler.extend_job(jobid, 600)
    assert placed(world, wide) <= promise


class TestNeeds:
    @pytest.fixture
    def world(self, make_world):
        world = make_world(nodes=0, settings=fake_switch.settings("100-100") + ", agent: {}")
        world.add_nodes(["n1"], memory="1T")
        world.add_nodes(["n2", "n3", "n4"], memory="64G")
        world.cable(["n1", "n2", "n3", "n4"])
        return measured(world)

    def test_the_victims_are_those_whose_nodes_suit_the_roles(self, world):
        big = running_filler(world, where="memory >= 1T")
        others = [running_filler(world) for _ in range(3)]
        roles = [{"name": "server", "nodes": 1, "where": "memory >= 1T"}, {"name": "c", "nodes": 1}]
        job = reach(world, world.submit(2, roles=roles), "starting", GRACE_S + 30)
        assert job["location"] == ["n1", "n4"]
        assert preempted(world, big, *others) == [big, others[-1]]

    def test_filler_gives_up_the_last_vlan_id_and_no_other_takes_it(self, world):
        plain, holder = running_filler(world), running_filler(world, networks=["a"])
        waiting = filler(world, networks=["b"])
        reach(world, world.submit(networks=["c"]), "starting", GRACE_S + 30)
        assert (preempted(world, plain, holder), state(world, waiting)) == ([holder], "queued")

    def test_nodes_are_erased_and_on_standby_again_when_a_reservation_begins(self, world):
        world.image_store.add("ubuntu", owner="bob")
        reach(world, world.submit(4, kernel="ubuntu", by="bob"), "done")
        start = reserve(world, 900, users="alice")
        running_filler(world, 4, kernel="ubuntu")
        world.wait(start - world.clock.seconds())
        nodes = world.lives["scheduler"].component._db.nodes.values()
        assert [(node.is_on_standby, node.last_user) for node in nodes] == [(True, None)] * 4
        assert all(node.deploy.erase_s is not None for node in nodes)


@pytest.fixture
def plans(monkeypatch):
    """The earliest start that any plan has promised each job, and the jobs told to end."""
    promised, told = {}, set()
    plan = SchedulingCycle._plan

    async def watched(cycle, snapshot):
        schedule = await plan(cycle, snapshot)
        for key, span in schedule.plan.promises.items():
            promised[int(key)] = min(span.start, promised.get(int(key), span.start))
        told.update(int(ending.id) for ending in schedule.endings if ending.time <= snapshot.now)
        return schedule

    monkeypatch.setattr(SchedulingCycle, "_plan", watched)
    return promised, told


def run_at_random(make_world, plans, seed):
    dice = random.Random(seed)
    world = measured(make_world(nodes=6, settings="min_walltime: 1s", scheduler="policy: easy"))
    ordinary, fillers = [], [filler(world, dice.randint(1, 2)) for _ in range(5)]
    for _ in range(7):
        world.wait(dice.choice([0, 10, 70, 300, 500]))
        minutes = dice.randint(1, 8)
        seconds = dice.choice([60 * minutes - 1, dice.randint(1, 60 * minutes - 1)])
        ordinary.append(world.submit(dice.choice([1, 1, 2, 4, 6]), seconds, walltime=minutes))
        if dice.random() < 0.3:
            command = dice.choice(["sleep", "stubborn"])
            fillers.append(filler(world, dice.randint(1, 3), walltime=minutes, command=command))
        if dice.random() < 0.15:
            world.restart("scheduler")
    promised, told = plans
    for jobid in ordinary:
        job = reach(world, jobid, "done")
        assert jobid not in told, "an ordinary job was told to end"
        assert (job["outcome"], len(times(world, jobid, "placed on"))) == ("completed", 1)
        # The plan goes by medians of steps that take a second more or less.
        assert placed(world, jobid) <= promised.get(jobid, 1e99) + 3, "later than its promise"
    assert preempted(world, *fillers) and not promised.keys() & fillers


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 30))]
)
def test_only_filler_is_ended_and_every_promise_is_kept(make_world, plans, seed):
    run_at_random(make_world, plans, seed)


def test_that_property_catches_a_forgotten_grace(make_world, plans, monkeypatch):
    monkeypatch.setattr(preemptable, "give_way_s", lambda *arguments: 1)
    with pytest.raises(AssertionError, match="later than its promise"):
        run_at_random(make_world, plans, 0)


def test_that_property_catches_an_ordinary_job_among_the_victims(make_world, plans, monkeypatch):
    note = Backlog.note

    def noted(backlog, jobid, job):
        note(backlog, jobid, job)
        backlog.preemptable.add(jobid)

    monkeypatch.setattr(Backlog, "note", noted)
    with pytest.raises(AssertionError, match="an ordinary job was told to end"):
        run_at_random(make_world, plans, 0)
