"""A job's ports join its VLANs before it starts, and leave them before any other job comes."""

import pytest
from support import fake_switch
from support.fake_switch import stored

from cobaltlike.system.allocation.rack_hosts import SWITCH_PATIENCE_S
from cobaltlike.system.networks.attachments import private_addresses

NODES = ["n1", "n2", "n3", "n4"]
ISOLATED = {f"p{number}": "none" for number in range(1, 9)}


def states(world):
    return {port: world.switch.states[port] for port in ISOLATED}


def addresses(world):
    db = world.lives["system"].component._parts.db
    (group,) = db.groups.values()
    return private_addresses(db, group)


def configured(world, name):
    return [task.access for task in world.agents.tasks[name] if task.access][-1]


def test_only_nodes_ports_are_isolated(world):
    assert states(world) == ISOLATED
    assert world.switch.states["p9"] == world.switch.states["p13"] == 1


def test_a_job_has_its_vlans_for_as_long_as_it_runs(world):
    jobid = world.submit(2, networks=["a", "b"])
    world.until(lambda: world.switch.sets)
    assert world.node("n1")["phase"] != "ready", "the switch works beside the deploy"
    world.reach(jobid, "running")
    assert world.switch.sets == [{"p1": 100, "p2": 101, "p3": 100, "p4": 101}]
    assert "network a is VLAN 100, network b is VLAN 101" in world.timeline(jobid)
    assert addresses(world) == {
        "a": {"n1": "10.240.0.1", "n2": "10.240.0.2"},
        "b": {"n1": "10.240.1.1", "n2": "10.240.1.2"},
    }
    world.reach(jobid, "done")
    world.wait(5)
    assert states(world) == ISOLATED
    assert len(world.switch.sets) == 2
    assert not any(stored(world, name).attachments for name in NODES)


def test_a_job_without_networks_needs_no_switch(world):
    world.switch.down = True
    assert world.reach(world.submit(4), "done")["outcome"] == "completed"
    assert not world.switch.sets


def test_roles_are_wired_as_asked_and_named_in_the_hosts_file(world):
    roles = [
        {"name": "client", "nodes": 2, "networks": ["left"]},
        {"name": "router", "nodes": 1, "networks": ["left", "right"]},
        {"name": "idle", "nodes": 1},
    ]
    job = world.reach(world.submit(4, roles=roles, kernel="debian"), "running")
    first, second, router, idle = job["location"]
    assert set(world.switch.members(100)) == {world.cables[n][0] for n in (first, second, router)}
    assert world.switch.members(101) == [world.cables[router][1]]
    macs = [port.mac for port in stored(world, router).ports]
    access = configured(world, router)
    assert access.interfaces == {macs[0]: "10.240.0.3/24", macs[1]: "10.240.1.3/24"}
    assert {address: list(names) for address, names in access.private_hosts.items()} == {
        "10.240.0.1": [f"{first}-left", "client-0-left"],
        "10.240.0.2": [f"{second}-left", "client-1-left"],
        "10.240.0.3": [f"{router}-left", "router-0-left", "router-left"],
        "10.240.1.3": [f"{router}-right", "router-0-right", "router-right"],
    }
    assert list(configured(world, idle).interfaces.values()) == ["", ""]


def test_two_jobs_never_share_a_vlan(world):
    jobs = [world.submit(1, 500, networks=["net"]) for _ in NODES]
    for jobid in jobs[:3]:
        world.reach(jobid, "running")
    assert [len(world.switch.members(vlan)) for vlan in (100, 101, 102)] == [1, 1, 1]
    assert world.job(jobs[3])["state"] != "running"
    assert world.reach(jobs[3], "done")["outcome"] == "completed"


def test_a_spare_takes_the_lost_nodes_vlan_and_address(world):
    world.rack.faults["n1"] = "dead"
    jobid = world.submit(2, networks=["net"])
    spare, other = world.reach(jobid, "running")["location"]
    assert (spare in ("n3", "n4"), other) == (True, "n2")
    assert addresses(world) == {"net": {spare: "10.240.0.1", "n2": "10.240.0.2"}}
    assert world.switch.members(100) == ["p3", world.cables[spare][0]]


def test_a_spare_has_the_ports_that_its_role_needs(world):
    world.add_nodes(["n5", "n6"])
    world.cable(["n5"])
    world.rack.faults["n1"] = "dead"
    roles = [{"name": "router", "nodes": 1, "networks": ["a", "b"], "where": "name != n4"}]
    jobid = world.submit(1, roles=roles, attrs={"location": "n[1,3-6]"})
    assert world.reach(jobid, "running")["location"] == ["n3"]
    assert "n3 takes its place" in world.timeline(jobid)


def test_addresses_stay_when_a_job_goes_on_with_fewer_nodes(world):
    world.rack.faults["n1"] = "dead"
    world.reach(world.submit(4, networks=["net"], attrs={"min_nodes": 3}), "running")
    assert addresses(world)["net"] == {f"n{number}": f"10.240.0.{number}" for number in (2, 3, 4)}
    world.until(lambda: world.switch.states["p1"] == "none", 10)


def test_a_job_waits_for_a_switch_that_is_down_at_its_start(world):
    world.switch.down = True
    jobid = world.submit(2, networks=["net"])
    world.wait(SWITCH_PATIENCE_S)
    assert world.node("n1")["phase"] == "ready"
    assert not world.forker.started
    assert world.timeline(jobid).count("waiting: switch sw does not answer: no route") == 1
    assert "(waiting for it: n[1-2])" in world.outages()["switch"]
    world.switch.down = False
    world.reach(jobid, "running", 70)
    assert world.switch.members(100) == ["p1", "p3"]
    assert (world.outages(), world.quarantined()) == ({}, [])


