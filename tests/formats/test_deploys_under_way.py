"""A node that version 0.1.0 was bringing up goes on from the step that it had reached."""

import json
import sqlite3
from contextlib import closing

import msgspec
import pytest

from cobaltlike.component.store.database import Database
from cobaltlike.model.nodes import Node
from cobaltlike.system.migrations import MIGRATIONS


def migrated(folder, record):
    Database(path := folder / "system.db", MIGRATIONS[:1]).close()
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "INSERT INTO nodes VALUES ('n1', ?)", [json.dumps({"name": "n1", **record})]
        )
    with closing(Database(path, MIGRATIONS)) as database:
        return msgspec.json.decode(database.record("nodes", "n1"), type=Node)


@pytest.mark.parametrize(
    ("phase", "action", "steps"),
    [
        ("checking", "boot-my-build-2", "check prologue"),
        ("cycling", "build-my-build-2", "power-off power-on build boot prologue"),
        ("cycling", "boot-my-build-2", "power-off power-on boot prologue"),
        ("powering", "build-my-build-2", "power-on build boot prologue"),
        ("building", "build-my-build-2", "build boot prologue"),
        ("booting", "boot-my-build-2", "boot prologue"),
        ("preparing", "boot-my-build-2", "prologue"),
        ("ready", "boot-my-build-2", ""),
    ],
)
def test_it_gets_the_steps_that_it_has_left(tmp_path, phase, action, steps):
    order = {"image": "my-build-2", "began": 1800000000.1234567, "must_fall": True, "ahead": True}
    node = migrated(tmp_path, {"phase": phase, "action": action, "order": order})
    assert (node.action, node.entry.image) == (action, "my-build-2")
    assert (node.deploy.steps, node.deploy.step) == (tuple(steps.split()), 0)
    assert node.deploy.began == order["began"]
    assert node.deploy.awaiting_reboot and node.deploy.predeploy


def test_every_renamed_field_keeps_its_value(tmp_path):
    old = {"turn": 7, "strikes": 2, "pristine": True, "unbuilt": True, "action": "memtest"}
    old |= {"claim": {"jobid": "1000", "ends": 5.5}}
    old |= {"order": {"image": "x", "began": 1, "obstacle": "deadline", "errand": "boot"}}
    old |= {"quarantine": {"reason": "dead", "test_due": 9, "of_power": True}}
    node = migrated(tmp_path, old)
    assert (node.revision, node.failure_count, node.unused, node.stale) == (7, 2, True, True)
    assert (node.action, node.allocation.ends, node.quarantine.kind) == ("memtest", 5.5, "power")
    assert (node.deploy.failure_kind, node.deploy.user_action) == ("deadline", "boot")
