from base64 import b64encode
from uuid import uuid4

import pytest
from msgspec.structs import replace
from support.fakes import finish as finish_call

from cobaltlike.faults import Fault, Unavailable

SCRIPT = b64encode(b"#!/bin/sh\ntrue\n").decode()


def resubmit(world, name, by="alice", key=None, **updates):
    return world.called_by(by).resubmit_job(name, key or uuid4().hex, updates)


def ended(world, **fields):
    world.reach(jobid := world.submit(**{"script": SCRIPT} | fields), "done")
    return jobid


def shown(world, spec, *keys):
    jobs = world.queue_manager.get_jobs([spec | dict.fromkeys(keys, "*")])
    return [[job[key] for key in keys] for job in jobs]


def test_the_new_id_is_filled_in_and_dependencies_are_left_behind(world):
    old = world.submit(
        script=SCRIPT, outputpath="a-$jobid", envs={"J": "$jobid", "K": "1"}, after_any=[5]
    )
    world.queue_manager.set_jobs([{"jobid": old}], {"errorpath": "e-$jobid", "outputpath": "a"})
    world.queue_manager.del_jobs([{"jobid": old}])
    world.restart("queue-manager")
    assert resubmit(world, old, walltime=70) == {"jobid": 1001, "array_size": None, "message": None}
    keys = "outputpath", "errorpath", "envs", "dependencies", "walltime"
    assert shown(world, {"jobid": 1001}, *keys) == [
        ["/work/a", "/work/e-1001", {"J": "1001", "K": "1"}, "", 70]
    ]


def test_a_repeated_call_submits_once(world):
    old = ended(world, submit_key="first")
    world.lose_reply_to = "resubmit_job"
    with pytest.raises(Unavailable):
        resubmit(world, old, key="k")
    assert resubmit(world, old, key="k")["jobid"] == 1001
    assert resubmit(world, old, key="other")["jobid"] == 1002


def test_only_the_owner_and_admins_may_and_the_job_stays_the_owners(world):
    old = ended(world, user_list=["bob"], by="nobody")
    with pytest.raises(Fault, match="permission denied: job 1000 belongs to nobody"):
        resubmit(world, old, by="bob")
    new = world.queue_manager.resubmit_job(old, "k")["jobid"]
    assert shown(world, {"jobid": new}, "user") == [["nobody"]]


def test_a_program_that_was_not_copied_is_warned_of(world):
    assert "runs as it is now" in resubmit(world, ended(world, script=None))["message"]


@pytest.fixture
def array(world):
    """Indexes 2 and 4 are deleted, and the others complete."""
    fields = {"envs": {"I": "$COBALT_ARRAY_INDEX"}, "script": SCRIPT}
    first = world.submit(array="1-4%2", user_hold=True, **fields)
    world.queue_manager.del_jobs([{"jobid": first + 1}])
    return first


def finish(world, first):
    world.queue_manager.del_jobs([{"jobid": first + 3}])
    world.queue_manager.set_jobs([{"array_id": first}], {"user_hold": False})
    world.until(lambda: not world.queue_manager.get_jobs([{"jobid": "*"}]))


def test_of_an_array_only_the_failed_run_again_and_are_told_its_size(world, array):
    with pytest.raises(Fault, match="has 3 jobs in the queue still"):
        resubmit(world, "1000[]")
    finish(world, array)
    assert resubmit(world, "1000[]")["array_size"] == 2
    assert shown(world, {"array_id": 1004}, "array_index", "envs", "array_limit") == [
        [2, {"I": "2"}, 2],
        [4, {"I": "4"}, 2],
    ]
    world.reach(1005, "done")
    world.reach(1004, "done")
    assert world.forker.started[-1].env["COBALT_ARRAY_SIZE"] == "4"
    with pytest.raises(Fault, match=r"all jobs of array 1004\[\] have completed"):
        resubmit(world, "1004[]")


def test_an_altered_job_of_an_array_is_not_passed_over(world, array):
    world.queue_manager.set_jobs([{"jobid": array + 3}], {"nodes": 2})
    finish(world, array)
    with pytest.raises(Fault, match="job 1001 or 1003 was altered"):
        resubmit(world, "1000[]")
    new = resubmit(world, 1003)["jobid"]
    assert shown(world, {"jobid": new}, "array_index", "nodes") == [[4, 2]]


@pytest.mark.parametrize(
    ("name", "updates", "message"),
    [
        (5, {}, "there is no job 5"),
        (2**62, {}, "is not a job's id"),
        ("x", {}, "'x' is not a job's id"),
        ("1000[]", {}, r"there is no array 1000\[\]"),
        (1000, {}, "job 1000 is user_hold, and has not ended"),
        (1001, {}, "job 1001 was interactive"),
        (1002, {"nodes": 2}, "only queue, walltime, project, user_hold can be changed here"),
        (1002, {"queue": "nope"}, "nope"),
    ],
)
def test_refusals_name_their_cause(world, name, updates, message):
    for fields in ({}, {"mode": "interactive"}, {}):
        world.submit(user_hold=True, **fields)
    world.queue_manager.del_jobs([{"jobid": 1001}, {"jobid": 1002}])
    with pytest.raises(Fault, match=message):
        resubmit(world, name, **updates)


def test_a_job_from_before_inputs_were_kept_is_refused(world):
    db = world.lives["queue-manager"].component._db
    job = replace(db.find(ended(world)), script=None, environment=None)
    finish_call(world.clock, db.write(lambda: db.history.put(job.id, job)))
    with pytest.raises(Fault, match="ended before history kept scripts"):
        resubmit(world, job.id)
    assert world.queue_manager.get_record(job.id)["environment"] is None


@pytest.mark.parametrize("is_for_role", [False, True])
@pytest.mark.parametrize("loss", ["unshared", "removed"])
def test_an_image_that_the_user_has_lost_is_named(make_world, loss, is_for_role):
    world = make_world(settings="agent: {}")
    store = world.image_store
    store.add("mine")
    store.add("lent", owner="bob")
    store.shared |= {"lent", "lent@1"}
    roles = [{"name": "a", "nodes": 1}, {"name": "b", "nodes": 1, "kernel": "lent"}]
    fields = {"kernel": "mine", "roles": roles} if is_for_role else {"kernel": "lent"}
    old = world.submit(2, user_hold=True, **fields)
    world.queue_manager.del_jobs([{"jobid": old}])
    assert resubmit(world, old, user_hold=True)["jobid"] == 1001
    if loss == "unshared":
        store.shared.clear()
    else:
        del store.images["lent@1"]
    with pytest.raises(Fault, match="cannot have its image lent@1 again: it was removed, is no lo"):
        resubmit(world, old)
