"""Dependencies on any end, and on a failure."""

import pytest

from cobaltlike.faults import Fault


def state(world, jobid):
    return world.job(jobid)["state"]


def alter(world, jobid, **updates):
    world.called_by("alice").set_jobs([{"jobid": jobid}], updates)


def children(world, parent):
    kinds = ("all_dependencies", "after_any", "after_failure")
    return [world.submit(seconds=1000, **{kind: [parent]}) for kind in kinds]


def may_run(world, jobids):
    states = [state(world, jobid) for jobid in jobids]
    assert "dep_hold" not in states
    return [one != "dep_fail" for one in states]


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({"status": 0}, [True, True, False]),
        ({"status": 3}, [False, True, True]),
        ({"seconds": 5000}, [False, True, True]),
    ],
    ids=["completed", "failed", "timeout"],
)
def test_each_kind_waits_for_its_own_end(world, fields, wanted):
    parent = world.submit(**fields)
    early = children(world, parent)
    world.reach(parent, "running")
    world.restart("queue-manager")
    assert [state(world, jobid) for jobid in early] == ["dep_hold"] * 3
    world.reach(parent, "done")
    assert may_run(world, early) == may_run(world, children(world, parent)) == wanted


def test_a_deleted_parent_has_failed_and_an_unknown_one_has_done_nothing(world):
    parent = world.submit(user_hold=True)
    waiting = children(world, parent)
    world.queue_manager.del_jobs([{"jobid": parent}])
    assert may_run(world, waiting) == [False, True, True]
    assert may_run(world, children(world, 5)) == [False] * 3


@pytest.mark.parametrize("has_failure", [False, True])
def test_an_array_must_end_whole_and_fails_with_any_of_its_jobs(world, has_failure):
    first = world.submit(array="1-2", user_hold=True)
    waiting = children(world, f"{first}[]")
    if has_failure:
        world.queue_manager.del_jobs([{"jobid": first}])
    else:
        alter(world, first, user_hold=False)
    world.reach(first, "done")
    assert [state(world, jobid) for jobid in waiting[1:]] == ["dep_hold"] * 2
    alter(world, first + 1, user_hold=False)
    world.reach(first + 1, "done")
    assert may_run(world, waiting) == [not has_failure, True, has_failure]


def test_the_kinds_are_shown_and_altered_apart(world):
    a, b, c = (world.submit(user_hold=True) for _ in range(3))
    child = world.submit(all_dependencies=[a], after_any=[b], after_failure=[c])
    assert world.job(child)["reason"] == (
        "waits for job 1000 to succeed, job 1001 to end, job 1002 to fail"
    )
    world.queue_manager.del_jobs([{"jobid": b}])
    alter(world, child, all_dependencies=[])
    wanted = {"jobid": child, "all_dependencies": [], "dependencies": "any:1001*, failure:1002"}
    assert world.queue_manager.get_jobs([wanted]) == [wanted]


def test_a_change_of_kind_alone_frees_a_job(world):
    world.reach(parent := world.submit(), "done")
    child = world.submit(after_failure=[parent])
    assert world.job(child)["reason"] == "depends on a failure of job 1000, which completed"
    alter(world, child, after_failure=[], after_any=[parent])
    assert world.reach(child, "done")["outcome"] == "completed"


def test_contradictions_and_cycles_are_refused(world):
    parent = world.submit(user_hold=True)
    with pytest.raises(Fault, match="1000 is named in two kinds of dependency"):
        world.submit(all_dependencies=[parent], after_failure=[parent])
    child = world.submit(after_any=[parent])
    with pytest.raises(Fault, match="would depend on itself"):
        alter(world, parent, after_failure=[child])
