from support.accounts import records
from support.fakes import finish


def story(world, node):
    return [(r.kind, r.fields["reason"].strip('"')) for r in records(world, "system-", node)]


def test_a_node_goes_down_and_up(world):
    world.reach(world.submit(), "done")
    for _ in range(2):
        world.system.nodes_down(["n1"], None, "fan")
    world.system.nodes_up(["n1"])
    assert story(world, "n1") == [
        ("NU", "added"),
        ("ND", "taken down by root: fan"),
        ("NU", "put in service"),
    ]


def test_a_quarantine_counts_as_down(world):
    world.rack.faults["n1"] = "dead"
    world.reach(world.submit(), "done")
    del world.rack.faults["n1"]
    world.until(lambda: not world.quarantined())
    _, (down, why), up = story(world, "n1")
    assert (down, why.startswith("quarantined: "), up) == ("ND", True, ("NU", "left quarantine"))


def test_only_an_attributed_transaction_names_a_user(world):
    system = world.lives["system"].component
    parts = system._parts
    take_down = parts.inventory.take_down
    down = parts.accounting_log.on_behalf_of("ann", lambda: take_down(["n1"], "", ""))
    finish(world.clock, system.store.write(down))
    finish(world.clock, system.store.write(lambda: take_down(["n2"], "", "")))
    assert [record.fields.get("user") for record in records(world, "system-")[-2:]] == ["ann", None]


def test_an_admin_is_named(world):
    world.system.nodes_down(["n1"], "ann")
    world.system.nodes_up(["n1"], "bob")
    world.scheduler.add_reservations(
        [{"name": "r", "start": 2e9, "duration": 9, "nodecount": 1}], "cy"
    )
    assert [r.fields.get("user") for r in records(world, "system-", "n1")] == ["root", "ann", "bob"]
    assert records(world, "reservation-")[0].fields["requester"] == "cy"


def test_only_the_latest_reaped_groups_are_kept(world, monkeypatch):
    monkeypatch.setattr("cobaltlike.system.state.KEPT_REAPED", 2)
    for _ in range(4):
        world.reach(world.submit(), "done")
    world.restart("system")
    store = world.lives["system"].component.store
    keys = finish(world.clock, store.browse("SELECT key FROM reaped"))
    assert [key[:4] for (key,) in keys] == ["1002", "1003"]
