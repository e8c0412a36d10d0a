"""The calls that Cobalt's job clients and bgsched make to the queue-manager, in their shapes."""

import json

import pytest
from support import unscheduled

from cobaltlike.faults import Fault

world = unscheduled.world

QSTAT_KEYS = """
    admin_hold args attrs command dep_frac dependencies envs errorpath est_start_time geometry index
    ion_kernel ion_kerneloptions jobid jobname kernel kerneloptions location maxtasktime mode nodes
    notify outputdir outputpath path preemptable procs project queue queuedtime runtime score
    short_state starttime state submittime tag timeremaining user user_hold user_list walltime
"""
BGSCHED_KEYS = """
    attrs geometry has_resources index is_active is_runnable jobid location nodes project queue
    score starttime state submittime user walltime walltime_p
"""
GETQ_KEYS = """
    adminemail cron groups maxnodehours maxqueued maxrunning maxtime maxtotaljobs maxuserjobs
    maxusernodes mintime name policy priority state totalnodes users
"""
QSUB = {
    "tag": "job",
    "jobid": "*",
    "user": "alice",
    "user_list": ["alice"],
    "queue": "default",
    "nodes": 1,
    "procs": 1,
    "walltime": "20",
    "mode": "script",
    "command": "/bin/sleep",
    "args": ["500"],
    "cwd": "/h",
    "outputdir": "/h",
    "path": "/bin",
    "umask": 18,
    "attrs": {},
    "kernel": "default",
    "ion_kernel": "default",
    "run_project": False,
    "script_preboot": True,
    "submithost": "login",
    "ttysession": None,
    "message": None,
}


def asking(keys, **values):
    return dict.fromkeys(keys.split(), "*") | values


@pytest.fixture
def alice(world):
    return world.called_by("alice")


@pytest.fixture
def admin(world):
    return world.queue_manager


@pytest.fixture
def qsub(alice):
    return lambda **fields: alice.add_jobs([QSUB | fields])[0]["jobid"]


def get(caller, jobid, key):
    return caller.get_jobs([{"jobid": jobid, key: "*"}])[0][key]


def run(world, jobid, *nodes):
    spec = {"tag": "job", "jobid": jobid}
    assert world.queue_manager.run_jobs([spec], nodes, None, {str(jobid): 7}, 20.0) == [spec]
    world.reach(jobid, "running")


def test_qsub_with_every_option(alice):
    extra = {"project": "p", "envs": {"A": "1"}, "jobname": "n", "user_hold": True}
    extra |= {"notify": "a@b.org:bob", "inputfile": "/h/in", "kerneloptions": "quiet"}
    (job,) = alice.add_jobs([QSUB | extra | {"all_dependencies": "none"}])
    assert job == QSUB | extra | {"all_dependencies": [], "jobid": 1000, "walltime": 20} | {
        "run_project": None,
        "message": None,
    }


def test_two_equal_submissions_are_two_jobs(qsub):
    assert [qsub(), qsub()] == [1000, 1001]


@pytest.mark.parametrize(
    "option",
    [
        {"geometry": [1, 1, 1, 1, 2]},
        {"ion_kernel": "other"},
        {"ion_kerneloptions": "quiet"},
        {"run_project": True},
        {"script_preboot": False},
    ],
)
def test_options_of_other_machines_are_refused_by_qsub_and_qalter(alice, qsub, option):
    jobid = qsub()
    for attempt in (lambda: qsub(**option), lambda: alice.set_jobs([{"jobid": jobid}], option)):
        with pytest.raises(Fault, match="is not supported") as caught:
            attempt()
        assert caught.value.code == 1005


@pytest.mark.parametrize("notify", ["-oQ/tmp", "a b@c.org", "a@b.org\nBcc: c", 5])
def test_only_addresses_are_notified(admin, qsub, notify):
    with pytest.raises(Fault, match="notify: "):
        qsub(notify=notify)
    with pytest.raises(Fault, match="adminemail: "):
        admin.set_queues([{}], {"adminemail": notify})


def test_qstat_before_and_after_the_start(world, alice, qsub):
    jobid, query = qsub(), [asking(QSTAT_KEYS, tag="job")]
    (job,) = alice.get_jobs(query)
    assert (len(job), type(job["walltime"]), type(job["submittime"])) == (42, int, float)
    wanted = {"starttime": "-1", "location": None, "args": ["500"], "user_list": ["alice"]}
    wanted |= {"score": 0.0, "envs": {}, "geometry": None, "jobname": "N/A", "dependencies": ""}
    wanted |= {"preemptable": False, "ion_kernel": "default", "est_start_time": None}
    assert job == job | wanted
    run(world, jobid, "n2")
    (job,) = alice.get_jobs(query)
    assert (job["state"], job["short_state"], job["location"]) == ("running", "R", ["n2"])
    assert float(job["starttime"]) > job["submittime"]
    assert get(alice, jobid, "resid") == 7


