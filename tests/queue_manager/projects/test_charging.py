"""Who may charge a project, and what becomes of jobs when that changes."""

import grp
import pwd

import pytest
from support.accounts import configure
from support.fakes import finish
from support.sweeps import Bench
from twisted.internet.defer import Deferred

from cobaltlike.component.auth import directory
from cobaltlike.faults import Fault
from cobaltlike.providers import LeaseRequest
from cobaltlike.providers.pilot.request import Settings as PilotSettings
from cobaltlike.providers.pilot.request import pilot_request

NOBODYS_GROUP = grp.getgrgid(pwd.getpwnam("nobody").pw_gid).gr_name
HOUR = 3600


def project_of(world, jobid):
    return world.queue_manager.get_history([{"jobid": jobid, "project": "*"}])[0]["project"]


def alter(world, jobid, by, **updates):
    world.called_by(by).set_jobs([{"jobid": jobid}], updates)


def change(world, name="optics", **updates):
    return world.queue_manager.set_project(name, updates)


def block(world, seconds=1000):
    world.reach(jobid := world.submit(4, seconds, by="dave"), "running")
    return jobid


def reserve(world, **fields):
    spec = {"name": "r", "start": world.clock.seconds() + 60, "duration": HOUR, "nodecount": 4}
    world.scheduler.add_reservations([spec | fields])


def test_without_projects_any_label_will_do(world):
    assert project_of(world, world.submit(project="made up")) == "made up"
    assert project_of(world, world.submit()) is None


def _submit(world, user, project):
    world.submit(by=user, project=project)


def _submit_array(world, user, project):
    world.submit(by=user, project=project, array="1-3")


def _submit_as_admin(world, user, project):
    world.queue_manager.add_jobs([world.spec(user=user, project=project)])


def _test_only(world, user, project):
    world.called_by(user, "scheduler").test_job(world.spec(project=project))


def _alter(world, user, project):
    alter(world, world.submit(by=user, project="own", user_hold=True), user, project=project)


def _alter_array(world, user, project):
    name = f"{world.submit(by=user, project='own', user_hold=True, array='1-3')}[]"
    (result,) = world.called_by(user).alter_each([{"name": name, "updates": {"project": project}}])
    if isinstance(result, str):
        raise Fault(result)


def _resubmit(world, user, project):
    old = world.submit(by=user, project="own", user_hold=True)
    world.queue_manager.del_jobs([{"jobid": old}])
    world.called_by(user).resubmit_job(old, project, {"project": project})


@pytest.mark.parametrize(
    "charge",
    [_submit, _submit_array, _submit_as_admin, _test_only, _alter, _alter_array, _resubmit],
)
def test_only_members_can_charge_a_project_that_is_open(world, charge):
    for name, spec in {
        "own": {"members": ["nobody"]},
        "by-group": {"groups": [NOBODYS_GROUP]},
        "other": {"members": ["bob"], "groups": ["root"]},
        "over": {"members": ["nobody"], "ends": world.clock.seconds()},
    }.items():
        world.queue_manager.add_project(name, spec)
    charge(world, "nobody", "by-group")
    for name, words in {
        "other": "nobody is not a member of project other; nobody may charge by-group, own",
        "over": "project over ended at",
        "owm": "there is no project 'owm'.*own",
    }.items():
        with pytest.raises(Fault, match=words):
            charge(world, "nobody", name)
    charged = {job["project"] for job in world.queue_manager.get_jobs([{"project": "*"}])}
    assert charged <= {"own", "by-group"}


def test_a_sweep_charges_only_its_users_projects(site, tmp_path, monkeypatch):
    (bench := Bench(site, tmp_path / "sweep")).stand_in(monkeypatch)
    with pytest.raises(Fault, match="not a member of project robots"):
        bench.write("parameters: {size: [1]}\nproject: robots").run()
    assert bench.write("parameters: {size: [1]}").run().ok
    assert project_of(site, 1000) == "optics"


def test_a_job_is_not_repeated_for_a_project_that_its_user_has_left(site):
    site.reach(old := site.submit(by="bob"), "done")
    change(site, remove_members=["bob"])
    with pytest.raises(Fault, match="not a member of project optics; bob has no project"):
        site.called_by("bob").resubmit_job(old, "key")


def test_a_users_first_project_is_their_default_until_they_choose(site):
    change(site, "robots", add_members=["bob"])
    assert project_of(site, site.submit(by="bob")) == "optics"
    site.called_by("bob").set_default_project("robots")
    site.restart("queue-manager")
    assert project_of(site, site.submit(by="bob")) == "robots"
    change(site, "robots", remove_members=["bob"])
    assert project_of(site, site.submit(by="bob")) == "optics"
    with pytest.raises(Fault, match="not a member"):
        site.called_by("bob").set_default_project("robots")
    with pytest.raises(Fault, match="permission denied"):
        site.called_by("bob").set_default_project("optics", "alice")


