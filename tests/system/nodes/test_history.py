"""What the system daemon remembers of each node, and how `nodes show` prints it."""

import json
import sqlite3
from contextlib import closing

import pytest

from cobaltlike.cli.main import run
from cobaltlike.faults import Fault
from cobaltlike.system.nodes.history import KEPT_PER_NODE


def runs(world, name):
    return world.called_by("bob", "system").get_node_history(name)["runs"]


def events(world, name):
    """All but the one that added it."""
    found = world.called_by("bob", "system").get_node_history(name)["events"]
    return [(event["kind"], event["actor"], event["reason"]) for event in found[1:]]


def test_a_node_that_a_spare_replaced_has_the_job_that_it_failed_in(world):
    earlier = world.submit(4)
    world.reach(earlier, "done")
    world.until(lambda: len(world.idle_nodes()) == 4)
    world.rack.faults["n1"] = "dead"
    jobid = world.submit(2)
    location = world.reach(jobid, "done")["location"]
    (spare,) = set(location) - {"n2"}
    world.restart("system")
    served, failed = runs(world, "n1")
    assert (served["jobid"], served["failure"]) == (earlier, None)
    assert (failed["jobid"], failed["user"], failed["image"]) == (jobid, "alice", "default")
    assert failed["failure"] in world.timeline(jobid)
    assert events(world, "n1") == [("quarantined", None, failed["failure"])]
    taken_over = runs(world, spare)[-1]
    assert (taken_over["jobid"], taken_over["failure"]) == (jobid, None)
    assert failed["began"] < failed["ended"] == taken_over["began"] < taken_over["ended"]


def test_a_run_is_open_while_it_lasts_and_ends_after_a_restart(world):
    world.reach(jobid := world.submit(), "running")
    (open_run,) = runs(world, "n1")
    assert (open_run["jobid"], open_run["ended"]) == (jobid, None)
    world.restart("system")
    world.reach(jobid, "done")
    assert runs(world, "n1") == [open_run | {"ended": pytest.approx(world.clock.seconds(), abs=2)}]


def test_a_node_that_is_lost_under_a_script_has_failed_in_that_job(world):
    world.reach(jobid := world.submit(2, seconds=1000), "running")
    world.rack.faults["n2"] = "dead"
    world.rack.up.discard("n2")
    world.until(lambda: runs(world, "n2")[0]["ended"])
    assert runs(world, "n2")[0]["jobid"] == jobid
    assert runs(world, "n2")[0]["failure"] and not runs(world, "n1")[0]["failure"]


def test_down_and_up_have_their_times_actors_and_reasons(world):
    began = world.clock.seconds()
    for _ in range(2):
        world.system.nodes_down(["n1"], "ann", "bad fan")
    world.wait(100)
    world.system.nodes_up(["n1"], "bob", "new fan")
    world.restart("system")
    assert events(world, "n1") == [
        ("down", "ann", "taken down by ann: bad fan"),
        ("up", "bob", "put in service by bob: new fan"),
    ]
    times = [event["time"] for event in world.system.get_node_history("n1")["events"]]
    assert times[1:] == [pytest.approx(began, abs=1), pytest.approx(began + 100, abs=1)]
    assert events(world, "n2") == []


@pytest.mark.real
def test_a_quarantine_is_one_event_however_many_tests_fail(world):
    world.rack.faults["n1"] = world.rack.faults["n2"] = "dead"
    world.reach(world.submit(), "done")
    world.wait(4 * 3600)
    world.system.nodes_up(["n2"], "ann")
    del world.rack.faults["n1"]
    world.until(lambda: not world.quarantined(), within_s=30_000)
    assert [kind for kind, *_ in events(world, "n1")] == ["quarantined", "recovered"]
    assert events(world, "n1")[-1] == ("recovered", None, "passed its test")


def test_an_admins_power_commands_are_kept_and_a_jobs_are_not(world):
    world.reach(jobid := world.submit(2, seconds=1000), "running")
    world.called_by("alice", "system").set_job_power(jobid, ["n2"], "off")
    world.system.set_power(["n4"], "on", False, "ann")
    world.wait(30)
    assert events(world, "n4") == [("power", "ann", "power on by ann")]
    assert events(world, "n2") == []


def test_flags_and_removal_name_the_admin_and_the_history_outlasts_the_node(world):
    world.system.set_attributes([{"name": "n1"}], {"state": "blocked"})
    world.system.remove_resources([{"name": "n1"}])
    assert events(world, "n1") == [
        ("down", "root", "blocked by root"),
        ("removed", "root", "removed by root"),
    ]
    with pytest.raises(Fault, match="there is no node 'n22'"):
        runs(world, "n22")


@pytest.mark.limit("A node's runs, and its other events", "system.nodes.history.KEPT_PER_NODE")
def test_the_latest_stay(make_world):
    world = make_world(nodes=1, daemons=["system"])
    world.add_nodes(["n10"])
    for number in range(KEPT_PER_NODE - 1):
        world.system.nodes_down(["n1"], None, str(number))
    assert world.system.get_node_history("n1")["events"][0]["kind"] == "added"
    world.system.nodes_up(["n1"])
    shown = world.system.get_node_history("n1")["events"]
    assert len(shown) == KEPT_PER_NODE and shown[0]["reason"].endswith(": 0")
    world.restart("system")
    world.wait(1)
    assert world.system.get_node_history("n1")["events"] == shown
    with closing(sqlite3.connect(world.folder / "system.db")) as db:
        assert db.execute("SELECT count(*) FROM node_events").fetchone() == (KEPT_PER_NODE + 1,)


def test_nodes_show_prints_the_node_and_its_history(world, monkeypatch, capsys):
    class System:
        def call(self, method, *arguments):
            return getattr(world.called_by("bob", "system"), method)(*arguments)

    monkeypatch.setattr("cobaltlike.cli.nodes._show.connect", lambda *_: System())
    world.reach(jobid := world.submit(), "done")
    world.system.nodes_down(["n1"], "ann", "bad fan")
    assert run("nodes", "nodes", ["show", "n1"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "State : down" in lines and lines[-1].endswith("down ann taken down by ann: bad fan")
    assert any(line.startswith(f"{jobid} alice default") and "served" in line for line in lines)
    assert run("nodes", "nodes", ["show", "n1", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["status"], shown["runs"]) == ("down", runs(world, "n1"))
