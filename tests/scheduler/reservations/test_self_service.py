"""Users make, change and release their own reservations."""

import re
from datetime import UTC, datetime

import pytest
from support.reserving import HOUR, Reserver, allowing

from cobaltlike.config.reader import SettingsError
from cobaltlike.config.settings import parse_settings
from cobaltlike.faults import Fault

DAY = 24 * HOUR


@pytest.fixture
def site(make_world):
    def site(settings="", **bounds):
        world = make_world(scheduler=allowing(**bounds), settings=settings)
        return world, Reserver(world, "alice"), Reserver(world, "bob")

    return site


def set_queue(world, **updates):
    world.queue_manager.set_queues([{"name": "default"}], updates)


def advised(user, *arguments, **fields):
    """The refusal of a reservation, and the start that it names."""
    with pytest.raises(Fault) as caught:
        user.reserve(*arguments, **fields)
    time = re.search(r"earliest.* is '(.*)'$", str(caught.value))[1]
    return str(caught.value), datetime.fromisoformat(time).replace(
        tzinfo=UTC
    ).timestamp() - user.zero


def test_by_default_only_admins_reserve_and_the_refusal_names_the_setting(world):
    alice = Reserver(world, "alice")
    with pytest.raises(Fault, match=r"only admins.*scheduler.user_reservations.max_nodes"):
        alice.reserve()
    reply = alice.scheduler.get_free_times({"nodecount": 4, "duration": HOUR})
    assert (len(reply["starts"]), "only admins" in reply["refusal"]) == (1, True)


@pytest.mark.real
def test_its_owner_and_guests_run_jobs_in_it_and_others_keep_out(site):
    world, alice, _ = site()
    one = alice.reserve(users="carol")
    assert (one["owner"], one["users"], one["partitions"]) == ("alice", "alice:carol", "n1:n2")
    with pytest.raises(Fault, match="bob is not among the users"):
        world.submit(queue="R.r", by="bob")
    inside = [world.submit(queue="R.r", by=name) for name in ("alice", "carol")]
    wide = world.submit(4, walltime=90, by="bob")
    for jobid in inside:
        assert float(world.reach(jobid, "done")["starttime"]) >= one["start"]
    assert world.job(wide)["state"] == "queued"


@pytest.mark.parametrize(
    ("most", "over", "setting"),
    [
        ({"nodes": 3}, {"nodes": 4}, "max_nodes"),
        ({"partitions": "n1:n2:n3"}, {"partitions": "n1:n2:n3:n4"}, "max_nodes"),
        (
            {"nodes": None, "where": "name != n1"},
            {"nodes": None, "where": "power = rack"},
            "max_nodes",
        ),
        ({"duration": 2 * HOUR}, {"duration": 2 * HOUR + 1}, "max_duration"),
        ({"at": DAY - 60}, {"at": DAY + 1}, "max_ahead"),
    ],
)
def test_the_sites_bounds(site, most, over, setting):
    _, alice, _ = site(max_nodes="75%", max_duration="2h", max_ahead="1d")
    with pytest.raises(Fault, match=f"scheduler.user_reservations.{setting}"):
        alice.reserve(**over)
    assert alice.reserve(**most)


