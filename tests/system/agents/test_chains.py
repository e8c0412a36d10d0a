"""Who fetches an image from whom."""

import pytest
from msgspec.structs import replace

from cobaltlike.component.auth.identity import Caller
from cobaltlike.system.agents.chains import SMALLEST_RELAYED


@pytest.fixture
def make(make_world):
    """Everybody may use debian, and only alice may use secret. Nodes take long over a write."""

    def make(size=SMALLEST_RELAYED, **options):
        world = make_world(settings="agent: {}", **options)
        world.image_store.shared.add("debian")
        for name in ("debian", "secret"):
            image = world.image_store.add(name)
            world.image_store.images[image.label] = replace(image, size=size)
        world.agents.seconds["write"] = 200
        return world

    return make


def task(world, name):
    """What the head would tell this node's agent now."""
    agents = world.agents
    report = agents.first_report(name, agents.tokens[name])
    return world.called_by(Caller.node(name), "system").poll_agent_task(report)


def relays(world, *names):
    return {name: task(world, name)["relay"] for name in names}


def sources(world, *names):
    found = relays(world, *names)
    return {n: [one.removesuffix(":8262") for one in found[n]["sources"]] for n in names}


def until_writing(world, *names):
    world.until(lambda: all("is writing" in world.node(name)["reason"] for name in names))


def on_standby_with(world, image, nodes):
    world.reach(world.submit(nodes, kernel=image), "done")
    world.until(
        lambda: sum("image ahead" in world.node(n)["reason"] for n in world.rack.macs) == nodes
    )


def test_a_chain_stays_within_a_switch_and_then_a_rack(make):
    world = make(nodes=0)
    places = {"a": "r1 s1", "b": "r2 s3", "c": "r1 s2", "d": "r1 s1", "e": "r2 s3", "f": "r1 s2"}
    for name, place in places.items():
        world.add_nodes([name], **dict(zip(("rack", "switch"), place.split(), strict=True)))
    world.submit(6, kernel="secret")
    until_writing(world, *places)
    before = sources(world, *places)
    nearest = {name: earlier[:1] for name, earlier in before.items()}
    assert nearest == {"a": [], "d": ["a"], "c": ["d"], "f": ["c"], "b": ["f"], "e": ["b"]}
    assert before["e"] == ["b", "f", "c"]
    names = {relay["chain"] for relay in relays(world, *places).values()}
    world.restart("system")
    assert sources(world, *reversed(places)) == before
    assert {relay["chain"] for relay in relays(world, *places).values()} == names


def test_nobody_follows_a_node_that_began_later(make):
    world = make(nodes=0)
    world.add_nodes(["a", "b"], switch="s1")
    world.add_nodes(["c"], switch="s2")
    world.agents.silent.add("a")
    world.submit(3, kernel="secret")
    until_writing(world, "b", "c")
    world.agents.silent.clear()
    until_writing(world, "a")
    assert sources(world, "a", "b", "c") == {"a": ["b", "c"], "b": [], "c": ["b"]}
    world.until(lambda: "is writing" not in world.node("b")["reason"] + world.node("c")["reason"])
    assert sources(world, "a") == {"a": []}


def test_two_runs_of_one_image_share_neither_nodes_nor_a_key(make):
    world = make()
    jobs = [world.submit(2, kernel="debian", by=user) for user in ("alice", "bob")]
    until_writing(world, *world.rack.macs)
    keys = set()
    for jobid in jobs:
        names = [name for name in world.rack.macs if str(world.node(name)["jobid"]) == str(jobid)]
        assert sources(world, *names) == {names[0]: [], names[1]: [names[0]]}
        (key,) = {relay["key"] for relay in relays(world, *names).values()}
        keys.add(key)
    assert len(keys) == 2


@pytest.mark.parametrize(("nodes", "size"), [(1, SMALLEST_RELAYED), (2, SMALLEST_RELAYED - 1)])
def test_one_node_and_a_small_image_need_no_chain(make, nodes, size):
    world = make(size, nodes=nodes)
    world.submit(nodes, kernel="debian")
    until_writing(world, "n1")
    assert relays(world, "n1") == {"n1": None}


def test_a_private_image_has_no_chain_on_standby(make):
    world = make(nodes=2)
    on_standby_with(world, "secret", 2)
    assert relays(world, "n1", "n2") == {"n1": None, "n2": None}


def test_a_job_takes_nodes_out_of_the_standby_chain_and_they_keep_their_task(make):
    world = make(nodes=4)
    on_standby_with(world, "debian", 4)
    before = {name: task(world, name) for name in world.rack.macs}
    assert sources(world, "n4") == {"n4": ["n3", "n2", "n1"]}
    world.submit(2, kernel="debian", by="bob", where="name in (n2, n4)")
    world.until(lambda: "is writing image" in world.node("n4")["reason"])
    assert sources(world, *before) == {"n1": [], "n3": ["n1"], "n2": [], "n4": ["n2"]}
    keys = {name: relay["key"] for name, relay in relays(world, *before).items()}
    assert keys["n1"] == keys["n3"] != keys["n2"] == keys["n4"]
    assert before["n4"]["relay"]["key"] not in keys.values()  # The job may find that one.
    for name, is_taken in {"n3": False, "n4": True}.items():
        now = task(world, name)
        assert (now["id"], now["is_paused"]) == (before[name]["id"], not is_taken)