def test_cobalts_qstat_alone_gets_plain_ascii(alice, qsub):
    jobid = qsub(jobname="café", args=["\x9b2J"], envs={"É": "ü"}, outputdir="/é", project="ß")
    (job,) = alice.get_jobs([asking(QSTAT_KEYS)])
    assert json.dumps(job, ensure_ascii=False).isascii()
    assert (job["jobname"], get(alice, jobid, "jobname")) == (r"caf\xe9", "café")


def test_qhold_and_qrls(world, alice, qsub):
    waiting, active = qsub(all_dependencies="5:6"), qsub()
    run(world, active, "n1")
    specs = [asking("user_hold is_active", tag="job", user="alice", jobid=j) for j in (1000, 1001)]
    held = alice.set_jobs(specs, {"user_hold": True}, "alice")
    assert [(job["user_hold"], job["is_active"]) for job in held] == [(True, False), (False, True)]
    alice.set_jobs(specs, {"user_hold": False}, "alice")
    assert get(alice, waiting, "state") == "dep_fail"
    alice.set_jobs(specs[:1], {"all_dependencies": []}, "alice")
    assert get(alice, waiting, "state") == "queued"


def test_qalter_repeats_the_record_and_adds_its_own_flags(alice, qsub):
    jobid = qsub(notify="a@b.org")
    keys = "tag user project notify walltime mode procs nodes queue"
    (old,) = alice.get_jobs([asking(keys, jobid=jobid)])
    new = {"walltime": "25.0", "nodes": 2, "procs": 2, "notify": "c@d.org"}
    flags = {"defer": True, "verbose": True, "script_preboot": True, "all_dependencies": ["7"]}
    assert alice.set_jobs([old], old | new | flags, "alice") == [old | new | {"walltime": 25}]
    assert get(alice, jobid, "dependencies") == "7"


def test_qmove(world, admin, alice, qsub):
    admin.add_queues([{"tag": "queue", "name": "short"}], "root")
    keys = "tag user project notify walltime queue procs nodes attrs"
    (old,) = alice.get_jobs([asking(keys, jobid=qsub())])
    (new,) = alice.set_jobs([old | {"attrs": "*"}], old | {"queue": "short"}, "alice")
    assert new == old | {"queue": "short"}
    run(world, 1000, "n1")
    with pytest.raises(Fault, match="it cannot be moved") as caught:
        alice.set_jobs([new], old, "alice")
    assert caught.value.code == 1001


def test_any_record_matches_as_it_was_shown(world, admin, qsub):
    admin.set_queues([{}], {"maxrunning": "1"})
    run(world, qsub(), "n1")
    jobid = qsub(envs={"TOKEN": "secret"}, user_list=["alice", "bob"])
    for name in ("bob", "alice"):
        caller = world.called_by(name)
        (old,) = caller.get_jobs([asking(f"{QSTAT_KEYS} events", jobid=jobid)])
        assert caller.get_jobs([old | {"est_start_time": 1.5}]) == [old]
    (new,) = caller.set_jobs([old], old | {"jobname": "x"}, "alice")
    assert (new["jobname"], new["envs"], new["state"]) == ("x", old["envs"], "maxrun_hold")


def test_qselect_sends_numbers_as_text(alice, qsub):
    qsub(), qsub(nodes=2), qsub(nodes=2, walltime="30")
    query = asking("jobid mode project state queue", tag="job", nodes="2", walltime="20")
    assert [job["jobid"] for job in alice.get_jobs([query])] == [1001]


def test_cqwait_and_qdel(world, alice, qsub):
    spec = {"tag": "job", "jobid": qsub()}
    unstarted = spec | {"is_active": False, "has_completed": False}
    assert alice.get_jobs([unstarted]) == [unstarted]
    run(world, 1000, "n1")
    assert (alice.get_jobs([unstarted]), alice.get_jobs([spec])) == ([], [spec])
    assert alice.del_jobs([own := spec | {"user": "alice"}], False, "alice") == [own]
    world.until(lambda: alice.get_jobs([spec]) == [])
    assert alice.del_jobs([own], False, "alice") == []


def test_an_interactive_job_holds_its_nodes_until_its_owner_deletes_it(world, alice, qsub):
    run(world, jobid := qsub(mode="interactive", args=["1200"]), "n1")
    (job,) = alice.get_jobs([asking("location state resid", tag="job", jobid=jobid)])
    assert (job["state"], job["location"]) == ("running", ["n1"])
    assert world.forker.started[0].stdout == "/dev/null"
    alice.del_jobs([{"tag": "job", "jobid": jobid, "user": "alice"}], False, "alice")
    ended = world.reach(jobid, "done")
    assert (ended["outcome"], ended["exit_status"]) == ("completed", 0)
    world.until(lambda: len(world.idle_nodes()) == 4)


