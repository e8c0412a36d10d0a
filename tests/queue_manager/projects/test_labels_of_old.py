"""What 0.1.0 stored, with free-text projects, before and after the site's first project."""

import json
import sqlite3
from contextlib import closing
from dataclasses import asdict

import pytest
from support import old_state
from support.busy import OWNER, BusyWorld

from cobaltlike.faults import Fault
from cobaltlike.forker.spool import spool_entries

OLD = old_state.FIXTURES / "0.1.0"
RUNNING, QUEUED, HELD, ARRAY = 1003, 1007, 1008, 1013
LABELS = {RUNNING: "demo", QUEUED: "Grant #7, étape 2", HELD: "demo", ARRAY: "optics"}


@pytest.fixture
def world(tmp_path, errors):
    """The stored job that has completed has the label demo, and so has a record of usage."""
    old_state.unpack(OLD, tmp_path)
    with closing(sqlite3.connect(tmp_path / "queue-manager.db")) as database, database:
        labelling = "UPDATE jobs SET record = json_set(record, '$.project', ?2) WHERE key = ?1"
        database.executemany(labelling, LABELS.items())
    reports = {slot.name: asdict(slot.report()) for slot in spool_entries(tmp_path / "spool")}
    with closing(BusyWorld(tmp_path)) as world:
        world.mailbox = []
        world.resume(json.loads((OLD / "outside.json").read_text()), reports)
        yield world


def labels(world):
    jobs = world.queue_manager.get_history([{"jobid": jobid, "project": "*"} for jobid in LABELS])
    return {job["jobid"]: job["project"] for job in jobs}


def test_labelled_jobs_and_their_usage_outlast_the_first_project(world):
    now = world.clock.seconds()
    used = world.queue_manager.get_usage(0, now - 1, ["project"])
    assert (labels(world), used[1]["project"], used[1]["jobs"]) == (LABELS, "demo", 2)
    world.queue_manager.add_project("optics", {"members": [OWNER]})
    world.restart("queue-manager")
    assert world.queue_manager.get_usage(0, now - 1, ["project"]) == used
    world.called_by(OWNER).set_jobs([{"jobid": HELD}], {"walltime": 25, "user_hold": False})
    for jobid in (QUEUED, HELD, ARRAY):
        assert world.reach(jobid, "done")["exit_status"] == 0
    assert labels(world) == LABELS
    with pytest.raises(Fault, match="there is no project 'demo'; nobody may charge optics"):
        world.submit(by=OWNER, project="demo")


def test_a_label_that_becomes_a_project_is_its_members_alone(world):
    reply = world.queue_manager.add_project("optics", {"members": ["daemon"]})
    why = "nobody is not a member of project optics"
    assert (reply["warnings"], world.job(ARRAY)["reason"]) == (
        [f"this holds 1 waiting job: {why}"],
        why,
    )
    world.called_by(OWNER).set_jobs([{"jobid": ARRAY}], {"project": None})
    assert world.reach(ARRAY, "done")["exit_status"] == 0