def test_the_bounds_hold_over_all_of_a_users_reservations_and_through_changes(site):
    _, alice, bob = site(max_nodes=3, max_duration="2h", max_ahead="1d")
    alice.reserve("a")
    message, start = advised(alice, "b")
    assert ("may have 3 nodes at a time" in message, start) == (True, 2 * HOUR)
    alice.reserve("b", 1)
    with pytest.raises(Fault, match="may have 2 reservations, and alice has a, b"):
        alice.reserve("c", at=5 * HOUR)
    bob.reserve("c", at=5 * HOUR)
    for updates in [{"nodecount": 2}, {"duration": 3 * HOUR}, {"start": alice.zero + 2 * DAY}]:
        with pytest.raises(Fault, match=r"at a time|at most"):
            alice.change("b", **updates)
    assert alice.change("b", nodecount=3, start=alice.zero + 2 * HOUR)["partitions"].count(":") == 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cycle": DAY}, "only admins may make a reservation that recurs"),
        ({"maintenance": True}, "only admins"),
        ({"override": True}, "only admins"),
        ({"owner": "bob"}, "'owner' cannot be set"),
        ({"at": -HOUR, "duration": 3 * HOUR}, "has passed"),
        ({"queue": "defualt"}, "did you mean 'default'"),
        ({"queue": "R.own"}, "queue R.own is stopped"),
        ({"name": "own"}, "queue R.own is in use"),
        ({"kernel": "nope"}, "does not exist"),
        ({"where": "powre = rack"}, "did you mean 'power'"),
        ({"where": "name = n1"}, "queue default has too few such nodes"),
        ({"partitions": "n1:n9"}, "and so not n9"),
        ({"nodes": None}, "name the nodes, or give a count"),
    ],
)
def test_what_a_user_cannot_ask_for(site, fields, message):
    world, alice, _ = site()
    world.queue_manager.add_queues([{"name": "R.own"}])
    with pytest.raises(Fault, match=message):
        alice.reserve(**fields)
    assert world.scheduler.get_reservations([{"name": "*"}]) == []


def test_the_name_of_a_reservation_that_has_left_anothers_jobs_is_not_free(site):
    world, alice, bob = site()
    bob.reserve()
    world.submit(queue="R.r", by="bob")
    bob.release()
    with pytest.raises(Fault, match=r"queue R.r is in use"):
        alice.reserve()
    assert bob.reserve()


def test_only_its_owner_and_admins_change_or_release_it(site):
    world, alice, bob = site()
    alice.reserve(users="bob")
    theirs = {"name": "theirs", "start": alice.zero, "duration": 60, "nodecount": 1}
    world.scheduler.add_reservations([theirs | {"users": "alice"}])
    for attempt in (
        bob.release,
        lambda: bob.scheduler.del_reservations([{"name": "*"}]),
        lambda: bob.change(duration=60),
        lambda: alice.change("theirs", duration=120),
        lambda: alice.release("theirs"),
    ):
        with pytest.raises(Fault, match="permission denied"):
            attempt()
    assert (alice.change(duration=60)["duration"], alice.notices()) == (60, [])
    world.scheduler.set_reservations([{"name": "r"}], {"nodecount": 1})
    world.scheduler.release_reservations([{"name": "r"}])
    changed, released = alice.notices()
    assert changed.startswith("reservation r was changed by root; it now has n1 from 20")
    assert (released, bob.notices()) == ("reservation r was released by root", [changed, released])


def test_a_clash_names_the_earliest_start_which_then_fits(site):
    _, alice, bob = site(max_ahead="1d")
    bob.reserve("first", 3)
    bob.reserve("second", 3, at=2.5 * HOUR)
    message, start = advised(alice)
    assert ("reservation first is in the way" in message, start) == (True, 3.5 * HOUR)
    assert alice.free() == [(0, 0), (start, pytest.approx(DAY, abs=60))]
    assert advised(alice, at=start - 60)[1] == start
    assert alice.reserve(at=start)["start"] == alice.zero + start


def test_it_waits_for_a_running_job_and_for_a_protected_one(site):
    world, alice, _ = site()
    running = world.submit(3, 5000, walltime=90, by="bob")
    world.reach(running, "running")
    message, after_running = advised(alice)
    assert f"job {running} may run until" in message
    protected = world.submit(4, walltime=60, by="bob")
    message, after_protected = advised(alice, nodes=1, at=after_running)
    assert f"job {protected} is promised a start" in message
    assert after_protected > after_running + HOUR
    assert alice.reserve(nodes=1, at=600)["partitions"] == "n4"
    with pytest.raises(Fault, match=f"job {protected} is promised"):
        alice.change(duration=2 * HOUR)


