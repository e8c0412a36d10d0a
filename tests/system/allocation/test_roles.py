"""Each role's nodes get its image, and its own spares and blame."""

import pytest
from msgspec import to_builtins

from cobaltlike.model.requests import RunRequest
from cobaltlike.model.roles import NodeRole

ROLES = NodeRole("server", 1, "disk = big", image="experimental"), NodeRole("load-client", 2)


@pytest.fixture
def world(make_world):
    world = make_world(nodes=0, daemons=["system"], settings="orphan_grace: 1d")
    world.add_nodes(["n1", "n4"], disk="big")
    world.add_nodes(["n2", "n3", "n5"])
    return world


def start(world, roles=ROLES, location=("n1", "n2", "n3"), **fields):
    script = {"executable": "sleep", "args": ("500", "0"), "walltime_s": 900}
    request = RunRequest(user="alice", jobid=7, roles=roles, location=location, **script, **fields)
    return world.system.start_run(to_builtins(request))


def settled(world, reply):
    number = reply["group"]["id"]
    world.until(lambda: world.group(number)["phase"] in ("running", "terminated"))
    return world.group(number)


def test_each_role_gets_its_image_and_the_script_their_nodes(world):
    settled(world, start(world))
    booted = [world.rack.story(name)[-1] for name in ("n1", "n2", "n3")]
    assert booted == ["boot-experimental", "boot-default", "boot-default"]
    access = world.called_by("alice", "system").get_access(7)
    assert access["roles"] == {"server": ["n1"], "load-client": ["n2", "n3"]}
    assert access["env"]["COBALT_ROLE_LOAD_CLIENT"] == "n2 n3"


def test_a_spare_has_what_the_role_needs_and_takes_its_place(world):
    world.rack.faults["n1"] = "dead"
    assert settled(world, start(world))["phase"] == "running"
    assert world.called_by("alice", "system").get_access(7)["roles"]["server"] == ["n4"]
    assert world.rack.story("n4")[-1] == "boot-experimental"


def test_a_spare_is_alike_too(world):
    world.rack.faults["n1"] = "dead"
    settled(world, start(world, roles=(), location=("n1",), alike=("disk",)))
    assert world.node("n4")["jobid"] == 7


def test_a_role_whose_image_works_does_not_get_the_others_nodes_blamed(world):
    roles = NodeRole("server", 1, image="broken"), ROLES[1]
    assert settled(world, start(world, roles))["reason"].startswith("image broken does not work")
    assert world.quarantined() == []


def test_a_missing_image_of_a_role_is_named(world):
    assert "image gone" in start(world, (NodeRole("all", 3, image="gone"),))["missing"]


def test_the_nodes_must_be_as_many_as_the_roles_ask_for(world):
    assert "as many as its roles" in start(world, location=("n1", "n2"))["taken"]
