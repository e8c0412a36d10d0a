import pytest

from cobaltlike.config.settings import parse_settings
from cobaltlike.faults import Fault, FaultCause


@pytest.fixture
def world(make_world):
    return make_world(daemons=["system"])


def test_a_new_node_has_cobalts_defaults(world):
    assert world.system.add_resources([{"name": "x"}]) == [{"name": "x"}]
    wanted = {"tag": "Resource", "functional": False, "scheduled": False, "state": "idle"}
    wanted |= {"name": "x", "queue": "default", "size": 1, "attributes": {}}
    assert world.system.get_resources([dict.fromkeys(wanted, "*") | {"name": "x"}]) == [wanted]


def test_a_duplicate_is_refused_by_name_and_its_batch_adds_nothing(world):
    with pytest.raises(Fault, match="node n1 already exists"):
        world.system.add_resources([{"name": "x"}, {"name": "n1"}])
    assert world.system.verify_locations(["x", "n1"]) == ["n1"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"name": "n; rm -rf /"}, "is not a name"),
        ({"name": "*"}, "name is required"),
        ({"attributes": {"mac": "../../etc/passwd"}}, "x: '../../etc/passwd' is not a MAC address"),
        ({"attributes": {"mac": "02-00-00-00-00-00"}}, "02:00:00:00:00:00 belongs to n1"),
        ({"attributes": {"power": "rack:n2"}}, "outlet rack:n2 belongs to n2"),
        ({"attributes": {"power": "rak:1"}}, "no power controller 'rak'; did you mean 'rack'"),
        ({"attributes": {"address": "-f"}}, "not an IP address"),
        ({"attributes": {"pool": "gpu"}}, "no pool 'gpu'"),
        ({"attributes": {"action": "../x"}}, "is not a name"),
        ({"attributes": {"a": [1]}}, "is not text"),
        ({"functionl": True}, "did you mean 'functional'"),
        ({"state": "busy"}, "choose idle or blocked"),
    ],
)
def test_bad_nodes_are_refused(world, spec, message):
    with pytest.raises(Fault) as caught:
        world.system.add_resources([{"name": "x", **spec}])
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"attributes": {"power": "rak:1"}}, FaultCause.UNKNOWN_CONTROLLER),
        ({"attributes": {"power": "rack:n2"}}, ""),
        ({"attributes": {"pool": "gpu"}}, ""),
        ({"functional": True, "scheduled": True}, ""),
        ({"functionl": True}, ""),
    ],
)
def test_a_refusal_tells_which_node_of_the_batch_is_at_fault(world, spec, cause):
    with pytest.raises(Fault) as caught:
        world.system.put_resources([{"name": "good"}, {"name": "x", **spec}])
    assert (caught.value.node, caught.value.cause) == ("x", cause)


def test_attributes_merge_and_can_be_removed(world):
    system, spec = world.system, [{"name": "n1", "attributes": "*"}]
    before = world.node("n1")["attributes"]
    (changed,) = system.set_attributes(spec, {"attributes": {"gpu": "a100", "cores": 8}})
    assert changed["attributes"] == before | {"gpu": "a100", "cores": 8}
    assert system.remove_attributes(spec, ["gpu", "absent"])[0]["attributes"] == before | {
        "cores": 8
    }


def test_a_change_selects_by_the_old_value_and_reports_the_new(world):
    changed = world.system.set_attributes([{"name": "n1", "state": "idle"}], {"state": "blocked"})
    assert changed == [{"name": "n1", "state": "blocked"}]


def test_a_star_is_no_location(world):
    assert world.system.verify_locations(["*", "n2", "nope", "n2"]) == ["n2"]
    assert world.system.nodes_down(["*"]) == []


def test_down_and_up(world):
    assert world.system.nodes_down(["n2", "nope"], None, "bad fan") == ["n2"]
    assert world.system.get_node_status()[:2] == [["n1", "idle", 0], ["n2", "down", 1]]
    assert world.node("n2")["reason"] == "taken down by root: bad fan"
    assert world.system.nodes_up(["n2"]) == ["n2"]
    assert (world.node("n2")["status"], world.node("n2")["reason"]) == ("idle", "")


def test_a_node_in_use_is_neither_removed_nor_rewired(world):
    world.add_group(["n1"], jobid=7)
    with pytest.raises(Fault, match="n1 cannot be removed while job 7 is using it"):
        world.system.remove_resources([{"name": "*"}])
    with pytest.raises(Fault, match="cannot be rewired"):
        world.system.remove_attributes([{"name": "n1"}], ["power"])
    assert world.system.remove_resources([{"name": "n4"}]) == [{"name": "n4"}]
    assert world.system.get_queue_assignments() == {"default": ["n1", "n2", "n3"]}