@pytest.mark.real
def test_jobs_that_give_way_are_not_in_its_way(site):
    world, alice, _ = site()
    filler = world.submit(4, 50_000, walltime=900, by="bob", preemptable=True)
    world.submit(4, 50_000, walltime=900, by="bob", preemptable=True)
    world.reach(filler, "running")
    start = alice.reserve(nodes=4)["start"]
    job = world.reach(world.submit(4, queue="R.r"), "starting")
    assert job["events"][-1]["time"] == pytest.approx(start, abs=1)


@pytest.mark.parametrize(
    ("rule", "refused", "message"),
    [
        ({"users": "alice:carol"}, {"users": "bob"}, "bob is not among the users of queue"),
        ({"maxtime": 60}, {"duration": HOUR + 1}, "over the maxtime"),
        ({"mintime": 60}, {"duration": HOUR - 1}, "under the mintime"),
        ({"maxusernodes": 2}, {"nodes": 3}, "maxusernodes of queue default is 2"),
        ({"totalnodes": 2}, {"nodes": 3}, "totalnodes of queue default is 2"),
        ({"maxnodehours": 2}, {"nodes": 3}, "this would make 3"),
    ],
)
def test_the_queues_rules_hold(site, rule, refused, message):
    world, alice, _ = site()
    set_queue(world, **rule)
    with pytest.raises(Fault, match=message):
        alice.reserve(**refused)
    assert alice.reserve()


def test_it_has_only_nodes_of_a_queue_that_is_open_to_its_owner(site):
    world, alice, bob = site()
    world.queue_manager.add_queues([{"name": "gpu", "state": "running", "users": "bob"}])
    world.system.set_queue_assignments("gpu", ["n1", "n2"])
    for fields, message in [
        ({"nodes": 3}, "queue default has 2"),
        ({"partitions": "n1"}, "only nodes of queue default"),
        ({"queue": "gpu"}, "alice is not among the users"),
    ]:
        with pytest.raises(Fault, match=message):
            alice.reserve(**fields)
    assert alice.reserve()["partitions"] == "n3:n4"
    assert bob.reserve("b", queue="gpu", at=3 * HOUR)["partitions"] == "n1:n2"
    world.system.nodes_down(["n3"])
    world.wait(60)
    assert alice.shown()["partitions"] == "n3:n4"
    set_queue(world, preemptable=True)
    with pytest.raises(Fault, match="must give way"):
        alice.reserve("c", 1, at=5 * HOUR)


def test_it_and_its_owners_jobs_share_the_queues_limits(site):
    world, alice, _ = site()
    set_queue(world, maxusernodes=2, maxqueued=2)
    world.reach(world.submit(1, 1000, walltime=30), "running")
    message, start = advised(alice, at=600)
    assert "maxusernodes" in message
    alice.reserve(at=start)
    beside = world.submit(1, walltime=60)
    world.wait(start)
    assert world.job(beside)["state"] != "done"
    for _ in range(2):
        world.submit(queue="R.r")
    with pytest.raises(Fault, match="maxqueued"):
        world.submit(queue="R.r")


def test_it_starts_only_when_the_queues_cron_lets_jobs_start(site):
    world, alice, _ = site(max_ahead="1d")
    hour = datetime.fromtimestamp(alice.zero + 5 * HOUR).replace(minute=0)
    set_queue(world, cron=f"* {hour.hour} * * *")
    opens = hour.timestamp() - alice.zero
    assert (advised(alice)[1], alice.free()) == (opens, [(opens, opens + HOUR - 60)])


