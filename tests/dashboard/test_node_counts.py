"""The metrics, status, top and nodelist agree on what the nodes are doing."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor as Pool

import pytest
from support.metrics import by_label

from cobaltlike.cli.main import run


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a command against a world, and returns what it prints."""

    def output(world, name, *arguments):
        def call(connection, method, *values):
            return getattr(world.called_by("bob", connection._component), method)(*values)

        monkeypatch.setattr("cobaltlike.client._connection.Connection.call", call)
        monkeypatch.setenv("COBALTLIKE_SERVER", str(world.folder))
        monkeypatch.setattr("cobaltlike.cli.reports.status.ThreadPoolExecutor", lambda _: Pool(1))
        run(name, name, list(arguments))
        return capsys.readouterr().out

    return output


@pytest.fixture
def counts(command):
    def everywhere(world, dashboard):
        """What each of the four counts, in the words of the metrics."""
        world.wait(1)
        listed = json.loads(command(world, "nodelist", "--json"))
        status = json.loads(command(world, "status", "--json"))[0]["detail"]
        top = command(world, "top").splitlines()[0]
        return [
            by_label(dashboard, "nodes", "state"),
            Counter(node["activity"] for node in listed),
            _tally(re.search(r"nodes? \((.*?)\)", status)[1].replace("idle", "free")),
            _tally(re.split("nodes?", top)[1]),
        ]

    return everywhere


def _tally(text):
    return {state: int(count) for count, state in re.findall(r"(\d+) (\w+)", text)}


def test_maintenance_on_four_of_eight_leaves_four_free(make_world, watch, counts, command):
    world = make_world(nodes=8)
    dashboard = watch(world)
    window = {"start": world.clock.seconds() + 100, "duration": 600, "partitions": "n1:n2:n3:n4"}
    world.scheduler.add_reservations([{"name": "fans", "maintenance": True, **window}])
    assert counts(world, dashboard) == [{"free": 8}] * 4
    world.wait(100)
    assert counts(world, dashboard) == [{"free": 4, "maintenance": 4}] * 4
    listed = json.loads(command(world, "nodelist", "--json"))
    assert [node["state"] for node in listed] == ["maintenance"] * 4 + ["idle"] * 4
    assert listed[0]["reason"] == "reservation fans"
    world.kill("scheduler")
    world.wait(600)
    assert by_label(dashboard, "nodes", "state") == {"free": 8}


def test_idle_nodes_of_a_reservation_are_not_free_until_it_is_released(world, watch, counts):
    dashboard = watch(world)
    window = {"start": world.clock.seconds(), "duration": 600, "partitions": "n1"}
    world.scheduler.add_reservations([{"name": "class", "users": "ann", **window}])
    assert counts(world, dashboard) == [{"free": 3, "reserved": 1}] * 4
    world.scheduler.del_reservations([{"name": "class"}])
    assert counts(world, dashboard) == [{"free": 4}] * 4


def test_erase_and_standby_are_told_apart_from_free(make_world, watch, counts):
    world = make_world(nodes=2, settings="agent: {}", pool="standby: 1")
    world.image_store.shared.add(world.image_store.add("debian").name)
    dashboard = watch(world)
    world.reach(world.submit(2, kernel="debian"), "done")
    world.wait(10)
    assert counts(world, dashboard) == [{"erasing": 2}] * 4
    world.wait(200)
    assert counts(world, dashboard) == [{"standby": 1, "free": 1}] * 4


def test_a_node_taken_down_under_a_job_is_going_out_of_service(world, watch, counts, command):
    dashboard = watch(world)
    world.reach(jobid := world.submit(), "running")
    world.system.nodes_down(["n1"], "ann", "bad fan")
    assert counts(world, dashboard) == [{"free": 3, "draining": 1}] * 4
    reason = "going out of service after its job: taken down by ann: bad fan"
    assert reason in command(world, "nodelist") and reason in command(world, "top")
    world.reach(jobid, "done")
    assert counts(world, dashboard) == [{"free": 3, "down": 1}] * 4
    assert world.node("n1")["reason"] == "taken down by ann: bad fan"
