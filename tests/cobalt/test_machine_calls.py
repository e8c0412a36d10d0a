"""What Cobalt's clients and its scheduler send to the system daemon and to the scheduler."""

import pytest

from cobaltlike.faults import Fault
from cobaltlike.system.api import System

DAY_S = 86400

#: qsub sends every option, with false for those that were not given.
QSUB = {
    **dict.fromkeys(["debug", "debuglog", "dependencies", "disable_preboot", "env"], False),
    **dict.fromkeys(["geometry", "held", "interactive", "ion_kerneloptions", "jobname"], False),
    **dict.fromkeys(["kerneloptions", "mode", "proccount", "project", "umask"], False),
    **dict.fromkeys(["kernel", "ion_kernel", "queue"], "default"),
    "attrs": {},
    "cwd": "/home/alice",
    "nodecount": "2",
    "time": "20",
    "qsub_host": "login",
}


def refusal(method, *arguments):
    with pytest.raises(Fault) as caught:
        method(*arguments)
    return caught.value.code, str(caught.value)


def setres(world, name="r1", after_s=0, **fields):
    spec = {"name": name, "start": world.clock.seconds() + after_s, "duration": 3600}
    spec |= {"partitions": "n3:n4", "users": "alice", "cycle": None, "project": None}
    spec |= {"block_passthrough": False, **fields}
    return spec, world.scheduler.add_reservations([spec], "root")


def reservation(world, *keys):
    (one,) = world.scheduler.get_reservations([dict.fromkeys(keys, "*")])
    return [one[key] for key in keys]


def candidate(jobid, nodes, score, walltime=20):
    return {
        "jobid": str(jobid),
        "nodes": nodes,
        "utility_score": score,
        "user": "alice",
        "walltime": walltime,
        "walltime_p": str(walltime),
        "queue": "default",
        "attrs": {},
        "forbidden": [],
        "pt_forbidden": [],
        "geometry": None,
        "queue_equivalence": ["default"],
    }


def test_qsub_gets_its_options_back_with_numbers_and_a_mode(world):
    validate = world.called_by("alice", "system").validate_job
    assert validate(QSUB) == QSUB | {"nodecount": 2, "proccount": 2, "mode": "script"}
    assert validate(QSUB | {"time": "0"})["time"] == "0"


@pytest.mark.parametrize(("time", "seconds"), [("20", "1200"), ("0", "315360000")])
def test_an_interactive_qsub_gets_a_command_that_keeps_the_nodes(world, time, seconds):
    reply = world.system.validate_job(QSUB | {"mode": "interactive", "time": time})
    keys = ("mode", "command", "args", "disable_preboot")
    assert [reply[key] for key in keys] == ["interactive", "/bin/sleep", [seconds], False]


def test_only_its_owner_completes_a_job_and_only_an_interactive_one(world):
    session, batch = world.submit(seconds=1000, mode="interactive"), world.submit(seconds=1000)
    world.reach(session, "running")
    world.reach(batch, "running")
    alice, bob = (world.called_by(name, "system") for name in ("alice", "bob"))
    assert "permission denied" in refusal(bob.interactive_job_complete, session)[1]
    assert refusal(alice.interactive_job_complete, batch)[0] == 1017
    assert alice.interactive_job_complete(session) is None
    ended = world.reach(session, "done", within_s=60)
    assert (ended["outcome"], ended["reason"]) == ("completed", "given back by alice")
    assert alice.interactive_job_complete(session) is None
    assert world.job(batch)["state"] == "running"


def test_nodeadm_and_nodelist(world):
    system = world.system
    assert system.get_implementation() == "cluster_system"
    assert system.nodes_down(["n2", "nope"], "root") == ["n2"]
    assert system.set_queue_assignments("default:short", ["n4"], "root") == ["n4"]
    assert system.get_node_status()[:2] == [["n1", "idle", 0], ["n2", "down", 1]]
    assert system.get_queue_assignments() == {"default": ["n1", "n2", "n3", "n4"], "short": ["n4"]}
    assert system.get_backfill_windows() == {}
    assert system.nodes_up(["n2"], "root") == ["n2"]


