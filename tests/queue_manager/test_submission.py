import pytest
from support import unscheduled

from cobaltlike.faults import Fault, Unavailable

world = unscheduled.world


def field(world, jobid, key, caller="alice"):
    return world.called_by(caller).get_jobs([{"jobid": jobid, key: "*"}])[0][key]


def test_ids_start_at_1000_and_are_never_reused(world):
    assert world.submit() == 1000
    world.queue_manager.del_jobs([{"jobid": 1000}])
    world.restart("queue-manager")
    assert world.submit() == 1001


def test_a_job_as_cobalts_qsub_sends_it(world):
    spec = {
        "tag": "job",
        "jobid": "*",
        "user": "alice",
        "user_list": ["alice"],
        "queue": "default",
        "nodes": 2,
        "procs": 2,
        "walltime": "20",
        "mode": "script",
        "command": "/h/job.sh",
        "args": [],
        "cwd": "/h",
        "outputdir": "/h",
        "path": "/bin",
        "umask": 18,
        "attrs": {},
        "kernel": "default",
        "ion_kernel": "default",
        "run_project": False,
        "message": None,
        "envs": {"J": "$jobid"},
        "outputpath": "/h/out-$jobid.output",
        "ttysession": None,
    }
    (job,) = world.called_by("alice").add_jobs([spec])
    assert job.keys() == spec.keys()
    assert (job["jobid"], job["walltime"], job["envs"]) == (1000, 20, {"J": "1000"})
    assert job["outputpath"] == "/h/out-1000.output"
    keys = ["jobname", "state", "short_state", "starttime", "location", "is_runnable"]
    assert [field(world, 1000, key) for key in keys] == [
        "out-1000",
        "queued",
        "Q",
        "-1",
        None,
        True,
    ]


@pytest.mark.parametrize(
    ("fields", "code", "message"),
    [
        ({"queue": "defualt"}, 1001, "does not exist; did you mean 'default'"),
        ({"nodes": 5}, 1004, "out of realistic range: ask for 1 to 4"),
        ({"nodes": -1}, 1004, "out of realistic range"),
        ({"nodes": True}, 1004, "nodes: True is not a whole number"),
        ({"walltime": "NaN"}, 1004, "not a length of time"),
        ({"walltime": -20}, 1004, "not a length of time"),
        ({"walltime": 0}, 1004, "means the queue's maxtime"),
        ({"walltime": 5}, 1004, "less than minimum 15 minutes"),
        ({"kernel": "nope"}, 1004, "choose from broken, default, experimental"),
        ({"command": ""}, 1004, "command is required"),
        ({"args": "a b"}, 1004, "is not a list"),
        ({"envs": {"A=B": "c"}}, 1004, "not the name of a variable"),
        ({"envs": {"A": "x" * 65537}}, 1004, "limit of 65,536 bytes"),
        ({"args": ["x" * 65536] * 4}, 1004, "256 KiB"),
        ({"jobname": "two\nlines"}, 1004, "not one plain line"),
        ({"jobname": "\x1b[2J"}, -32602, "XML forbids"),
        ({"args": ["\x00"]}, -32602, "XML forbids"),
        ({"user": "bob"}, 1, "you are alice, not 'bob'"),
        ({"score": 1e6}, 1, "only admins may set score"),
    ],
)
def test_a_refused_batch_changes_nothing(world, fields, code, message):
    with pytest.raises(Fault, match=message) as caught:
        world.called_by("alice").add_jobs([world.spec(), world.spec() | fields])
    assert caught.value.code == code
    assert world.queue_manager.get_jobs([{}]) == []
    assert world.submit() == 1000


def test_a_state_cannot_be_forged(world):
    jobid = world.submit(state="running", location=["n1"], exit_status=0, jobid=5)
    assert (jobid, world.job(jobid)["state"], world.job(jobid)["location"]) == (
        1000,
        "queued",
        None,
    )


def test_an_admin_may_submit_for_a_user_who_exists(world):
    assert world.queue_manager.add_jobs([world.spec(user="nobody")])[0]["user"] == "nobody"
    with pytest.raises(Fault, match="there is no user 'nemo'"):
        world.queue_manager.add_jobs([world.spec(user="nemo")])


def test_a_submit_key_makes_one_job_for_each_user_for_ever(world):
    first = world.submit(submit_key="k")
    assert world.submit(submit_key="k", by="bob") != first
    world.queue_manager.del_jobs([{"jobid": first}])
    world.restart("queue-manager")
    world.kill("system")
    assert world.submit(submit_key="k") == first


def test_submit_keys_are_found_in_whatever_order_they_came(world):
    keys = ["m", "z", "a", "\U0001f600", "\uff5e", "m m", "!"]
    users = ["alice", "bob"]
    jobids = {(by, key): world.submit(by=by, submit_key=key) for key in keys for by in users}
    assert len(set(jobids.values())) == len(jobids)
    for _ in range(2):
        assert {(by, key): world.submit(by=by, submit_key=key) for by, key in jobids} == jobids
        world.restart("queue-manager")


def test_a_submission_may_name_the_fields_of_its_reply(world):
    add_jobs = world.called_by("alice").add_jobs
    assert add_jobs([world.spec(envs={"A": "1"})], ["state"]) == [
        {"state": "queued", "jobid": 1000}
    ]
    assert add_jobs([world.spec()], []) == [{"jobid": 1001}]


def test_a_submission_names_the_daemon_that_is_down(world):
    world.kill("system")
    with pytest.raises(Unavailable, match="system is not running"):
        world.submit()


