"""How much is written for a job."""

from collections import Counter

import pytest

from cobaltlike.component.store.database import Database


@pytest.fixture
def commits(monkeypatch):
    """The file and the text of each commit, in any daemon."""
    seen, commit = [], Database.commit

    def noted(database, rows):
        seen.append((database.path.stem, rows))
        commit(database, rows)

    monkeypatch.setattr(Database, "commit", noted)
    return seen


def test_a_lone_job_on_a_warm_node_takes_twelve_commits(make_world, commits):
    world = make_world(rebuild="image-change")
    world.reach(world.submit(), "done")
    world.wait(10)
    commits.clear()
    world.reach(world.submit(), "done")
    world.wait(10)
    assert Counter(daemon for daemon, _ in commits) == {"queue-manager": 6, "system": 6}


def test_each_daemon_writes_a_script_once_and_an_environment_again_for_history(world, commits):
    jobid = world.submit(envs={"DATA": "large"}, script="c2NyaXB0", user_hold=True)
    world.queue_manager.set_jobs([{}], {"user_hold": False})
    world.reach(jobid, "done")
    once = ["queue-manager", "system"]
    assert [daemon for daemon, rows in commits if "c2NyaXB0" in rows] == once
    assert [daemon for daemon, rows in commits if "large" in rows] == [*once, "queue-manager"]


def test_an_altered_submission_outlasts_a_restart(world):
    jobid = world.submit(envs={"A": "1"}, user_hold=True)
    world.queue_manager.set_jobs([{}], {"envs": {"A": "2"}})
    world.queue_manager.set_jobs([{}], {"admin_hold": True})
    world.restart("queue-manager")
    wanted = {"jobid": jobid, "envs": {"A": "2"}, "user_hold": True, "admin_hold": True}
    assert world.queue_manager.get_jobs([wanted]) == [wanted]
