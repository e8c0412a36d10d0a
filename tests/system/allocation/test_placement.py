import pytest

from cobaltlike.faults import Fault


@pytest.fixture
def world(make_world):
    return make_world(daemons=["system"], nodes=12)


def job(jobid, nodes, **fields):
    return {"jobid": jobid, "nodes": nodes, "queue": "default", "walltime": 10, **fields}


def place(world, *jobs, end_times=()):
    return world.system.find_job_location(jobs, end_times)


def test_the_highest_score_wins(world):
    placed = place(world, job("1", 12, utility_score=0.1), job("2", 12, utility_score=5))
    assert list(placed) == ["2"]


def test_n2_goes_before_n10(world):
    assert place(world, job("1", 3)) == {"1": ["n1", "n2", "n3"]}
    assert world.node("n1")["state"] == "busy"


def test_required_and_forbidden_are_obeyed(world):
    assert place(world, job("1", 1, required=["n7", "n8"], forbidden=["n7"])) == {"1": ["n8"]}
    assert place(world, job("2", 2, required=["n8", "n9"])) == {}
    assert place(world, job("3", 1, forbidden=["n1", "n2"])) == {"3": ["n3"]}


def test_queue_assignments_are_obeyed(world):
    world.system.set_queue_assignments("short", ["n1", "n5"])
    assert place(world, job("1", 3, queue="short"), job("2", 1, queue="none")) == {}
    assert place(world, job("3", 1, required=["n1"])) == {}
    assert place(world, job("4", 1), job("5", 2, queue="short")) == {"4": ["n2"], "5": ["n1", "n5"]}
    assert place(world, job("6", 1, queue="R.demo", required=["n9"])) == {"6": ["n9"]}


def test_only_nodes_in_service_with_the_attributes_are_placed(world):
    world.add_nodes(["g1", "g2", "g3", "g4"], gpus=4)
    world.system.nodes_down(["g1"])
    world.system.set_attributes([{"name": "g2"}], {"state": "blocked"})
    world.system.set_attributes([{"name": "g3"}], {"scheduled": False})
    assert place(world, job("1", 2, attrs={"gpus": "4"})) == {}
    assert place(world, job("1", 1, attrs={"gpus": "4"})) == {"1": ["g4"]}


def test_a_whole_queue_is_backfilled_by_the_end_times_given(world):
    running = place(world, job("1", 10, walltime=1))["1"]
    queue = job("2", 12, utility_score=9), job("3", 1, walltime=61), job("4", 1, walltime=59)
    assert list(place(world, *queue, end_times=[[running, world.clock.seconds() + 3600]])) == ["4"]


def test_asking_twice_gives_the_same_nodes_and_holds_no_more(world):
    assert place(world, job("1", 2)) == place(world, job("1", 2)) == {"1": ["n1", "n2"]}
    assert place(world, job("1", 1, required=["n5"])) == {"1": ["n5"]}
    assert len(world.idle_nodes()) == 11


def test_nodes_are_freed_if_the_job_never_starts(world):
    place(world, job("1", 12))
    world.restart("system", after_s=298)
    assert world.idle_nodes() == []
    world.wait(3)
    assert len(world.idle_nodes()) == 12


def test_reserving_is_all_or_nothing_and_only_the_holder_releases(world):
    reserve, later = world.system.reserve_resources_until, world.clock.seconds() + 1000
    assert reserve(["n1"], later, 7) is True
    assert reserve(["n2", "n1"], later, 8) is reserve(["n2", "nope"], later, 8) is False
    reserve(["n1"], None, 8)
    world.wait(900)
    assert (world.node("n1")["jobid"], world.node("n2")["jobid"]) == (7, None)
    reserve(["n1"], None, 7)
    assert world.node("n1")["state"] == "idle"


def test_a_hold_does_not_expire_under_a_running_job(world):
    world.add_group(place(world, job("7", 1))["7"], seconds=1000, jobid=7)
    assert world.system.reserve_resources_until(["n1"], world.clock.seconds() + 1, 7)
    world.system.reserve_resources_until(["n1"], None, 7)
    world.wait(600)
    assert world.node("n1")["phase"] == "ready"


def test_equivalence_classes_merge_transitively_and_list_reservations(world):
    for queues, node in [("a", "n1"), ("c", "n2"), ("a:b", "n3"), ("b:c", "n4"), ("off", "n5")]:
        world.system.set_queue_assignments(queues, [node])
    arguments = {"r1": "n2:n5", "r2": "n5"}, ["a", "c", "b", "default", "bare"]
    find = world.system.find_queue_equivalence_classes
    assert find(*arguments) == find(*arguments, [])
    assert find(*arguments) == [
        {"queues": ["a", "b", "c"], "reservations": ["r1"]},
        {"queues": ["default"], "reservations": []},
    ]


def test_a_valid_job_comes_back_with_numbers_and_a_mode(world):
    unset = dict.fromkeys(["proccount", "mode", "project", "attrs"], False)
    options = {"nodecount": "2", "time": "15", "kernel": "default", **unset}
    amended = {"nodecount": 2, "proccount": 2, "mode": "script"}
    assert world.system.validate_job(options) == options | amended


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodecount": "two"}, "Non-integer node count"),
        ({"nodecount": 1.5}, "Non-integer node count"),
        ({"nodecount": None}, "Non-integer node count"),
        ({"nodecount": "0"}, "Node count out of realistic range"),
        ({"nodecount": 13}, "Node count out of realistic range"),
        ({"time": "14.9"}, "Walltime less than minimum 15 minutes"),
        ({"time": "nan"}, "time: 'nan' is not a length of time (minutes, HH:MM:SS or 1h30m)"),
        ({"kernel": "nope"}, "Specified image nope (from -k 'kernel' flag) does not exist"),
        ({"kernel": "half"}, "Specified image half (from -k 'kernel' flag) does not exist"),
        ({"kernel": "d/../build-default"}, "does not exist"),
        ({"attrs": {"gpu": "yes"}}, "Not enough nodes exist with the attributes to match"),
    ],
)
def test_invalid_jobs_get_the_known_messages(world, options, message):
    (world.links / "build-half").touch()
    for folder in ("build-d", "boot-d"):
        (world.links / folder).mkdir()
    with pytest.raises(Fault) as caught:
        world.system.validate_job({"nodecount": "1", "time": "15", **options})
    assert caught.value.code == 1004
    assert caught.value.message.endswith(message)


def test_the_minimum_walltime_is_a_setting(make_world):
    world = make_world(daemons=["system"], settings="min_walltime: 2m")
    assert world.system.validate_job({"nodecount": 1, "time": 2})
    with pytest.raises(Fault, match="minimum 2 minutes"):
        world.system.validate_job({"nodecount": 1, "time": 1})
