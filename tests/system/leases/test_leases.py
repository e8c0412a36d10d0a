"""Leases from the submission to the release, with an allocator that misbehaves on demand."""

import random

import pytest
from msgspec.structs import replace
from support.fakes import finish
from support.world import DAEMONS, Wire
from twisted.internet.defer import Deferred

from cobaltlike.faults import Fault
from cobaltlike.model.leases import EXTENSION_TIMEOUT_S
from cobaltlike.providers import LeaseRequest, Refused
from cobaltlike.system.leases import transitions
from cobaltlike.system.leases.reconciler import SWEEP_S


@pytest.fixture
def world(make_world):
    world = make_world(nodes=2, settings="providers: {far: {start_timeout: 6m}}")
    queue = {"name": "far", "state": "running", "provider": "far", "maxleased": 4}
    world.queue_manager.add_queues([queue])
    return world


@pytest.fixture
def far(world):
    return world.allocator


def leases(world, **wanted):
    fields = dict.fromkeys(["id", "state", "reason", "jobid", "hosts", "attempt", "events"], "*")
    return world.system.get_leases([fields | wanted])


def at_rest(world):
    world.until(lambda: not leases(world, is_over=False))
    return world.allocator.listing() == []


def why(world, jobid):
    return world.scheduler.explain_job(jobid)["reason"]


def begin(wire, method, *arguments):
    """A list that will hold the call's result or its failure."""
    outcome = []
    Deferred.fromCoroutine(wire.call(method, *arguments)).addBoth(outcome.append)
    return outcome


def test_a_job_runs_on_more_hosts_than_the_rack_has_and_they_go_back(world, far):
    jobid = world.submit(3, queue="far", kernel="experimental", jobname="mine")
    assert world.reach(jobid, "running")["location"] == ["h1-1", "h1-2", "h1-3"]
    (task,) = world.forker.started
    assert task.nodes == ["h1-1", "h1-2", "h1-3"]
    assert (task.env["HANDLE"], task.env["COBALT_PARTSIZE"]) == ("h1", "3")
    wish = far.leases["h1"].wish
    assert (wish.user, wish.name, wish.walltime_s) == ("alice", "mine", 20 * 60 + 60 + 120)
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert at_rest(world)
    states = list(dict.fromkeys(event["state"] for event in leases(world)[0]["events"]))
    assert states == ["requested", "pending", "active", "releasing", "released"]
    assert leases(world)[0]["reason"] == "given back; far says: released"
    assert world.idle_nodes() == ["n1", "n2"]


def test_a_leased_host_with_a_local_nodes_name_is_not_that_node(world, far):
    far.hosts = ["n1"]
    local, leased = world.submit(2, seconds=900), world.submit(queue="far", seconds=300)
    world.reach(leased, "done")
    assert (world.job(local)["state"], world.node("n1")["jobid"]) == ("running", local)


def test_the_provider_counts_the_nodes_and_refuses_what_it_does_not_know(world):
    jobid = world.submit(queue="far", attrs={"chips": "100"})
    assert world.queue_manager.get_jobs([{"jobid": jobid, "nodes": "*"}])[0]["nodes"] == 3
    with pytest.raises(Fault, match="far: no attribute 'rack'"):
        world.submit(queue="far", attrs={"rack": "r1"})
    with pytest.raises(Fault, match="the maxleased of queue 'far' is 4"):
        world.submit(queue="far", attrs={"chips": "200"})
    asked = {"nodecount": "4", "time": "20", "queue": "far", "kernel": "none-of-ours"}
    assert world.system.validate_job(asked)["nodecount"] == 4


def test_a_job_is_checked_anew_when_it_moves_between_the_rack_and_a_lease(world):
    jobid = world.submit(4, queue="far", user_hold=True)
    with pytest.raises(Fault, match="out of realistic range"):
        world.queue_manager.set_jobs([{"jobid": jobid}], {"queue": "default"})


@pytest.mark.parametrize(
    ("updates", "words"),
    [
        ({"provider": "near", "maxleased": 1}, "no provider 'near'"),
        ({"provider": "far"}, "needs maxleased"),
        ({"overflow": "10"}, "needs a provider"),
    ],
)
def test_a_binding_that_cannot_work_is_refused(world, updates, words):
    with pytest.raises(Fault, match=words):
        world.queue_manager.set_queues([{"name": "default"}], updates)