def test_everything_is_saved(world):
    system = world.system
    system.set_queue_assignments("a:b", ["n1"])
    system.nodes_down(["n2"])
    system.find_job_location([{"jobid": "7", "nodes": 1}], [])
    group = world.add_group(["n4"])
    before = system.get_node_status(), system.get_queue_assignments(), world.group(group)
    world.restart("system")
    assert (system.get_node_status(), system.get_queue_assignments(), world.group(group)) == before


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("add_resources", [[]]),
        ("remove_resources", [[]]),
        ("set_attributes", [[], {}]),
        ("remove_attributes", [[], []]),
        ("nodes_up", [[]]),
        ("nodes_down", [[]]),
        ("set_queue_assignments", ["a", []]),
        ("add_process_groups", [[]]),
        ("signal_process_groups", [[], "SIGTERM"]),
        ("wait_process_groups", [[]]),
        ("find_job_location", [[], []]),
        ("reserve_resources_until", [[], None, 1]),
        ("node_done_building", ["n1"]),
    ],
)
def test_users_cannot_change_the_machine(world, method, arguments):
    with pytest.raises(Fault, match=f"permission denied: {method} is for admins, and you are bob"):
        getattr(world.called_by("bob", "system"), method)(*arguments)


def test_two_nodes_can_trade_their_wiring_in_one_call(world):
    macs = [world.rack.macs[name] for name in ("n2", "n1")]
    specs = [{"name": f"n{n}", "attributes": {"mac": mac}} for n, mac in enumerate(macs, start=1)]
    with pytest.raises(Fault, match="belongs to n2"):
        world.system.put_resources(specs[:1])
    world.system.put_resources(specs)
    assert [world.node(name)["attributes"]["mac"] for name in ("n1", "n2")] == macs


UP = {"functional": True, "scheduled": True}
WIRING = {"mac": "02:00:00:00:99:01", "power": "rack"}


@pytest.mark.parametrize(
    ("attributes", "lacking"),
    [
        ({}, "'mac' and 'power'"),
        ({"power": "rack"}, "'mac'"),
        ({"mac": WIRING["mac"]}, "'power'"),
        (WIRING | {"power": ","}, "'power'"),
    ],
)
def test_a_node_without_a_mac_or_power_goes_into_service_by_no_route(world, attributes, lacking):
    system, spec = world.system, {"name": "x", "attributes": attributes}
    refusal = f"x cannot be in service without {lacking};"
    for add in (system.add_resources, system.put_resources):
        with pytest.raises(Fault, match=refusal):
            add([spec | UP])
    system.add_resources([spec | UP | {"state": "blocked"}])
    system.nodes_down(["n1"])
    with pytest.raises(Fault, match=refusal):
        system.set_attributes([{"name": "x"}], {"state": "idle"})
    with pytest.raises(Fault, match=refusal):
        system.nodes_up(["n1", "x"])
    assert [world.node(name)["status"] for name in ("n1", "x")] == ["down", "blocked"]
    system.set_attributes([{"name": "x"}], {"state": "idle", "attributes": WIRING})
    assert world.node("x")["status"] == "idle"


def test_a_node_loses_its_mac_or_power_only_out_of_service(world):
    system, n1 = world.system, [{"name": "n1"}]
    for key in WIRING:
        with pytest.raises(Fault, match=f"n1 cannot be in service without '{key}'"):
            system.remove_attributes(n1, [key])
    with pytest.raises(Fault, match="n1 cannot be in service without 'power'"):
        system.set_attributes(n1, {"attributes": {"power": ""}})
    system.nodes_down(["n1"])
    system.remove_attributes(n1, list(WIRING))
    assert world.node("n1")["attributes"] == {}


def test_a_node_with_another_mac_is_not_taken_to_hold_the_old_disk(make_world):
    world = make_world(nodes=1, rebuild="image-change")
    world.reach(world.submit(), "done")
    world.system.set_attributes([{"name": "n1"}], {"attributes": {"rack": "r2"}})
    assert world.system.get_resources([{"image": "*"}]) == [{"image": "default"}]
    world.system.set_attributes([{"name": "n1"}], {"attributes": WIRING})
    assert world.system.get_resources([{"image": "*"}]) == [{"image": None}]


def restart_with_pools(world, pools):
    world.close()
    world.settings = parse_settings(f"system: {{pools: {{{pools}}}}}", world.folder / "test.yaml")
    world.start("system")


def test_the_daemon_does_not_start_without_a_pool_that_has_nodes(world):
    restart_with_pools(world, "default: {}, keep: {rebuild: never}")
    world.system.set_attributes([{"name": "n1"}, {"name": "n2"}], {"attributes": {"pool": "keep"}})
    with pytest.raises(Fault, match=r"no pool 'keep', which is the pool of n\[1-2\]"):
        restart_with_pools(world, "default: {}, kept: {rebuild: never}")


def test_the_default_pool_is_renamed_like_any_other(world):
    with pytest.raises(Fault, match=r"no pool 'default', which is the pool of n\[1-4\]"):
        restart_with_pools(world, "keep: {rebuild: never}")
    restart_with_pools(world, "default: {rebuild: never}, keep: {rebuild: never}")
    world.system.set_attributes([{"name": "*"}], {"attributes": {"pool": "keep"}})
    restart_with_pools(world, "keep: {rebuild: never}")
    with pytest.raises(Fault, match="n1: the settings have no pool 'default'"):
        world.system.remove_attributes([{"name": "n1"}], ["pool"])
