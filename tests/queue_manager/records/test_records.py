import sqlite3
from base64 import b64decode, b64encode
from contextlib import closing
from hashlib import sha256

import pytest
from support import fake_switch
from support.accounts import configure

from cobaltlike.faults import Fault

DAY_S = 86400


def record(world, jobid, by="alice"):
    return world.called_by(by).get_record(jobid)


def script(contents):
    return b64encode(contents).decode()


def set_attributes(world, node, **attributes):
    world.system.put_resources([{"name": node, "attributes": attributes}])


def rows(world, table):
    with closing(sqlite3.connect(world.folder / "queue-manager.db")) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_only_the_owner_and_admins_get_it(world):
    jobid = world.submit(user_list=["bob"], envs={"A": "1"}, user_hold=True)
    assert world.queue_manager.get_record(jobid) == record(world, jobid)
    assert record(world, jobid)["environment"] == {"A": "1"}
    with pytest.raises(Fault, match="permission denied: job 1000 belongs to alice"):
        record(world, jobid, by="bob")
    with pytest.raises(Fault, match="there is no job 5"):
        record(world, 5)


@pytest.mark.parametrize("contents", [b"#!/bin/sh\n\xe9", b"#!/bin/sh\n\x1b[0m", b"#\n\0"])
def test_a_script_that_is_not_plain_text_comes_whole_as_base64(world, contents):
    found = record(world, world.submit(script=script(contents)))["script"]
    assert (found["text"], b64decode(found["base64"])) == (None, contents)
    assert found["sha256"] == sha256(contents).hexdigest()


def test_hardware_is_as_it_was_during_the_run_and_without_wiring(make_world):
    world = make_world(nodes=1, settings="agent: {}")
    world.system.inspect_nodes(["n1"])
    world.until(
        lambda: world.node("n1")["phase"] == "off" and world.system.get_hardware()[0]["inspected"]
    )
    (found,) = world.system.get_hardware()
    wiring = {"bmc_ip": "10.0.0.1", "ipmi_password": "x", "pdu2": "a", "url": "http://a:b@c"}
    set_attributes(world, "n1", ssd="old", **wiring)
    world.reach(first := world.submit(), "done")
    set_attributes(world, "n1", ssd="new")
    world.restart("queue-manager")
    world.reach(second := world.submit(), "done")
    (old,), (new,) = (record(world, jobid)["nodes"] for jobid in (first, second))
    assert (old["attributes"]["ssd"], new["attributes"]["ssd"]) == ("old", "new")
    assert old["attributes"].keys().isdisjoint([*wiring, "power", "mac"])
    assert (old["inspection"], old["inspected"]) == (found["hardware"], found["inspected"])


def test_a_job_that_ran_while_the_queue_manager_was_down_has_its_hardware(make_world):
    world = make_world(nodes=1)
    set_attributes(world, "n1", cpu="xeon")
    jobid = world.submit(seconds=5)
    world.until(lambda: world.node("n1")["phase"] == "building")
    world.restart("queue-manager", after_s=1000)
    assert world.reach(jobid, "done")["outcome"] == "completed"
    assert record(world, jobid)["nodes"][0]["attributes"] == {"cpu": "xeon"}


def test_a_leased_host_is_not_taken_for_a_node(make_world):
    world = make_world(settings="providers: {far: {}}")
    world.queue_manager.add_queues(
        [{"name": "far", "state": "running", "provider": "far", "maxleased": 2}]
    )
    job = world.reach(jobid := world.submit(queue="far"), "done")
    found = record(world, jobid)
    assert [(node["name"], node["attributes"]) for node in found["nodes"]] == [
        (job["location"][0], None)
    ]
    assert found["outcome"]["provider"] == "far"


def test_jobs_share_what_is_stored_for_them(make_world):
    world = make_world(nodes=1)
    envs = {"I": "$COBALT_ARRAY_INDEX", "LARGE": "x" * 1000}
    world.reach(world.submit(array="1-3", script=script(b"a"), envs=envs) + 2, "done")
    assert [rows(world, table) for table in ("scripts", "environments", "hardware")] == [1, 1, 1]
    assert record(world, 1001)["environment"] == envs
    assert record(world, 1001)["request"]["array_index"] == 2


def test_scripts_and_environments_go_with_the_last_job_that_has_them(world):
    def prune(after_s):
        world.kill("queue-manager")
        world.clock.advance(after_s)
        world.start("queue-manager")
        configure(world, "queue_manager", keep_history_s=DAY_S)

    shared = {"script": script(b"shared"), "envs": {"A": "1"}}
    for fields in (shared, {"script": script(b"own"), "envs": {"B": "1"}}):
        world.reach(world.submit(**fields), "done")
    prune(0.6 * DAY_S)
    world.reach(later := world.submit(**shared), "done")
    prune(0.6 * DAY_S)
    assert [rows(world, table) for table in ("scripts", "environments", "run_nodes")] == [1, 1, 1]
    found = record(world, later)
    assert (found["script"]["text"], found["environment"]) == ("shared", {"A": "1"})
    held = world.submit(user_hold=True, **shared)
    prune(DAY_S)
    assert record(world, held)["script"]["text"] == "shared"
    world.queue_manager.del_jobs([{"jobid": held}])
    assert record(world, held)["environment"] == {"A": "1"}
    prune(2 * DAY_S)
    tables = ("history", "scripts", "environments", "uses", "run_nodes")
    assert [rows(world, table) for table in tables] == [0] * 5


@pytest.mark.parametrize("is_watched", [True, False])
def test_networks_are_as_they_were_although_the_ports_have_left_them(make_world, is_watched):
    world = make_world(nodes=2, settings=fake_switch.settings())
    world.cable(["n1", "n2"], ports=2)
    roles = [{"name": "a", "nodes": 1, "networks": ["own"]}, {"name": "b", "nodes": 1}]
    jobid = world.submit(2, 5, roles=roles, networks=["lan"])
    world.until(lambda: world.node("n1")["phase"] == "building")
    if not is_watched:
        world.kill("queue-manager")
    world.until(lambda: world.forker.started)
    wanted = {}
    for name in ("n1", "n2"):
        for one in fake_switch.stored(world, name).attachments:
            wanted.setdefault((one.network, one.vlan), set()).add((name, one.address))
    if not is_watched:
        world.wait(100)
        world.start("queue-manager")
    world.reach(jobid, "done")
    world.until(lambda: not fake_switch.stored(world, "n1").attachments)
    found = {
        (one["name"], one["vlan"]): {(it["node"], it["address"]) for it in one["interfaces"]}
        for one in record(world, jobid)["networks"]
    }
    assert found == wanted
    assert [len(members) for members in found.values()] == [2, 1]