def test_the_cap_holds_and_a_large_job_keeps_its_place(world, far):
    first, large, small = (world.submit(n, queue="far") for n in (3, 4, 1))
    world.reach(first, "running")
    assert "may lease 4 nodes from far (maxleased), and has 3" in why(world, large)
    assert f"job {large} is next" in why(world, small)

    def ends_within_the_cap():
        assert sum(lease.wish.nodes for lease in far.leases.values()) <= 4
        return world.job(small)["state"] == "done"

    world.until(ends_within_the_cap)
    assert [task.env["COBALT_JOBID"] for task in world.forker.started] == [
        str(jobid) for jobid in (first, large, small)
    ]


def test_hosts_beyond_what_was_asked_count_against_the_cap(world, far):
    far.hosts = ["b1", "b2", "b3"]
    world.reach(world.submit(2, queue="far"), "running")
    assert "and has 3" in why(world, world.submit(2, queue="far"))


def test_a_lease_that_cannot_be_given_back_yet_counts_against_the_cap(world, far):
    first, second = world.submit(4, queue="far"), world.submit(1, queue="far")
    world.reach(first, "running")
    far.is_down = True
    world.reach(first, "done")
    world.wait(100)
    assert (world.job(second)["state"], leases(world)[0]["state"]) == ("queued", "releasing")
    far.is_down = False
    assert world.reach(second, "done")["outcome"] == "completed"


def test_the_queues_other_limits_and_the_schedulers_switch_hold_too(world):
    world.queue_manager.set_queues([{"name": "far"}], {"maxrunning": 1})
    world.scheduler.disable()
    first, second = world.submit(queue="far"), world.submit(queue="far")
    world.wait(60)
    assert "disabled scheduling" in why(world, first)
    world.scheduler.enable()
    world.reach(first, "starting")
    assert "(maxrunning)" in why(world, second)
    assert world.reach(second, "done")["outcome"] == "completed"


def test_a_lease_lost_under_a_running_job_ends_it_with_the_allocators_reason(world, far):
    world.reach(jobid := world.submit(queue="far", seconds=900), "running")
    far.revoke()
    job = world.reach(jobid, "done", within_s=100)
    assert (job["outcome"], job["exit_status"]) == ("failed", 255)
    assert job["reason"] == "far ended the lease: an admin removed it"
    assert at_rest(world)
    assert (leases(world)[0]["state"], far.requests) == ("lost", 1)


def test_a_script_that_fails_because_its_hosts_went_gets_that_reason(world, far):
    world.reach(jobid := world.submit(queue="far", seconds=1, status=1), "running")
    far.revoke()
    assert "an admin removed it" in world.reach(jobid, "done")["reason"]


def test_a_lease_lost_while_starting_is_asked_for_again_but_not_for_ever(world, far):
    far.crowded = True
    lucky = world.submit(queue="far")
    world.until(far.listing)
    far.revoke()
    far.crowded = False
    assert world.reach(lucky, "done")["outcome"] == "completed"
    far.crowded, doomed = True, world.submit(queue="far")
    world.until(lambda: far.revoke() or world.job(doomed)["state"] == "done")
    assert world.job(doomed)["reason"].endswith("removed it; it was asked 3 times")
    assert far.requests == 2 + 3
    assert at_rest(world)


def lose_before_the_script(world, far, jobid, moment):
    world.forker.copy_s = 100
    world.forker.down = moment == "launch"
    world.forker.lose_launches = moment == "login"
    world.until(lambda: any(lease.active for lease in far.leases.values()))
    if moment != "login":
        world.until(lambda: leases(world, state="active"))
        world.wait(1)
    far.revoke()
    count = len(leases(world))
    world.until(lambda: len(leases(world, state="lost")) == count)
    world.forker.down = world.forker.lose_launches = False
    world.until(lambda: far.listing() or world.job(jobid)["state"] == "done")


@pytest.mark.parametrize("moment", ["launch", "staging", "login"])
def test_a_lease_lost_between_its_grant_and_the_script_is_asked_for_again(world, far, moment):
    jobid = world.submit(queue="far", put=["/work/in"] * (moment == "staging"))
    lose_before_the_script(world, far, jobid, moment)
    job = world.reach(jobid, "done")
    assert (job["outcome"], job["location"], far.requests) == ("completed", ["h2-1"], 2)
    assert at_rest(world) and not world.quarantined()


def test_a_job_whose_leases_never_last_until_its_script_fails(world, far):
    jobid = world.submit(queue="far")
    for _ in range(world.settings.queue_manager.max_requeues + 1):
        lose_before_the_script(world, far, jobid, "launch")
    job = world.reach(jobid, "done")
    assert job["outcome"] == "failed" and "an admin removed it" in job["reason"]