def test_scores_are_set_or_added_to(world, admin, alice, qsub):
    spec = [{"jobid": qsub()}]
    for score, wanted in [("100", 100), ("+5.5", 105.5), ("-10", 95.5), (-3, -3), ("1e3", 1000)]:
        assert admin.adjust_job_scores(spec, score, "root") == [1000]
        assert get(alice, 1000, "score") == wanted
    assert admin.adjust_job_scores([{"jobid": 5}], "1", "root") == []
    assert alice.adjust_job_scores(spec, "0", "alice") == [1000]
    for caller, score, message in [
        (alice, "+1", "may only lower"),
        (world.called_by("bob"), "-1", "belongs to alice"),
        (admin, "nan", "not a number"),
        (admin, "*", "score is required"),
    ]:
        with pytest.raises(Fault, match=message):
            caller.adjust_job_scores(spec, score)
    assert get(alice, 1000, "score") == 0


def test_dep_frac_passes_a_score_on_within_a_project(world, admin, alice, qsub):
    run(world, parent := qsub(project="p"), "n1")
    children = [qsub(project=project, all_dependencies=str(parent)) for project in "pq"]
    spec = [{"jobid": parent}]
    admin.adjust_job_scores(spec, "100", "root")
    assert admin.set_jobs(spec, {"dep_frac": 0.3}, "root") == spec
    with pytest.raises(Fault, match="only admins may set dep_frac"):
        alice.set_jobs(spec, {"dep_frac": 1})
    world.reach(parent, "done")
    assert [get(alice, child, "score") for child in children] == [30, 0]


@pytest.mark.parametrize(
    ("limit", "bobs"), [("maxrunning", "queued"), ("maxtotaljobs", "maxrun_hold")]
)
def test_bgsched_sees_a_job_at_a_limit_as_held(world, admin, qsub, limit, bobs):
    admin.set_queues([{"name": "default"}], {limit: "1"}, "bgsched")
    first, second, _ = qsub(), qsub(), world.submit(by="bob")
    run(world, first, "n1")
    jobs = admin.get_jobs([asking(BGSCHED_KEYS)])
    assert [job["state"] for job in jobs] == ["running", "maxrun_hold", bobs]
    assert [job["is_runnable"] for job in jobs] == [False, False, bobs == "queued"]
    assert admin.get_jobs([{"jobid": second, "state": "maxrun_hold", "short_state": "H"}])
    assert admin.get_jobs([{"jobid": second, "is_runnable": True}]) == []
    world.reach(first, "done")
    assert get(admin, second, "is_runnable")


def test_cqadm_holds_name_the_opposite_value(admin, qsub):
    spec = asking("location walltime", tag="job", jobid=qsub(), admin_hold=False)
    assert admin.set_jobs([spec], {"admin_hold": True}, "root")[0]["admin_hold"] is True
    assert admin.set_jobs([spec], {"admin_hold": True}, "root") == []


def test_cqadm_raises_a_running_jobs_walltime(world, admin, alice, qsub):
    run(world, jobid := qsub(args=["1500"]), "n1")
    spec = asking("location walltime", tag="job", jobid=jobid)
    for caller, walltime in ((alice, "30"), (admin, "16")):
        with pytest.raises(Fault, match="cannot be altered"):
            caller.set_jobs([spec], {"walltime": walltime})
    assert admin.set_jobs([spec], {"walltime": "30"}, "root")[0]["walltime"] == 30
    assert world.reach(jobid, "done")["outcome"] == "completed"


def test_cqadm_sets_and_lists_queues(admin):
    spec = [{"tag": "queue", "name": "q"}]
    assert admin.add_queues(spec, "root") == spec
    updates = {"maxtime": "60", "priority": "3", "adminemail": "a@b.org", "mintime": "90s"}
    assert admin.set_queues(spec, updates, "root") == spec
    (queue,) = admin.get_queues([asking(GETQ_KEYS, name="q")])
    wanted = {"name": "q", "policy": "default", "state": "stopped", "priority": 3, "mintime": 1.5}
    assert queue == dict.fromkeys(queue) | updates | wanted
    admin.set_queues(spec, {"maxtime": "*", "adminemail": None}, "root")
    assert admin.get_queues([{"name": "q", "maxtime": None, "adminemail": None}])


def test_the_next_id_only_goes_up(world, admin, qsub):
    assert admin.set_jobid(5000, "root") is True
    world.restart("queue-manager")
    assert qsub() == 5000
    for jobid in (5000, 2**31):
        with pytest.raises(Fault, match="must be from 5001 to"):
            admin.set_jobid(jobid, "root")


def test_only_a_running_job_that_allows_it_is_preempted(world, admin):
    def preempt(jobid):
        spec = asking("location walltime", tag="job", jobid=jobid)
        return admin.preempt_jobs([spec], "root", False)

    plain, willing = world.submit(seconds=900), world.submit(seconds=900, preemptable=True)
    assert preempt(world.submit(user_hold=True)) == []
    for jobid, node in ((plain, "n1"), (willing, "n2")):
        admin.run_jobs([{"jobid": jobid}], [node])
        world.reach(jobid, "running")
    with pytest.raises(Fault) as refusal:
        preempt(plain)
    assert refusal.value.code == 1007
    assert [job["jobid"] for job in preempt(willing)] == [willing]


def test_policies_need_no_rereading(admin):
    assert admin.define_user_utility_functions("root") is None
