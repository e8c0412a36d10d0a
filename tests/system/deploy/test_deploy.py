import pytest
from support.fakes import BOOT_S, BUILD_S

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Fault


@pytest.fixture
def world(make_world):
    return make_world(daemons=["system"])


def run(world, location=("n1",), **fields):
    group = world.add_group(location, **fields)
    world.until(lambda: world.group(group)["state"] == "terminated")
    result = world.group(group)
    world.system.wait_process_groups([{"id": group}])
    return result


def test_a_node_builds_boots_runs_and_goes_off(world):
    assert run(world, ["n1", "n2"], kernel="experimental")["exit_status"] == 0
    for name in ("n1", "n2"):
        assert world.rack.story(name) == ["on", "build-experimental", "boot-experimental", "off"]
    assert len(world.idle_nodes()) == 4


def test_an_image_with_build_in_its_name_keeps_it(world):
    run(world, kernel="my-build-2")
    assert world.rack.story("n1") == ["on", "build-my-build-2", "boot-my-build-2", "off"]
    assert world.node("n1")["attributes"]["action"] == "boot-my-build-2"


def test_the_script_waits_for_the_last_node_to_answer(world):
    world.rack.faults["n2"] = "no-boot"
    world.add_group(["n1", "n2"])
    world.wait(BUILD_S + BOOT_S + 10)
    assert not world.forker.started
    world.rack.up.add("n2")
    world.wait(2)
    assert len(world.forker.started) == 1


def test_a_callback_for_a_node_that_is_not_building_changes_nothing(world):
    for name in ("n1", "nope", "*"):
        assert world.system.node_done_building(name) is None
    assert world.node("n1")["phase"] == "off"
    assert not list(world.links.glob("01-*"))


def test_a_callback_is_believed_only_from_the_node_itself(world):
    world.add_group(["n1", "n2"])
    with pytest.raises(Fault, match="n2 is not the address of 'n1'"):
        world.called_by(Caller.node("n2"), "system").node_done_building("n1")
    assert world.rack.link("n1") == "build-default"
    for _ in range(2):
        world.called_by(Caller.node("n1"), "system").node_done_building("n1")
        assert (world.rack.link("n1"), world.node("n1")["phase"]) == ("boot-default", "booting")


def test_a_callback_from_before_the_power_cycle_is_not_believed(world):
    world.rack.on["n1"], world.rack.faults["n1"] = None, "power-ignored"
    world.add_group(["n1"])
    world.called_by(Caller.node("n1"), "system").node_done_building("n1")
    assert (world.rack.link("n1"), world.node("n1")["phase"]) == ("build-default", "cycling")


def test_a_build_that_never_ends_fails_its_group_and_frees_the_nodes(world):
    group = run(world, ["n1", "n2"], kernel="broken", cobalt_log_file="/work/log")
    assert group["exit_status"] == 255
    assert "did not finish build-broken within 5m" in group["reason"]
    assert world.forker.notes == [group["reason"]]
    world.until(lambda: len(world.idle_nodes()) == 4)
    assert not world.forker.started
    assert not world.rack.on


@pytest.mark.parametrize("fault", ["refuses", "power-ignored"])
def test_a_power_failure_is_not_ignored(make_world, fault):
    world = make_world(daemons=["system"], nodes=2)
    world.rack.faults["n1"] = fault
    group = run(world, ["n1", "n2"])
    assert "n1 is quarantined (cannot power" in group["reason"]
    assert (world.node("n1")["status"], world.idle_nodes()) == ("quarantined", ["n2"])
    world.rack.faults.clear()
    world.system.nodes_up(["n1"])
    assert run(world)["exit_status"] == 0


def test_a_node_that_cannot_be_powered_off_is_not_offered_again(world):
    group = world.add_group(["n1"])
    world.until(lambda: world.group(group)["state"] == "terminated")
    world.rack.faults["n1"] = "power-ignored"
    world.system.wait_process_groups([{"id": group}])
    world.until(lambda: world.node("n1")["status"] == "quarantined")
    assert "cannot power off: rack:n1 took the command" in world.node("n1")["reason"]
    assert world.system.find_job_location([{"jobid": "1", "nodes": 4}], []) == {}


def test_release_leaves_a_blocked_or_downed_node_so(world):
    group = world.add_group(["n1", "n2"])
    world.system.set_attributes([{"name": "n1"}], {"state": "blocked"})
    world.system.nodes_down(["n2"])
    world.until(lambda: world.group(group)["exit_status"] == 0)
    world.system.wait_process_groups([{"id": group}])
    assert (world.node("n1")["state"], world.node("n2")["status"]) == ("blocked", "down")
    assert not world.rack.on


def test_a_half_done_build_carries_on_however_long_the_daemon_was_down(world):
    group = world.add_group(["n1"])
    world.wait(BUILD_S / 2)
    world.restart("system", after_s=1000)
    world.until(lambda: world.group(group)["state"] == "terminated")
    assert world.group(group)["exit_status"] == 0
    assert world.rack.story("n1") == ["on", "build-default", "boot-default"]


JOBS = [("ann", "default"), ("ann", "default"), ("bob", "default"), ("bob", "experimental")]


@pytest.mark.parametrize(
    ("rebuild", "builds", "boots"),
    [
        ("always", [1, 2, 3, 4], [1, 2, 3, 4]),
        ("user-change", [1, 1, 2, 3], [1, 1, 2, 3]),
        ("image-change", [1, 1, 1, 2], [1, 1, 1, 2]),
        ("never", [0, 0, 0, 0], [1, 1, 1, 2]),
    ],
)
def test_the_rebuild_policy(make_world, rebuild, builds, boots):
    world, seen = make_world(daemons=["system"], rebuild=rebuild), {"build-": [], "boot-": []}
    for user, image in JOBS:
        assert run(world, user=user, kernel=image)["exit_status"] == 0
        for stage, counts in seen.items():
            counts.append(sum(event.startswith(stage) for event in world.rack.story("n1")))
    assert seen == {"build-": builds, "boot-": boots}


def test_a_warm_node_goes_off_after_its_idle_time_and_keeps_its_disk(make_world):
    world = make_world(daemons=["system"], rebuild="image-change")
    run(world)
    world.wait(599)
    assert (world.node("n1")["state"], "n1" in world.rack.on) == ("idle", True)
    world.wait(2)
    run(world)
    assert world.rack.story("n1")[3:] == ["off", "on", "boot-default"]


def test_a_warm_node_that_has_died_is_cycled_before_it_is_used(make_world):
    world = make_world(daemons=["system"], rebuild="never")
    run(world)
    world.rack.up.clear()
    assert run(world)["exit_status"] == 0
    assert world.rack.story("n1") == ["on", "boot-default", "off", "on", "boot-default"]


def test_an_interrupted_build_leaves_no_image_to_reuse(make_world):
    world = make_world(daemons=["system"], rebuild="image-change")
    run(world)
    group = world.add_group(["n1"], kernel="experimental")
    world.system.signal_process_groups([{"id": group}], "SIGTERM")
    world.system.wait_process_groups([{"id": group}])
    run(world)
    assert world.rack.story("n1")[-2:] == ["build-default", "boot-default"]
