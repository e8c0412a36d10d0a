"""The nodes that a resource description gets, from the real daemons on a fake clock."""

import json
from types import SimpleNamespace

import pytest

from cobaltlike.client import Cluster, Fault, _allocation, _cluster, _description


@pytest.fixture
def world(make_world, monkeypatch):
    world = make_world(nodes=0)
    world.add_nodes(["a1", "a2"], memory="32", cpus="64", rack="a")
    world.add_nodes(["b1"], memory="256", cpus="8", rack="b")
    world.add_nodes(["c1"], memory="512", cpus="64", rack="c")

    def connect(component, server):
        def call(method, *arguments):
            wire = world.called_by("alice", component)
            return getattr(wire, method)(*json.loads(json.dumps(arguments)))

        return SimpleNamespace(call=call)

    for module in (_cluster, _description):
        monkeypatch.setattr(module, "Connection", connect)
    monkeypatch.setattr(_allocation, "Allocation", lambda server, job, *rest: job.id)
    return world


def hosts(world, **arguments):
    jobid = Cluster().allocate(walltime=20, keepalive=None, **arguments)
    world.reach(jobid, "running")
    return sorted(world.queue_manager.get_jobs([{"jobid": jobid, "location": "*"}])[0]["location"])


@pytest.mark.parametrize(
    ("nodes", "description", "attrs", "choices"),
    [
        (1, {"memory": 256}, {}, [["b1"], ["c1"]]),
        (2, {"memory": 512}, {}, [["b1", "c1"]]),
        (1, {"memory": 256, "cpus": 16}, {}, [["c1"]]),
        (1, {"memory": 256}, {"location": "a1,c1"}, [["c1"]]),
        (1, {"memory": 256}, {"rack": "c", "on_node_loss": "fail"}, [["c1"]]),
    ],
)
def test_a_number_of_nodes_together_have_the_amounts(world, nodes, description, attrs, choices):
    assert hosts(world, nodes=nodes, description=description, attrs=attrs) in choices


@pytest.mark.parametrize(
    ("nodes", "attrs", "message"),
    [
        (1, {}, "memory=1024 on 1 node takes memory of 1024 or more on each, .* has 0 such nodes$"),
        (3, {}, "memory of 342 or more on each, and queue default has 1 such node$"),
        (2, {"rack": "a"}, "has 0 such nodes with these attrs"),
        (None, {"overflow": True}, "the size of leased hosts is not known"),
    ],
)
def test_amounts_that_the_nodes_cannot_give_are_refused(world, nodes, attrs, message):
    with pytest.raises(Fault, match=message):
        Cluster().allocate(nodes, description={"memory": 1024}, attrs=attrs)
    assert world.queue_manager.get_jobs([{"jobid": "*"}]) == []


def test_amounts_are_counted_in_the_queue_that_the_argument_names(world):
    world.queue_manager.add_queues([{"name": "small", "state": "running"}])
    world.system.set_attributes([{"name": "a1"}, {"name": "a2"}], {"queue": "small"})
    assert hosts(world, queue="small", description={"memory": 64}) == ["a1", "a2"]


def test_nodes_with_their_own_location_attribute_are_chosen_by_attrs(world):
    world.add_nodes(["d1"], memory="32", location="cellar")
    with pytest.raises(Fault, match="have an attribute named location; choose them with attrs"):
        Cluster().allocate(1, description={"memory": 256})
    assert hosts(world, nodes=1, description={"memory": 256}, attrs={"memory": 512}) == ["c1"]