def test_one_for_a_project_is_for_its_members_and_within_its_quota_and_its_end(site):
    world, alice, bob = site(max_per_user=5)
    optics = {"members": ["alice", "carol"], "ends": alice.zero + 9 * HOUR}
    world.queue_manager.add_project("optics", optics | {"max_nodes": 3, "node_hours": 5})
    with pytest.raises(Fault, match="bob is not a member"):
        bob.reserve(project="optics")
    assert alice.reserve(project="optics")["users"] is None
    world.submit(queue="R.r", by="carol")
    with pytest.raises(Fault, match="charged to project optics"):
        world.submit(queue="R.r", by="bob")
    message, start = advised(alice, "own")
    assert ("quota of project optics is 3 nodes" in message, start) == (True, 2 * HOUR)
    assert alice.free()[-1] == (2 * HOUR, 8 * HOUR)
    own = alice.reserve("own", at=start)
    assert (own["project"], own["users"]) == ("optics", "alice")
    with pytest.raises(Fault, match="5 node hours"):
        alice.reserve("more", at=4 * HOUR)
    assert (alice.free(), alice.free(1) != []) == ([], True)


def test_a_lead_releases_one_that_a_former_member_charges_to_the_project(site):
    world, alice, bob = site()
    carol, manager = Reserver(world, "carol"), world.queue_manager
    manager.add_project("optics", {"members": ["bob", "dave"], "leads": ["alice"], "max_nodes": 2})
    manager.add_project("robots", {"leads": ["carol"]})
    bob.reserve()
    assert manager.set_project("optics", {"remove_members": ["dave"]})["warnings"] == []
    (warning,) = manager.set_project("optics", {"remove_members": ["bob"]})["warnings"]
    assert "bob's reservation r is still charged to optics" in warning
    for deed in (carol.release, lambda: alice.change(duration=60)):
        with pytest.raises(Fault, match="not yours"):
            deed()
    alice.release()
    assert bob.notices() == ["reservation r was released by alice"]
    assert alice.reserve("next")["project"] == "optics"


def test_a_change_cannot_name_fewer_nodes_than_its_count(site):
    _, alice, _ = site()
    alice.reserve(nodes=4)
    with pytest.raises(Fault, match="but not both"):
        alice.change(partitions="n1", nodecount=4)


def test_jobs_that_are_left_behind_do_not_keep_ever_more_queues(site):
    world, alice, bob = site(max_per_user=2)
    jobs = []
    for name in "abc":
        alice.reserve(name)
        jobs.append(world.submit(queue=f"R.{name}"))
        alice.release(name)
    with pytest.raises(Fault, match=r"alice has left jobs in R.a, R.b, R.c"):
        alice.reserve("d")
    bob.reserve("e")
    assert alice.reserve("a")  # This takes its jobs up again.
    alice.release("a")
    world.called_by("alice").del_jobs([{"jobid": jobs[0]}])
    assert alice.reserve("d")


def test_its_guests_must_be_in_its_project_and_its_members_in_its_queue(site):
    world, alice, _ = site()
    world.queue_manager.add_project("optics", {"members": ["alice", "carol"]})
    set_queue(world, users="alice:bob")
    with pytest.raises(Fault, match="bob is not a member"):
        alice.reserve(users="bob")
    alice.reserve(project="optics")
    world.submit(queue="R.r")
    with pytest.raises(Fault, match="carol is not among the users"):
        world.submit(queue="R.r", by="carol")


def test_it_leaves_a_protected_job_its_share_of_a_quota(site):
    world, alice, _ = site()
    world.queue_manager.add_project("optics", {"members": ["alice", "carol"], "max_nodes": 2})
    world.system.set_queue_assignments("default:small", ["n1", "n2"])
    world.queue_manager.add_queues([{"name": "small", "state": "running"}])
    world.reach(world.submit(2, 3000, walltime=60, queue="small", by="bob"), "running")
    world.submit(2, walltime=60, queue="small", by="carol")
    message, start = advised(alice, nodes=1, at=1.5 * HOUR)
    assert ("quota of project optics" in message, start > 2 * HOUR) == (True, True)


def test_a_label_opens_it_to_nobody(site):
    assert site()[1].reserve(project="anything")["users"] == "alice"


def test_its_image_is_one_that_its_owner_may_use_and_keeps_its_version(site):
    world, alice, bob = site("agent: {}")
    world.image_store.add("mine", owner="alice")
    with pytest.raises(Fault, match="does not exist"):
        bob.reserve(kernel="mine")
    bob.reserve("b", at=5 * HOUR)
    with pytest.raises(Fault, match="does not exist"):
        bob.change("b", kernel="mine")
    assert alice.reserve(kernel="mine")["kernel"] == "mine@1"