def test_a_lease_that_is_never_granted_runs_out_of_time(world, far):
    far.crowded = True
    job = world.reach(world.submit(queue="far"), "done", within_s=3 * 400)
    assert "did not grant the lease in 6m (far says: the pool is busy)" in job["reason"]
    assert at_rest(world)


def test_an_impossible_request_is_made_once(world, far):
    world.queue_manager.set_queues([{"name": "far"}], {"maxleased": 200})
    job = world.reach(world.submit(101, queue="far"), "done")
    assert job["reason"] == "far refused the request: there are only 100 machines"
    assert at_rest(world)
    assert len(leases(world)) == 1


def test_a_host_that_is_no_name_never_reaches_a_script(world, far):
    far.hosts = ["-oProxyCommand=x"]
    assert "cannot use" in world.reach(world.submit(queue="far"), "done")["reason"]
    assert at_rest(world)
    assert not world.forker.started


def test_deleting_a_job_whose_lease_is_pending_withdraws_it(world, far):
    far.crowded = True
    jobid = world.submit(queue="far")
    world.until(far.listing)
    world.queue_manager.del_jobs([{"jobid": jobid}])
    assert world.reach(jobid, "done")["outcome"] == "deleted"
    assert at_rest(world)


def test_an_allocator_that_cannot_be_reached_has_not_ended_the_lease(world, far):
    world.reach(running := world.submit(queue="far", seconds=600), "running")
    far.is_down = True
    waiting = world.submit(queue="far")
    world.wait(300)
    assert world.job(running)["state"] == "running"
    assert world.job(waiting)["reason"] == "cannot reach far: connection refused"
    far.is_down = False
    assert [world.reach(j, "done")["outcome"] for j in (running, waiting)] == ["completed"] * 2


def test_an_allocator_that_stays_away_makes_the_job_wait_and_is_cleaned_up_later(world, far):
    far.lose_reply_to = "request"
    jobid = world.submit(queue="far")
    world.until(far.listing)
    far.is_down = True
    world.until(lambda: "requeued: far did not grant" in str(world.job(jobid)["events"]))
    far.is_down = False
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert at_rest(world)


@pytest.mark.parametrize("mishap", ["lost reply", "crash"])
def test_a_request_whose_answer_never_came_is_adopted_not_repeated(world, far, mishap):
    far.lose_reply_to = "request"
    jobid = world.submit(queue="far")
    world.until(far.listing)
    if mishap == "crash":
        world.restart("system", after_s=30)
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert far.requests == 1


@pytest.mark.real
def test_a_long_job_is_renewed_but_a_daemon_that_stays_down_lets_it_lapse(world, far):
    jobid = world.submit(queue="far", seconds=7000, walltime=200)
    world.wait(3000)
    world.restart("system", after_s=400)
    world.wait(1000)
    assert world.job(jobid)["state"] == "running"
    world.restart("system", after_s=700)
    assert "its keepalive ran out" in world.reach(jobid, "done")["reason"]


def test_orphans_are_released_and_strangers_are_not(world, far):
    world.reach(jobid := world.submit(queue="far", seconds=900), "running")
    ours = far.leases["h1"].wish.tag
    for tag in (f"{far.site.prefix}99-abc", ours, "cobaltlike-another-site-1"):
        far._request(LeaseRequest(tag, "alice", 1, 60))
    world.wait(SWEEP_S + 1)
    assert far.listing() == ["h1", "h4"]
    assert world.job(jobid)["state"] == "running"


def test_an_orphan_that_cannot_be_released_does_not_shield_the_next(world, far, monkeypatch):
    def release(handle):
        if handle == "h1":
            raise Refused("it is another user's")
        far.end(handle, "released")

    monkeypatch.setattr(far, "_release", release)
    world.wait(1)
    for name in "ab":
        far._request(LeaseRequest(far.site.prefix + name, "alice", 1, 60))
    world.wait(SWEEP_S + 1)
    assert far.listing() == ["h1"]


@pytest.mark.parametrize("lands_when", ["starting", "running"])
def test_a_request_that_lands_after_its_repetition_is_soon_released(world, far, lands_when):
    jobid = world.submit(queue="far", seconds=20)
    world.until(far.listing)
    world.reach(jobid, lands_when)
    world.wait(1)
    far._request(far.leases["h1"].wish)
    world.wait(10 if lands_when == "starting" else 25)
    assert far.listing() == ["h1"] * (lands_when == "starting")


def test_nobody_learns_a_tag_with_which_to_pass_for_our_request(world, far):
    world.submit(queue="far")
    world.until(far.listing)
    page = str(world.called_by("bob", "system").get_changes())
    assert "'provider': 'far'" in page
    assert far.leases["h1"].wish.tag not in page