def test_a_jobs_environment_is_shown_to_its_owner_and_admins_alone(world):
    jobid = world.submit(envs={"TOKEN": "secret"}, user_list=["bob"])
    bob = world.called_by("bob")
    assert field(world, jobid, "envs") == {"TOKEN": "secret"}
    assert world.queue_manager.get_jobs([{"envs": "*"}]) == [{"envs": {"TOKEN": "secret"}}]
    assert bob.get_jobs([{"envs": {"TOKEN": "secret"}}]) == []
    replies = [
        bob.get_jobs([{"envs": "*"}]),
        bob.get_changes(),
        bob.set_jobs([{"envs": "*"}], {"user_hold": True}),
        bob.del_jobs([{"envs": "*"}]),
        bob.get_history([{"envs": "*"}]),
    ]
    assert all(replies)
    assert "secret" not in str(replies)


@pytest.mark.parametrize(
    ("updates", "message"),
    [
        ({"state": "draining"}, "is draining, and takes no jobs"),
        ({"users": "bob:carol"}, "alice is not among the users"),
        ({"maxtime": "19"}, "over the maxtime of queue 'default', 00:19:00"),
        ({"mintime": "21"}, "under the mintime"),
        ({"maxqueued": "1"}, "allows each user 1 job"),
    ],
)
def test_queue_restrictions(world, updates, message):
    world.submit()
    reply = world.queue_manager.set_queues([dict.fromkeys(["name", *updates], "*")], updates)
    assert reply == [{"name": "default", **updates}]
    with pytest.raises(Fault, match=message) as caught:
        world.submit()
    assert caught.value.code == 1001
    world.queue_manager.set_queues([{}], dict.fromkeys(updates) | {"state": "running"})
    assert world.submit() == 1001


def test_no_walltime_is_the_default_and_zero_is_the_maximum(world):
    assert field(world, world.submit(walltime=None), "walltime") == 60
    world.queue_manager.set_queues([{}], {"maxtime": 30})
    assert [field(world, world.submit(walltime=t), "walltime") for t in ("", "0")] == [30, 30]


def test_a_queue_is_born_stopped_and_is_deleted_only_empty_or_by_force(world):
    admin = world.queue_manager
    assert admin.add_queues([{"name": "q", "state": "*"}]) == [{"name": "q", "state": "stopped"}]
    with pytest.raises(Fault, match="already exists"):
        admin.add_queues([{"name": "q"}])
    with pytest.raises(Fault, match="did you mean 'maxtime'"):
        admin.set_queues([{"name": "q"}], {"maxtim": 5})
    jobid = world.submit(queue="q")
    with pytest.raises(Fault, match="contains jobs"):
        admin.del_queues([{"name": "q"}], False)
    assert admin.del_queues([{"name": "q"}], True) == [{"name": "q"}]
    assert world.job(jobid)["outcome"] == "deleted"


def test_a_job_is_altered_as_cobalts_qalter_does_it(world):
    alice, jobid = world.called_by("alice"), world.submit()
    keys = ["tag", "user", "nodes", "procs", "notify", "project", "queue", "walltime", "mode"]
    (old,) = alice.get_jobs([{"jobid": jobid, **dict.fromkeys(keys, "*")}])
    assert alice.set_jobs([old], old | {"walltime": "25.0"}, "alice") == [old | {"walltime": 25}]
    for updates, message in [
        ({"nodes": 9}, "realistic range"),
        ({"queue": "nope"}, "does not exist"),
        ({"user": "bob"}, "'user' cannot be changed"),
        ({"admin_hold": True}, "only admins"),
    ]:
        with pytest.raises(Fault, match=message):
            alice.set_jobs([{"jobid": jobid}], updates)


def test_users_touch_only_their_own_jobs(world):
    hers, his, bob = world.submit(), world.submit(by="bob"), world.called_by("bob")
    for attempt in (
        lambda: bob.del_jobs([{"jobid": his}, {"jobid": hers}]),
        lambda: bob.del_jobs([{"user": "alice"}]),
        lambda: bob.del_jobs([{"jobid": his}], False, "alice"),
        lambda: bob.set_jobs([{"jobid": hers}], {"user_hold": True}),
        lambda: bob.run_jobs([{"jobid": his}], ["n1"]),
        lambda: bob.set_queues([{}], {"state": "dead"}),
    ):
        with pytest.raises(Fault, match="permission denied"):
            attempt()
    assert bob.del_jobs([{"jobid": hers, "user": "bob"}]) == []
    assert bob.del_jobs([{"jobid": "*"}]) == [{"jobid": his}]
    assert world.job(hers)["state"] == "queued"


def test_a_listed_user_may_hold_a_job_but_not_change_what_it_runs(world):
    jobid, bob = world.submit(user_list=["bob"]), world.called_by("bob")
    assert bob.set_jobs([{"jobid": jobid, "user": "bob"}], {"user_hold": True})
    with pytest.raises(Fault, match="only alice may alter"):
        bob.set_jobs([{"jobid": jobid}], {"envs": {"LD_PRELOAD": "/tmp/x"}})


def test_history_lists_the_latest_jobs_or_a_users(world):
    jobids = [world.submit(by=name) for name in ("alice", "bob", "bob", "bob")]
    world.queue_manager.del_jobs([{}])
    history = world.queue_manager.get_history
    assert [job["jobid"] for job in history([{"jobid": "*"}], 2)] == jobids[2:]
    assert [job["jobid"] for job in history([{"jobid": "*", "user": "alice"}], 2)] == jobids[:1]


def test_a_job_of_roots_is_refused_before_it_costs_a_disk(make_world):
    with pytest.raises(Fault, match=r"may not run as root; .* set forker\.allow_root"):
        make_world(allow_root=False).submit(by="root")
