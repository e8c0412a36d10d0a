import pytest
from support.fakes import BOOT_S, BUILD_S

from cobaltlike.faults import Fault, Unavailable


@pytest.fixture
def world(make_world):
    return make_world(daemons=["system"])


def reach(world, group, phase):
    world.until(lambda: world.group(group)["phase"] == phase)
    return world.group(group)


def test_waiting_removes_only_groups_that_have_ended(world):
    short, long = world.add_group(["n1"], 5, status=3), world.add_group(["n2"], 500)
    assert world.system.wait_process_groups([{"id": "*"}]) == []
    reach(world, short, "terminated")
    reaped = world.system.wait_process_groups([{"id": "*", "exit_status": "*"}])
    assert reaped == [{"id": short, "exit_status": 3}]
    assert (world.group(long)["state"], list(world.rack.on)) == ("running", ["n2"])


def test_a_building_group_counts_as_running_for_cobalt(world):
    assert world.group(world.add_group(["n1"]))["state"] == "running"


def test_a_group_killed_during_its_build_never_starts(world):
    group = world.add_group(["n1"])
    world.system.signal_process_groups([{"id": group}], "SIGCONT")
    assert world.group(group)["phase"] == "building"
    world.system.signal_process_groups([{"id": group}], "SIGTERM")
    world.wait(1000)
    assert (world.group(group)["exit_status"], world.forker.started) == (143, [])


def test_a_group_killed_while_the_forker_is_down_never_starts(world):
    world.forker.down = True
    reach(world, group := world.add_group(["n1"]), "launching")
    world.system.signal_process_groups([{"id": group}], "SIGKILL")
    world.forker.down = False
    assert (reach(world, group, "terminated")["exit_status"], world.forker.started) == (137, [])


def test_a_launch_that_the_forker_refuses_is_not_tried_for_ever(world):
    def refuse(task):
        raise Unavailable("forker: No space left on device")

    world.forker._start = refuse
    group = reach(world, world.add_group(["n1"]), "terminated")
    assert group["reason"] == "could not start the script: forker: No space left on device"


def test_walltime_starts_when_the_nodes_are_ready_and_ends_with_term_then_kill(world):
    added = world.clock.seconds()
    group = world.add_group(["n1"], 9999, walltime=1, executable="stubborn")
    started = reach(world, group, "running")["starttime"]
    assert started - added >= BUILD_S + BOOT_S
    world.until(lambda: world.forker.signals)
    assert (world.forker.signals, world.clock.seconds() - started) == ([15], 60)
    ended = reach(world, group, "terminated")
    assert (world.forker.signals, world.clock.seconds() - started) == ([15, 9], 120)
    assert (ended["exit_status"], ended["reason"]) == (137, "the walltime of 1m ran out; ended")


def test_a_script_that_ended_while_the_daemon_was_down_keeps_its_own_status(world):
    reach(world, group := world.add_group(["n1"], 30, status=7, walltime=1), "running")
    world.restart("system", after_s=500)
    assert (world.group(group)["exit_status"], world.forker.signals) == (7, [])


def test_a_lost_message_only_delays(world):
    reach(world, group := world.add_group(["n1"], 5), "running")
    world.forker.down = True
    world.wait(6)
    world.forker.down = False
    world.wait(30)
    assert world.group(group)["exit_status"] == 0


def test_adding_twice_adds_one_group_even_after_it_is_reaped(world):
    assert world.add_group(["n2"], jobid=5) == world.add_group(["n2"], jobid=5)
    reach(world, group := world.add_group(["n1"], key="k"), "terminated")
    world.system.wait_process_groups([{"id": group}])
    world.restart("system")
    assert world.add_group(["n1"], key="k") == group
    assert world.add_group(["n1"]) == group + 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"location": ["n2", "n1"]}, "n1 is allocated"),
        ({"location": ["n2", "n3"]}, "n3 is allocated"),
        ({"location": ["n2", "n4"]}, "n4 is down"),
        ({"location": ["n2", "n9"]}, "there is no node n9"),
        ({"location": ["$(reboot)"]}, "is not a name"),
        ({"location": []}, "names no node"),
        ({"kernel": "../../etc"}, "is not a name"),
        ({"kernel": "nope"}, "does not exist"),
        ({"stdout": "relative"}, "not an absolute path"),
    ],
)
def test_a_refused_group_touches_no_node(world, fields, message):
    world.add_group(["n1"])
    world.system.reserve_resources_until(["n3"], world.clock.seconds() + 99, 8)
    world.system.nodes_down(["n4"])
    with pytest.raises(Fault, match=message):
        world.add_group(**{"location": ["n2"], **fields})
    assert (world.node("n2")["state"], world.rack.story("n2")) == ("idle", [])


def test_an_unknown_signal_is_refused(world):
    with pytest.raises(Fault, match="'SIGFOO' is not a signal"):
        world.system.signal_process_groups([{}], "SIGFOO")


def test_a_groups_environment_is_its_users_own(world):
    world.add_group(["n1"], env={"TOKEN": "secret"})
    for caller, env in [("alice", {"TOKEN": "secret"}), ("bob", None)]:
        system = world.called_by(caller, "system")
        assert system.get_process_groups([{"env": "*"}]) == [{"env": env}]
        assert "secret" not in str(system.get_changes())


def test_a_group_whose_job_is_gone_is_ended_but_not_while_nobody_can_tell(make_world):
    world = make_world()
    world.kill("queue-manager")
    group = world.add_group(["n1"], 9999, jobid=7, walltime=600)
    jobless = world.add_group(["n2"], 9999, walltime=600)
    world.wait(1000)
    world.start("queue-manager")
    world.wait(290)
    assert world.group(group)["phase"] == "running"
    world.wait(30)
    assert world.system.get_process_groups([{"id": "*"}]) == [{"id": jobless}]
    assert (world.forker.signals, list(world.rack.on)) == ([15], ["n2"])