def test_a_lease_goes_back_after_the_walltime_although_the_forker_is_down(world, far):
    world.reach(jobid := world.submit(queue="far", seconds=900), "running")
    world.forker.down = True
    world.wait(20 * 60 + 60 + 100)
    assert far.listing() == ["h1"]
    world.wait(40)
    assert far.listing() == []
    world.forker.down = False
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_a_failed_script_does_not_wait_long_for_an_allocator_that_stalls(world, far):
    jobs = [world.submit(queue="far", seconds=50, status=3) for _ in range(4)]
    world.reach(jobs[-1], "running")
    far.slow_s, far.is_down = {"poll": 120, "renew": 120}, True
    assert world.reach(jobs[-1], "done", within_s=100)["exit_status"] == 3


def test_requests_that_stall_do_not_keep_a_running_lease_from_its_renewal(world, far):
    world.queue_manager.set_queues([{"name": "far"}], {"maxleased": 20})
    world.reach(jobid := world.submit(queue="far", seconds=1000), "running")
    far.slow_s = {"request": 60}
    world.called_by("bob").add_jobs([world.spec(queue="far")] * 12)
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_one_users_calls_do_not_keep_anothers_lease_from_its_renewal(world, far):
    calm, busy = (world.submit(queue="far", seconds=1000, by=name) for name in ("alice", "bob"))
    world.reach(busy, "running")
    far.slow_s, bob = {"control": 15}, world.called_by("bob", "system")
    first, *others = (begin(bob, "control_lease", busy, "power", ["on"]) for _ in range(50))
    assert world.reach(calm, "done")["outcome"] == "completed"
    assert first == [{"power": "on"}]
    assert all("is busy with an earlier call" in str(failure.value) for (failure,) in others)


def test_an_extension_that_takes_too_long_is_given_up_before_its_caller_does(world, far):
    world.reach(jobid := world.submit(queue="far", seconds=1500), "running")
    far.slow_s = {"extend": 60}
    with pytest.raises(Fault, match="far gave no answer in 40 s"):
        finish(world.clock, world.scheduler.call("extend_job", jobid, 30), EXTENSION_TIMEOUT_S)
    assert world.reach(jobid, "done")["outcome"] == "timeout"


def test_a_provider_that_leaves_the_settings_ends_its_jobs(world):
    world.reach(jobid := world.submit(queue="far", seconds=900), "running")
    world.settings.system.providers.clear()
    world.restart("system")
    assert "no longer have the provider far" in world.reach(jobid, "done")["reason"]


def test_a_job_is_extended_only_as_far_as_its_lease(world, far):
    far.longest_s = 3600
    world.reach(jobid := world.submit(queue="far", seconds=1500), "running")
    alice = world.called_by("alice", "scheduler")
    with pytest.raises(Fault, match="far refuses: that is over the site's limit"):
        alice.extend_job(jobid, 60)
    alice.extend_job(jobid, 30)
    assert far.leases["h1"].walltime_s == 30 * 60 + 180
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_planning_goes_on_while_an_allocator_thinks_about_an_extension(world, far, monkeypatch):
    timeouts, call = {}, Wire.call

    def noted(wire, method, *arguments, timeout_s=None):
        timeouts[wire.name, method] = timeout_s
        return call(wire, method, *arguments)

    monkeypatch.setattr(Wire, "call", noted)
    world.reach(jobid := world.submit(queue="far", seconds=900), "running")
    far.slow_s = {"extend": 30}
    outcome = begin(world.scheduler, "extend_job", jobid, 30)
    world.wait(1)
    world.reach(world.submit(), "starting", within_s=1)
    assert outcome == []
    world.wait(30)
    assert outcome == [30]
    assert timeouts["queue-manager", "extend_run"] > timeouts["system", "set_run_walltime"]


def test_a_script_that_ended_well_is_not_blamed_for_a_lease_that_lapsed_later(world):
    world.reach(jobid := world.submit(queue="far"), "running")
    world.forker.down = True
    world.restart("system", after_s=700)
    world.until(lambda: leases(world, state="lost"))
    world.forker.down = False
    job = world.reach(jobid, "done")
    assert (job["outcome"], job["exit_status"]) == ("completed", 0)


def test_only_its_owner_controls_a_lease(world):
    world.reach(jobid := world.submit(queue="far"), "running")
    alice, bob = (world.called_by(name, "system") for name in ("alice", "bob"))
    assert alice.control_lease(jobid, "power", ["off"]) == {"power": "off"}
    with pytest.raises(Fault, match="permission denied"):
        bob.control_lease(jobid, "power", ["off"])
    with pytest.raises(Fault, match="no active lease"):
        alice.control_lease(jobid + 1, "power", [])