def test_a_user_whom_a_second_project_names_goes_on_charging_the_first(site):
    change(site, groups=[NOBODYS_GROUP])
    change(site, "robots", add_members=["nobody"])
    assert project_of(site, site.submit(by="nobody")) == "optics"


def test_a_user_with_two_projects_and_no_default_must_choose(site):
    change(site, groups=[NOBODYS_GROUP])
    assert project_of(site, site.submit(by="nobody")) == "optics"
    change(site, "robots", groups=[NOBODYS_GROUP])
    with pytest.raises(Fault, match="may charge optics, robots; name one with -A"):
        site.submit(by="nobody")


def test_a_member_cannot_take_the_project_off_a_job(site):
    jobid = site.submit(by="bob", project="", user_hold=True)
    alter(site, jobid, "bob", project=None)
    assert project_of(site, jobid) == "optics"


def test_a_user_in_no_project_runs_without_one_unless_the_site_says_otherwise(site):
    assert project_of(site, site.submit(by="dave")) is None
    configure(site, "queue_manager", require_project=True)
    with pytest.raises(Fault, match="dave is in no project"):
        site.submit(by="dave")
    assert project_of(site, site.submit(by="bob")) == "optics"


def test_a_removed_members_waiting_jobs_are_held_and_the_running_one_goes_on(site):
    site.reach(running := site.submit(4, 100, by="bob"), "running")
    queued, own_hold = site.submit(by="bob"), site.submit(by="bob", user_hold=True)
    child = site.submit(by="bob", all_dependencies=str(running))
    others = site.submit(by="alice")
    reply = site.called_by("alice").set_project("optics", {"remove_members": ["bob"]})
    why = "bob is not a member of project optics"
    assert reply["warnings"] == [f"this holds 3 waiting jobs: {why}"]
    alter(site, own_hold, "bob", user_hold=False)
    site.queue_manager.set_jobs([{"jobid": queued}], {"admin_hold": False})
    with pytest.raises(Fault, match=why):
        alter(site, queued, "bob", walltime=5)
    site.restart("queue-manager")
    assert [site.reach(jobid, "done")["exit_status"] for jobid in (running, others)] == [0, 0]
    for job in map(site.job, (queued, own_hold, child)):
        assert (job["state"], job["reason"]) == ("admin_hold", why)

    change(site, "robots", add_members=["bob"])
    alter(site, queued, "bob", project="robots")
    site.reach(queued, "done")
    assert site.job(child)["state"] == "admin_hold"
    change(site, add_members=["bob"])
    assert [site.reach(jobid, "done")["exit_status"] for jobid in (own_hold, child)] == [0, 0]


def test_a_removed_member_gets_no_more_time(site):
    site.reach(jobid := site.submit(1, 1000, by="bob"), "running")
    site.called_by("bob", "scheduler").extend_job(jobid, 30)
    change(site, remove_members=["bob"])
    with pytest.raises(Fault, match="bob is not a member"):
        site.called_by("bob", "scheduler").extend_job(jobid, 40)


def test_a_job_that_comes_back_to_the_queue_is_held_too(site):
    site.reach(jobid := site.submit(1, 1000, by="bob", preemptable=True), "running")
    change(site, remove_members=["bob"])
    site.queue_manager.preempt_jobs([{"jobid": jobid}])
    site.reach(jobid, "admin_hold", within_s=200)
    site.wait(100)
    assert site.timeline(jobid).count("placed on") == 1


def test_hours_stay_with_the_project_that_a_run_was_charged_to(site):
    change(site, "robots", add_members=["bob"])
    site.reach(jobid := site.submit(1, 1000, by="bob", preemptable=True), "running")
    site.scheduler.disable()
    site.queue_manager.preempt_jobs([{"jobid": jobid}])
    site.reach(jobid, "queued")
    alter(site, jobid, "bob", project="robots")
    row, total = site.queue_manager.get_usage(0, 2e9, ["project"])
    assert (row["project"], row["node_hours"]) == ("optics", total["node_hours"])


def test_leaving_a_unix_group_holds_the_jobs_within_half_a_minute(site, monkeypatch):
    change(site, groups=[NOBODYS_GROUP])
    block(site)
    jobid = site.submit(by="nobody")
    site.wait(60)
    assert site.job(jobid)["state"] == "queued"
    with monkeypatch.context() as patch:
        patch.setattr(directory, "_gids_of", lambda user: set())
        site.reach(jobid, "admin_hold", within_s=31)
    site.reach(jobid, "queued", within_s=6)