@pytest.mark.real
def test_a_long_outage_fails_no_job_and_blames_no_node(world):
    world.switch.down = True
    jobid = world.submit(2, networks=["net"])
    world.wait(10 * SWITCH_PATIENCE_S)
    assert world.job(jobid)["state"] == "queued"
    assert "its ports were not switched within" in world.timeline(jobid)
    world.switch.down = False
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert not any(stored(world, name).failure_count for name in NODES)


@pytest.mark.first_case
@pytest.mark.parametrize("trouble", ["down", "rejects", "ignores"])
def test_a_node_whose_port_stays_in_its_vlan_goes_to_nobody(world, trouble):
    first = world.submit(1, networks=["net"])
    world.reach(first, "running")
    healthy = getattr(world.switch, trouble)
    setattr(world.switch, trouble, lambda port, state: True)
    world.reach(first, "done")
    second = world.submit(4, by="bob")
    world.wait(300)
    world.system.nodes_up(["n1"])
    world.restart("system")
    world.wait(300)
    assert world.job(second)["state"] == "queued"
    assert world.switch.members(100) == ["p1"]
    assert "n1" in world.outages()["switch"]
    assert not stored(world, "n1").in_service
    with pytest.raises(Exception, match="n1 has ports that are not yet isolated"):
        world.add_group(["n1"])
    setattr(world.switch, trouble, healthy)
    world.reach(second, "running")
    assert states(world) == ISOLATED
    assert world.outages() == {}


def test_a_vlan_that_cannot_be_emptied_goes_to_no_other_job(world):
    world.switch.rejects = lambda port, state: (port, state) == ("p1", "none")
    world.reach(world.submit(2, networks=["net"]), "done")
    for _ in range(4):
        jobid = world.submit(3, networks=["net"])
        world.reach(jobid, "running")
        assert world.switch.members(100) == ["p1"]
        world.reach(jobid, "done")
    assert world.outages()["switch"].startswith(
        "port p1 cannot be isolated: switch sw rejected a command: % Not now"
    )


def test_a_job_whose_vlan_is_rejected_says_so_and_gets_another(world):
    world.switch.rejects = lambda port, state: state == 100
    jobid = world.submit(2, networks=["net"])
    world.reach(jobid, "running")
    assert "cannot be put into VLAN 100: switch sw rejected a command" in world.timeline(jobid)
    assert len(world.switch.members(101) or world.switch.members(102)) == 2
    assert (world.outages(), world.quarantined()) == ({}, [])


def test_a_new_port_is_isolated_before_its_nodes_first_job(make_world):
    world = make_world(nodes=1, settings=fake_switch.settings())
    world.switch.down = True
    world.cable(["n1"])
    jobid = world.submit()
    world.wait(1000)
    assert world.job(jobid)["state"] == "queued"
    world.switch.down = False
    world.reach(jobid, "starting")
    assert world.switch.states["p1"] == "none"


def test_a_job_that_is_deleted_while_the_switch_works_leaves_no_port_behind(world):
    world.switch.call_s = 40
    jobid = world.submit(2, networks=["net"])
    world.reach(jobid, "starting")
    world.wait(5)
    world.queue_manager.del_jobs([{"jobid": jobid}])
    world.until(lambda: world.switch.members(100))
    assert not stored(world, "n1").is_free
    world.until(lambda: stored(world, "n1").is_free)
    assert states(world) == ISOLATED


def test_the_periodic_check_mends_drift_on_listed_ports_only(world):
    world.reach(world.submit(1, 1000, networks=["net"]), "running")
    world.switch.states |= {"p1": 7, "p2": "other", "p3": 100, "p9": 100, "p10": 7, "p13": 100}
    world.wait(310)
    assert states(world) == ISOLATED | {"p1": 100}
    assert [world.switch.states[port] for port in ("p9", "p10", "p13")] == ["none", 7, 100]
    assert stored(world, "n2").is_free


def test_an_idle_port_that_has_drifted_for_good_keeps_its_vlan_from_jobs(world):
    world.switch.states["p7"] = 100
    world.switch.rejects = lambda port, state: port == "p7"
    world.wait(310)
    world.reach(world.submit(3, networks=["net"]), "running")
    assert world.switch.members(100) == ["p7"]


@pytest.mark.parametrize("moment", ["assigned", "set", "running", "released", "unset"])
def test_the_system_daemon_may_be_killed_at_any_moment(world, moment):
    jobid = world.submit(2, networks=["net"])
    moments = {
        "assigned": lambda: stored(world, "n1").attachments,
        "set": lambda: world.switch.sets,
        "running": lambda: world.forker.started,
        "released": lambda: stored(world, "n1").awaits_switch,
        "unset": lambda: len(world.switch.sets) == 2,
    }
    world.until(moments[moment])
    world.restart("system", after_s=3)
    if moment in ("assigned", "set", "running"):
        world.reach(jobid, "running")
        assert world.switch.members(100) == ["p1", "p3"]
    assert world.reach(jobid, "done")["outcome"] == "completed"
    world.until(lambda: all(stored(world, name).is_free for name in NODES), 200)
    assert states(world) == ISOLATED


def test_a_switch_that_is_down_holds_up_no_other(make_world):
    world = make_world(settings=fake_switch.settings(switches=("a", "b")))
    world.cable(["n1", "n2"], switch="a")
    world.cable(["n3", "n4"], switch="b")
    jobid = world.submit(4, networks=["net"])
    world.reach(jobid, "running")
    assert [one.members(100) for one in world.switches.values()] == [["p1", "p2"], ["p3", "p4"]]
    world.switches["a"].down = True
    world.reach(jobid, "done")
    assert world.reach(world.submit(2, networks=["net"]), "done")["location"] == ["n3", "n4"]