class TestOverflow:
    @pytest.fixture(autouse=True)
    def full_rack(self, world):
        binding = {"provider": "far", "maxleased": 4, "overflow": "5"}
        world.queue_manager.set_queues([{"name": "default"}], binding)
        world.reach(world.submit(2, seconds=1100, attrs={"overflow": "true"}), "running")

    def test_a_job_that_allows_it_goes_once_it_has_waited(self, world, far):
        loyal, willing = world.submit(), world.submit(attrs={"overflow": "true"})
        assert "overflow" not in why(world, loyal)
        assert "Unless it has started, it overflows to far at" in why(world, willing)
        world.wait(299)
        assert far.requests == 0
        world.wait(2)
        assert far.requests == 1
        reasons = [event["reason"] for event in world.reach(willing, "done")["events"]]
        assert "overflowed to far after waiting 5m" in reasons
        assert world.reach(loyal, "done")["location"] in (["n1"], ["n2"])

    def test_a_job_that_gets_no_lease_goes_back_to_wait_for_the_rack(self, world, far):
        far.crowded, jobid = True, world.submit(attrs={"overflow": "true"})
        world.until(lambda: far.revoke() or world.job(jobid)["state"] == "done")
        job = world.job(jobid)
        assert (job["outcome"], job["location"][0][0], far.requests) == ("completed", "n", 3)

    @pytest.mark.parametrize("is_deleted", [False, True])
    def test_a_lease_that_is_revoked_before_the_script_starts(self, world, far, is_deleted):
        world.forker.down = True
        jobid = world.submit(attrs={"overflow": "true"})
        world.until(lambda: leases(world, state="active"))
        far.revoke()
        world.until(lambda: leases(world, state="lost"))
        if is_deleted:
            world.queue_manager.del_jobs([{"jobid": jobid}], True)
        world.forker.down = False
        job = world.reach(jobid, "done", within_s=1500)
        assert job["outcome"] == ("deleted" if is_deleted else "completed")
        assert len(world.forker.started) == 1 + (not is_deleted)

    def test_a_job_that_could_not_overflow_is_told_at_once(self, world):
        world.add_nodes(["gpu1"], gpu="yes")
        with pytest.raises(Fault, match="could not overflow: far: no attribute 'gpu'"):
            world.submit(attrs={"overflow": "true", "gpu": "yes"})


@pytest.mark.limit("Leases that are over", "system.leases.transitions.KEPT")
def test_only_the_latest_leases_that_are_over_are_kept(world, far, monkeypatch):
    monkeypatch.setattr(transitions, "KEPT", 3)
    far.delay_s = 0
    specs = [world.spec(seconds=1, queue="far")] * 5
    world.reach(world.called_by("alice").add_jobs(specs)[-1]["jobid"], "done")
    assert at_rest(world)
    assert len(leases(world)) == 3


@pytest.mark.real
@pytest.mark.parametrize("seed", range(2))
def test_crashes_and_outages_leave_no_orphan_and_run_nothing_twice(world, far, seed):
    dice, jobs = random.Random(seed), []
    for _ in range(60):
        jobs.append(world.submit(dice.randint(1, 3), dice.randint(1, 30), queue="far"))
        world.wait(dice.choice([0, 0.01, 0.03, 0.3, 10]))
        far.is_down = dice.random() < 0.2
        far.lose_reply_to = dice.choice([None, "request", "release", "poll"])
        match dice.randrange(6):
            case 0 | 1 | 2:
                world.restart(dice.choice(DAEMONS), after_s=dice.choice([0, 5]))
            case 3:
                far.revoke()
            case 4:
                world.queue_manager.del_jobs([{"jobid": dice.choice(jobs)}])
    far.is_down = False
    assert all(world.reach(jobid, "done")["reason"] for jobid in jobs)
    assert at_rest(world)
    assert "its keepalive ran out" not in far.ended.values()
    started = [task.env["COBALT_JOBID"] for task in world.forker.started]
    assert len(set(started)) == len(started) > 30


def test_a_leases_command_does_not_get_the_jobs_arguments_as_its_own(world, far, monkeypatch):
    poll = far._poll
    monkeypatch.setattr(far, "_poll", lambda handle: replace(poll(handle), through=("carry",)))
    world.reach(world.submit(queue="far", seconds=77), "running")
    (task,) = world.forker.started
    assert (task.through, task.argv[1]) == (("carry",), "77")