def test_nodelist_gets_text_for_the_queue_of_maintenance(world):
    setres(world, maintenance=True, users=None)
    spec = {"queue": "*", "partitions": "*", "active": True}
    assert world.scheduler.get_reservations([spec]) == [
        {"queue": "(maintenance)", "partitions": "n3:n4", "active": True}
    ]


def test_an_idle_node_is_free_until_a_reservation_or_a_waiting_job_needs_it(world):
    windows = world.called_by("bob", "system").get_backfill_windows
    spec, _ = setres(world, after_s=DAY_S, partitions="n1:n2:n3:n4")
    reserved = str(int(spec["start"]))
    assert windows() == {reserved: ["n1", "n2", "n3", "n4"]}
    world.reach(world.submit(nodes=3, seconds=1000), "running")
    wide = world.submit(nodes=4)
    world.wait(200)
    assert windows() == {str(int(world.scheduler.get_estimates()[str(wide)])): ["n4"]}
    world.queue_manager.del_jobs([{"jobid": wide}])
    world.wait(1)
    assert windows() == {reserved: ["n4"]}


def test_a_promise_returns_after_a_restart_and_lapses_without_its_scheduler(world):
    world.reach(world.submit(nodes=3, seconds=1000), "running")
    world.submit(nodes=4)
    world.restart("system")
    world.wait(31)
    assert list(world.system.get_backfill_windows().values()) == [["n4"]]
    world.kill("scheduler")
    world.wait(61)
    assert world.system.get_backfill_windows() == {}


def test_a_pass_of_bgsched(world):
    system = world.system
    world.scheduler.disable("root")
    first, wide = world.submit(nodes=3, seconds=1000), world.submit(nodes=4)
    classes = system.find_queue_equivalence_classes({"r1": "n4"}, ["default", "short"], [])
    assert classes == [{"queues": ["default"], "reservations": ["r1"]}]
    placed = system.find_job_location([candidate(first, 3, 0.2)], [])
    assert placed == {str(first): ["n1", "n2", "n3"]}
    world.queue_manager.run_jobs(
        [{"tag": "job", "jobid": first}], placed[str(first)], None, None, 20
    )
    end = world.reach(first, "running") and world.clock.seconds() + 1200
    assert system.find_job_location([candidate(wide, 4, 0.2)], [[["n1", "n2", "n3"], end]]) == {}
    assert system.get_backfill_windows() == {str(int(end)): ["n4"]}


def test_what_bgsched_asks_about_a_reservation(world):
    system = world.system
    assert system.get_location_statistics("n1:n2:n1") == {"nodect": 2, "nproc": 2}
    assert refusal(system.get_location_statistics, "n1:n9") == (1, "there is no node 'n9'")
    specs = [{"name": name, "children": "*", "parents": "*"} for name in ("n2", "n9")]
    assert system.get_partitions(specs) == [{"name": "n2", "children": [], "parents": []}]
    assert len(system.get_partitions([{"name": "*"}])) == 4


def test_setres_showres_and_releaseres(world):
    scheduler = world.scheduler
    assert world.system.verify_locations(["n3", "nope"]) == ["n3"]
    assert scheduler.set_res_id(50) is None
    spec, added = setres(world)
    assert added == [spec | {"res_id": 50, "resource_list": {"nodect": 2, "nproc": 2}}]
    assert scheduler.check_reservations() == ""
    assert refusal(setres, world)[0] == 1000
    updates = {"duration": 5400, "users": None, "block_passthrough": True}
    assert scheduler.set_reservations([{"name": "r1"}], updates, "root") == [{"name": "r1"}]
    keys = (*updates, "queue", "cycle", "cycle_id")
    assert reservation(world, *keys) == [5400, None, True, "R.r1", None, None]
    released = scheduler.release_reservations([{"name": "r1", "partitions": "*"}], "root")
    assert released == [{"name": "r1", "partitions": "n3:n4"}]
    scheduler.force_res_id(3)
    scheduler.force_cycle_id(4)
    assert (scheduler.get_next_res_id(), scheduler.get_next_cycle_id()) == (3, 4)


