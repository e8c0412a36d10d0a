import pytest

from cobaltlike.faults import Fault
from cobaltlike.model.arrays import parse_array


def states(world, first):
    return [
        job["state"] for job in world.queue_manager.get_jobs([{"array_id": first, "state": "*"}])
    ]


@pytest.mark.parametrize(
    ("text", "indexes", "limit"),
    [("0-2", (0, 1, 2), None), ("5, 1-3,2 %2", (1, 2, 3, 5), 2), ("0-25:10", (0, 10, 20), None)],
)
def test_indexes(text, indexes, limit):
    assert parse_array(text) == (indexes, limit)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"array": "3-1"}, "runs backwards"),
        ({"array": "1-3:0"}, "is not an index"),
        ({"array": "1-3%0"}, "1 or more after the %"),
        ({"array": "0-999999999"}, "limit of 10,000 jobs"),
        ({"array": "1-2000", "envs": {"A": "x" * 60000}}, "may take 64 MiB"),
        ({"array": "1-2", "immediate": True}, "cannot ask to run now"),
        ({"array": "1-6"}, "allows each user 5 jobs"),
        ({"array": "1-4", "nodes": 4}, "this would make 5.333"),
        ({"array": "1-3", "all_dependencies": "1002"}, "depend on itself"),
        ({"array": "1-3", "all_dependencies": "1000[]"}, "depend on itself"),
    ],
)
def test_a_refused_array_adds_nothing(world, fields, message):
    world.queue_manager.set_queues([{}], {"maxqueued": 5, "maxnodehours": 5})
    with pytest.raises(Fault, match=message):
        world.submit(**fields)
    assert world.submit(array="1-5") == 1000


def test_each_job_has_its_own_id_index_and_files(world):
    fields = {"array": "2,7", "outputpath": "$jobid-$COBALT_ARRAY_INDEX", "submit_key": "k"}
    assert [world.submit(**fields), world.submit(**fields), world.submit()] == [1000, 1000, 1002]
    world.reach(1001, "done")
    tasks = sorted(world.forker.started, key=lambda task: task.env["COBALT_JOBID"])
    assert [task.stdout for task in tasks] == ["/work/1000-2", "/work/1001-7", "/work/1002.output"]
    facts = [[task.env.get(f"COBALT_ARRAY_{k}") for k in ("ID", "INDEX", "SIZE")] for task in tasks]
    assert facts == [["1000", "2", "2"], ["1000", "7", "2"], [None] * 3]


def test_a_limit_holds_through_restarts_and_leaves_nodes_to_others(world):
    world.submit(array="1-5%2")
    other = world.submit()
    assert states(world, 1000) == ["starting"] * 2 + ["maxrun_hold"] * 3
    assert world.job(other)["state"] == "starting"
    assert "array 1000[] runs 2 jobs at a time" in world.scheduler.explain_job(1002)["reason"]
    world.restart("scheduler")
    world.restart("queue-manager")
    while states(world, 1000):
        assert len(world.queue_manager.get_jobs([{"array_id": 1000, "is_active": True}])) <= 2
        world.wait(5)
    assert len(world.forker.started) == 6


def test_a_dependency_waits_for_the_whole_array(world):
    world.submit(array="1-3%1")
    child = world.submit(array="1-2", all_dependencies="1000[]")
    world.reach(1001, "done")
    world.restart("queue-manager")
    assert states(world, child) == ["dep_hold"] * 2
    assert world.reach(child + 1, "done")["outcome"] == "completed"
    assert world.job(world.submit(all_dependencies=["1000[]"]))["state"] == "starting"


def test_one_failure_fails_the_array_for_good(world):
    world.submit(array="1-3%1")
    child = world.submit(all_dependencies="1000[]")
    world.queue_manager.del_jobs([{"jobid": 1001}])
    assert (
        world.job(child)["reason"] == "depends on array 1000[], and so on job 1001: deleted by root"
    )
    world.reach(1002, "done")
    late, wrong = (world.submit(all_dependencies=name) for name in ("1000[]", "1001[]"))
    assert {world.job(jobid)["state"] for jobid in (child, late, wrong)} == {"dep_fail"}
    assert world.job(wrong)["reason"].endswith("which does not exist")


def test_a_cycle_through_an_array_is_refused(world):
    world.submit(array="1-2", user_hold=True)
    child = world.submit(all_dependencies="1000[]")
    with pytest.raises(Fault, match="depend on itself"):
        world.queue_manager.set_jobs([{"jobid": 1001}], {"all_dependencies": [child]})
