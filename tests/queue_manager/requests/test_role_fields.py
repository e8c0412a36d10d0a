import pytest
from support import unscheduled

from cobaltlike.faults import Fault
from cobaltlike.model.roles import NodeRole

world = unscheduled.world

PAIR = [{"name": "server", "nodes": 1}, {"name": "client", "nodes": 2}]


def shown(world, jobid, *keys, by="alice"):
    (job,) = world.called_by(by).get_jobs([{"jobid": jobid, **dict.fromkeys(keys, "*")}])
    return [job[key] for key in keys]


def alter(world, jobid, **updates):
    world.called_by("alice").set_jobs([{"jobid": jobid}], updates)


def test_roles_give_the_node_count_and_reach_the_scheduler(world):
    jobid = world.submit(nodes=None, roles=PAIR, where="name != n4", begin=2e9)
    world.restart("queue-manager")
    assert shown(world, jobid, "nodes", "where", "begin", by="bob") == [3, "name != n4", 2e9]
    summary = world.lives["queue-manager"].component._db.jobs[jobid].summary()
    assert summary.roles == (NodeRole("server", 1), NodeRole("client", 2))
    assert (summary.where, summary.begin) == ("name != n4", 2e9)


def test_each_role_shows_its_part_of_the_location(world):
    jobid = world.submit(nodes=3, roles=PAIR)
    world.queue_manager.run_jobs([{"jobid": jobid}], ["n3", "n1", "n2"])
    (roles,) = shown(world, jobid, "roles")
    assert [role["location"] for role in roles] == [["n3"], ["n1", "n2"]]


def test_node_count_follows_the_roles_and_cannot_be_changed_without_them(world):
    jobid = world.submit(nodes=3, roles=PAIR)
    with pytest.raises(Fault, match="roles add up to 3 nodes, not 2; leave the node count out"):
        alter(world, jobid, nodes=2)
    alter(world, jobid, roles=[{"name": "all4", "nodes": 4}])
    assert shown(world, jobid, "nodes") == [4]
    alter(world, jobid, roles=[], nodes=2)
    assert shown(world, jobid, "nodes", "roles") == [2, []]


def role(name, **fields):
    return {"name": name, "nodes": 1, **fields}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"nodes": 2, "roles": PAIR}, "roles add up to 3 nodes, not 2"),
        ({"roles": [role("db"), role("DB")]}, "db and DB differ only in case"),
        ({"roles": [role("db"), role("db")]}, "db is named twice"),
        ({"roles": [role("my-db")]}, "'my-db' is not a name for a role"),
        ({"roles": [role("my_db")]}, "'my_db' is not a name for a role"),
        ({"roles": [role("db\n")]}, "is not a name for a role"),
        ({"roles": [{"name": "db"}]}, "role 'db': nodes is required"),
        ({"roles": [role("db", nodes=0)]}, "role 'db': nodes: 0 is not 1 or more"),
        ({"roles": [role("db", were="x")]}, "a role has no 'were'; did you mean 'where'"),
        ({"roles": [role("db", digest="0" * 64)]}, "a role has no 'digest'"),
        ({"roles": ["db"]}, "'db' is not a role"),
        ({"roles": [role("db", networks=["LAN"])], "networks": ["lan"]}, "differ only in case"),
        ({"nodes": 1, "networks": ["a b"]}, "not a name for a role or a network"),
        ({"roles": [role("db", where="cpu =")]}, "role 'db': where: "),
        ({"nodes": 1, "alike": "cpu"}, "alike: 'cpu' is not a list"),
        ({"nodes": 1, "begin": 2e12}, "not a time in seconds since 1970"),
        ({"nodes": 1, "begin": 2e9, "immediate": True}, "cannot have a time to begin"),
    ],
)
def test_bad_fields_are_refused_with_their_cause(world, fields, message):
    with pytest.raises(Fault, match=message):
        world.submit(**{"nodes": None} | fields)