def test_setres_defers_and_changes_in_one_call(world):
    start = setres(world, cycle=DAY_S)[0]["start"] + DAY_S
    updates = {"start": start, "defer": True, "project": "other"}
    alice = world.called_by("alice", "scheduler")
    assert "only admins" in refusal(alice.set_reservations, [{"name": "r1"}], updates, "alice")[1]
    world.scheduler.set_reservations([{"name": "r1"}], updates, "root")
    assert reservation(world, "start", "project") == [start, "other"]


def test_userres_gives_up_one_window_even_if_its_call_is_repeated(world):
    start = setres(world, cycle=DAY_S)[0]["start"] + DAY_S
    alice = world.called_by("alice", "scheduler")
    for _ in range(2):
        assert alice.set_reservations([{"name": "r1"}], {"start": start}, "alice") == [
            {"name": "r1"}
        ]
    assert reservation(world, "start") == [start]
    setres(world, "r2", partitions="n1")
    assert alice.del_reservations([{"name": "r2"}], "alice") == [{"name": "r2"}]


def test_schedctl(world):
    scheduler = world.scheduler
    assert (scheduler.disable("root"), scheduler.sched_status()) == (None, False)
    assert (scheduler.enable("root"), scheduler.sched_status()) == (None, True)
    assert scheduler.save(str(path := world.folder / "copy")).startswith("state saved to file: ")
    assert not path.exists()


def test_radm_and_rstat(world):
    system, x = world.system, [{"name": "x"}]
    assert system.add_resources(x) == x
    marked = system.set_attributes([{"name": "x", "functional": False}], {"functional": True})
    assert marked == [{"name": "x", "functional": True}]
    attributes = {"mac": "02-00-00-00-99-01", "rack": "a"}
    for updates in ({"queue": "short"}, {"state": "blocked"}, {"attributes": attributes}):
        assert system.set_attributes(x, updates) == x
    assert system.remove_attributes(x, ["rack"]) == x
    node = {"name": "x", "functional": True, "scheduled": False, "state": "blocked"}
    node |= {"queue": "short", "attributes": {"mac": "02:00:00:00:99:01"}}
    assert system.get_resources([dict.fromkeys(node, "*")])[-1] == node
    assert system.remove_resources(x) == x


def test_pstat_may_reap_a_group_before_the_queue_manager_has_seen_its_end(world):
    jobid = world.submit(status=3)
    world.reach(jobid, "running")
    group = {"id": 1, "user": "alice", "state": "running", "location": ["n1"]}
    assert world.system.get_process_groups([dict.fromkeys(group, "*")]) == [group]
    world.kill("queue-manager")
    world.wait(100)
    assert world.system.wait_process_groups([{"state": "terminated"}]) == [{"state": "terminated"}]
    world.start("queue-manager")
    assert world.reach(jobid, "done")["exit_status"] == 3


@pytest.mark.parametrize(
    ("method", "argument", "feature"),
    [
        ("validate_job", QSUB | {"geometry": "4x4x4x4x2"}, "--geometry"),
        ("validate_job", QSUB | {"ion_kernel": "other"}, "--ion_kernel"),
        ("validate_job", QSUB | {"ion_kerneloptions": "quiet"}, "--ion_kerneloptions"),
        ("get_partitions", [{"name": "*", "size": "*"}], "a partition's 'size'"),
    ],
)
def test_options_of_other_machines_are_not_supported(world, method, argument, feature):
    code, message = refusal(getattr(world.system, method), argument)
    assert (code, message.startswith(f"{feature} is not supported")) == (1005, True)


def test_no_method_is_both_offered_and_unsupported(world):
    assert System.unsupported.keys() & set(world.system.listMethods()) == set()


@pytest.mark.parametrize(
    ("method", "machine"),
    [("add_partitions", "Blue Gene"), ("initiate_proxy_boot", "Blue Gene"), ("get_nodes", "Cray")],
)
def test_methods_of_other_machines_are_not_supported(world, method, machine):
    code, message = refusal(getattr(world.system, method), [{"name": "*"}])
    assert (code, "not supported" in message, machine in message) == (1005, True, True)