def test_the_build_of_its_image_needs_room_too(site):
    _, alice, bob = site()
    bob.reserve("b", 4)
    assert advised(alice, at=2 * HOUR, kernel="experimental")[1] == 2 * HOUR + 360


def test_the_nodes_of_its_running_jobs_stay_reserved(site):
    world, alice, _ = site()
    alice.reserve(nodes=3, at=0)
    jobid = world.submit(2, 1000, queue="R.r")
    location = ":".join(world.reach(jobid, "running")["location"])
    for updates in [{"nodecount": 1}, {"duration": 600}, {"partitions": "n3:n4"}]:
        with pytest.raises(Fault, match=r"jobs run in|may run in it|cannot be reserved"):
            alice.change(**updates)
    with pytest.raises(Fault, match="has begun"):
        alice.change(start=alice.zero + HOUR)
    with pytest.raises(Fault, match=f"job {jobid} runs in reservation r"):
        alice.release()
    assert alice.change(nodecount=2)["partitions"] == location
    assert alice.change(duration=2 * HOUR)["partitions"] == location
    world.reach(jobid, "done")
    alice.release()
    assert alice.shown() is None


def test_a_sick_node_is_replaced_only_by_one_that_no_protected_job_is_promised(site):
    world, alice, _ = site()
    alice.reserve(nodes=1, duration=2 * HOUR)
    world.reach(world.submit(2, 5000, walltime=90, by="bob"), "running")
    protected = world.submit(3, by="bob")
    world.system.nodes_down([lost := alice.shown()["partitions"]])
    world.wait(60)
    assert alice.shown()["partitions"] == lost
    world.queue_manager.del_jobs([{"jobid": protected}])
    world.wait(60)
    assert alice.shown()["partitions"] != lost
    assert f"was moved off {lost}" in alice.notices()[0]


def test_one_that_lies_unused_is_given_back_after_the_grace(site):
    world, alice, _ = site(max_unused="10m")
    start = alice.reserve(nodes=4, duration=5 * HOUR)["start"]
    world.submit(queue="R.r", user_hold=True)
    other = world.submit(4, walltime=120, by="bob")
    world.wait(start + 599 - world.clock.seconds())
    assert alice.shown()
    world.wait(2)
    assert (alice.shown(), world.job(other)["state"]) == (None, "starting")
    assert alice.notices() == ["reservation r was given back, because it had no job for 10m"]


@pytest.mark.real
def test_the_grace_runs_only_while_it_has_no_job_and_the_scheduler_is_up(site):
    world, alice, _ = site(max_unused="10m")
    alice.reserve(at=0, duration=5 * HOUR)
    world.scheduler.disable()
    jobid = world.submit(1, 1000, queue="R.r")
    world.wait(1000)
    world.scheduler.enable()
    world.reach(jobid, "done")
    world.wait(500)
    world.restart("scheduler", after_s=1000)
    world.wait(590)
    assert alice.shown()
    world.wait(20)
    assert alice.shown() is None


@pytest.mark.limit(
    "Users named in a user's reservation", "scheduler.reservations.self_service.MAX_USERS"
)
def test_users_named(site):
    _, alice, _ = site()
    guests = [f"guest{number}" for number in range(100)]
    with pytest.raises(Fault, match="100 users at most"):
        alice.reserve(users=guests)
    assert alice.reserve(users=guests[1:])


@pytest.mark.limit("How far ahead users may reserve", "config.reservations.MAX_AHEAD_S")
def test_how_far_ahead(tmp_path):
    assert parse_settings(f"scheduler: {{{allowing(max_ahead='366d')}}}", tmp_path)
    with pytest.raises(SettingsError, match="366 days at most"):
        parse_settings(f"scheduler: {{{allowing(max_ahead='366d1s')}}}", tmp_path)
