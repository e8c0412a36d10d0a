"""What a node with a managed image is told of the other nodes."""

import pytest

from cobaltlike.system.agents import access as run_access


@pytest.mark.parametrize(
    ("size", "most", "names"),
    [(1, 9, ["n1"]), (2, 9, ["n1", "n2", "n3", "n4"]), (2, 1, ["n1", "n2", "n3"])],
)
@pytest.mark.limit(
    "Other nodes that a job's node is told of", "system.agents.access.MAX_OTHER_NODES"
)
def test_a_node_knows_its_job_and_those_that_may_join(make_world, monkeypatch, size, most, names):
    monkeypatch.setattr(run_access, "MAX_OTHER_NODES", most)
    world = make_world(settings="agent: {}")
    world.image_store.add("debian")
    jobid = world.submit(size, kernel="debian")
    world.reach(jobid, "running")
    (access,) = (task.access for task in world.agents.tasks["n1"] if task.access)
    assert list(access.nodes) == names
    answer = world.called_by("alice", "system").get_access(jobid)
    assert access.login_key == answer["run_keys"]["login_key"]
    assert all(access.nodes[name] == address for name, address, _ in answer["hosts"])
