import pytest
from support.accounts import amend, kinds, records
from support.fakes import BOOT_S, BUILD_S

ASKED = {
    "Resource_List.ncpus": "2",
    "Resource_List.nodect": "2",
    "Resource_List.walltime": "0:20:00",
    "resource": "NOTSET",
    "user": "alice",
}


def holds(world, jobid):
    found = records(world, subject=jobid)
    return [(r.kind, r.fields["hold_type"], r.fields["user"]) for r in found if r.kind[0] == "H"]


def test_a_job_leaves_cobalts_records(world):
    submitted = world.clock.seconds()
    job = world.reach(world.submit(2, 50, 3, project="fusion"), "done")
    queued, started, task, task_end, ended = found = records(world, subject=1000)
    assert kinds(found) == "Q S TS TE E"
    assert queued.fields == ASKED | {"queue": "default", "account": "fusion"}
    assert started.fields == queued.fields | {
        **dict.fromkeys(["ctime", "qtime", "etime", "start"], str(submitted)),
        **dict.fromkeys(["group", "session"], "unknown"),
        "args": "",
        "cwd": "/work",
        "exe": "sleep",
        "exec_host": "n1:n2",
        "jobname": "N/A",
        "mode": "script",
    }
    began = float(job["starttime"])
    assert began - submitted == pytest.approx(BUILD_S + BOOT_S, abs=3)
    run = {"task_id": "1", "location": "n1,n2", "start": str(began), "resource": "NOTSET"}
    assert task.fields == run
    assert task_end.fields == run | {"end": str(began + 50), "task_runtime": "50.0"}
    assert ended.fields == started.fields | {
        "Exit_status": "3",
        "end": str(began + 50),
        "approx_total_etime": "0",
        "priority_core_hours": "0",
        "resources_used.location": "n1:n2",
        "resources_used.nodect": "2",
        "resources_used.walltime": f"0:02:{began + 50 - submitted - 120:02.0f}",
    }


def test_a_run_that_the_queue_manager_missed_has_all_its_records(world):
    world.reach(jobid := world.submit(), "starting")
    world.restart("queue-manager", after_s=500)
    world.reach(jobid, "done")
    assert kinds(records(world)) == "Q S TS TE E"


def test_a_job_over_its_walltime_is_aborted(world):
    world.reach(world.submit(seconds=5000), "done")
    assert kinds(records(world)) == "Q S TS A TE E"


@pytest.mark.parametrize(
    ("state", "force", "expected"),
    [("queued", False, "Q D"), ("starting", False, "Q S D E"), ("running", True, "Q S TS D TE E")],
)
def test_a_deletion_names_who_asked(world, state, force, expected):
    world.queue_manager.set_queues([{}], {"state": "stopped" if state == "queued" else "running"})
    world.reach(jobid := world.submit(2), state)
    world.queue_manager.del_jobs([{"jobid": jobid}], force)
    world.reach(jobid, "done")
    found = records(world)
    assert kinds(found) == expected
    (deletion,) = (record.fields for record in found if record.kind == "D")
    assert deletion == ASKED | {"requester": "root", "force": str(force)}


def test_a_requeued_job_has_one_end_with_both_runs(world):
    world.reach(jobid := world.submit(2, 1000), "running")
    world.rack.up.discard("n2")
    world.rack.faults["n2"] = "dead"
    world.reach(jobid, "done")
    assert kinds(found := records(world)) == "Q S TS TE R S TS TE E"
    assert [r.fields["task_id"] for r in found if r.kind == "TE"] == ["1", "2"]
    assert found[-1].fields["resources_used.location"] == '"n1:n2,n3:n4"'
    assert found[-1].fields["exec_host"] == "n3:n4"


def test_holds_are_recorded_one_by_one(world):
    parent = world.submit()
    child = world.submit(user_hold=True, all_dependencies=str(parent))
    world.reach(parent, "done")
    world.queue_manager.set_jobs([{"jobid": child}], {"user_hold": False})
    released = world.clock.seconds()
    assert holds(world, child) == [
        ("HA", "user_hold", "alice"),
        ("HA", "dep_hold", "None"),
        ("HR", "dep_hold", "None"),
        ("HR", "user_hold", "root"),
        ("HR", "all_holds_clear", "None"),
    ]
    assert float(records(world, subject=child)[-1].fields["etime"]) == released


def test_an_alteration_queues_the_job_again(world):
    world.queue_manager.set_queues([{}], {"state": "stopped"})
    world.queue_manager.set_jobs([{"jobid": (jobid := world.submit())}], {"walltime": 90})
    amend(world, "jobs", jobid, score=5.0)
    assert kinds(found := records(world)) == "Q Q QA QA"
    assert found[2].fields["Resource_List.walltime"] == "1:30:00"
    assert found[3].fields["Resource_List.score_to"] == "5.0"


def test_a_users_text_stays_in_its_field(world):
    world.submit(command="x account=rich;E;1;user=bob", jobname="a user=bob")
    _, started = records(world)
    assert (started.fields["user"], "account" in started.fields) == ("alice", False)
    assert started.fields["jobname"] == r'"a user\x3dbob"'


def test_jobs_run_while_the_log_cannot_be_written(make_world, tmp_path, errors):
    (tmp_path / "accounting").write_text("in the way")
    world = make_world()
    assert world.reach(world.submit(), "done")["outcome"] == "completed"
    assert len(errors) == 2  # Once for jobs, and once for nodes.
    errors.clear()
    (tmp_path / "accounting").unlink()
    world.wait(10)
    assert kinds(records(world)) == "Q S TS TE E"