def test_a_submission_that_was_being_checked_when_its_user_was_removed_is_held(site):
    block(site)
    answer, check = Deferred(), site.lives["system"].dispatcher.call

    async def slow(caller, method, arguments):
        if method == "check_requests":
            await answer
        return await check(caller, method, arguments)

    site.lives["system"].dispatcher.call = slow
    Deferred.fromCoroutine(site.called_by("bob").call("add_jobs", [site.spec(kerneloptions="a")]))
    site.wait(0)
    site.clock.callLater(1, answer.callback, None)
    finish(site.clock, site.queue_manager.call("set_project", "optics", {"members": []}), 2)
    assert site.job(1001)["state"] == "admin_hold"


def test_nothing_starts_from_a_projects_end_until_that_is_moved(site):
    ends = site.clock.seconds() + 500
    change(site, ends=ends)
    site.reach(running := site.submit(4, 1000, by="bob"), "running")
    waiting = site.submit(by="bob")
    site.wait(ends - site.clock.seconds() - 0.01)
    assert site.job(waiting)["state"] == "queued"
    site.wait(0.02)
    assert site.job(waiting)["reason"].startswith("project optics ended at")
    with pytest.raises(Fault, match="project optics ended at"):
        site.submit(by="bob")
    assert site.reach(running, "done")["exit_status"] == 0
    assert site.job(waiting)["state"] == "admin_hold"
    change(site, ends=None)
    site.reach(waiting, "done")


def test_a_project_is_removed_once_nothing_waits_for_it(site):
    site.reach(running := site.submit(4, 100, by="bob"), "running")
    waiting = site.submit(by="bob")
    change(site, max_nodes=4)
    reserve(site, project="optics", start=site.clock.seconds() + HOUR)
    with pytest.raises(Fault, match="has 1 reservation, such as r; release them first"):
        site.queue_manager.del_project("optics")
    site.scheduler.release_reservations([{"name": "r"}])
    with pytest.raises(Fault, match="has 1 waiting job; 'qselect -A optics'"):
        site.queue_manager.del_project("optics")
    site.queue_manager.del_jobs([{"jobid": waiting}])
    site.kill("scheduler")
    with pytest.raises(Fault, match="cannot tell whether optics has reservations"):
        site.queue_manager.del_project("optics")
    site.start("scheduler")
    site.queue_manager.del_project("optics")
    assert site.reach(running, "done")["exit_status"] == 0
    assert site.queue_manager.get_usage(0, 2e9, ["project"])[0]["project"] == "optics"
    assert project_of(site, site.submit(by="bob")) is None
    assert site.queue_manager.add_project("optics", {})["max_nodes"] is None


def test_a_reservations_queue_takes_only_jobs_of_its_project(site):
    change(site, "robots", add_members=["bob"])
    reserve(site, project="robots")
    words = "queue 'R.r' are reserved for jobs that are charged to project robots"
    for user, project in (("alice", None), ("dave", None), ("bob", "optics")):
        with pytest.raises(Fault, match=words):
            site.submit(by=user, queue="R.r", project=project)
    with pytest.raises(Fault, match=words):
        alter(site, site.submit(by="alice", user_hold=True), "alice", queue="R.r")
    jobid = site.submit(by="bob", queue="R.r")
    assert project_of(site, jobid) == "robots"
    with pytest.raises(Fault, match=words):
        alter(site, jobid, "bob", project="optics")
    site.reach(jobid, "done", within_s=HOUR)


def test_the_scheduler_keeps_other_projects_jobs_out_of_a_reservation(site):
    reserve(site, project="robots", queue="default")
    others = [site.submit(by=user) for user in ("alice", "dave")]
    site.reach(site.submit(by="carol"), "done", within_s=HOUR / 2)
    assert [site.job(jobid)["state"] for jobid in others] == ["queued", "queued"]
    starts = site.scheduler.get_estimates()
    assert all(starts[str(jobid)] > site.clock.seconds() + HOUR / 2 for jobid in others)


def test_a_reservations_label_keeps_nobody_out(world):
    reserve(world, project="a label")
    world.queue_manager.add_project("optics", {"members": ["alice"]})
    for user in ("alice", "dave"):
        world.reach(world.submit(by=user, queue="R.r"), "done", within_s=HOUR / 3)


def test_a_provider_is_not_given_our_project_as_its_account(make_world):
    world = make_world(settings="providers: {far: {}}")
    far = {"name": "far", "state": "running", "provider": "far", "maxleased": 4}
    world.queue_manager.add_queues([far])
    world.reach(world.submit(1, 1000, queue="far", project="optics"), "running")
    world.queue_manager.add_project("optics", {"members": ["alice"]})
    world.reach(world.submit(1, 1000, queue="far"), "running")
    assert [one.wish.project for one in world.allocator.leases.values()] == ["optics", None]


def test_an_attribute_names_a_pilots_account():
    request = LeaseRequest("site-7", "ann", 1, 61, "/work", "my job", None, {"project": "ABC1"})
    assert pilot_request(PilotSettings(project="site"), request).project == "ABC1"
