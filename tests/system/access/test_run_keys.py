"""Who gets a run's keys."""

import pytest

from cobaltlike.faults import Fault
from cobaltlike.system.execution import process_groups


def test_an_entry_image_has_no_keys(world):
    world.reach(jobid := world.submit(), "running")
    assert "run_keys" not in world.called_by("alice", "system").get_access(jobid)
    assert world.forker.started[0].ssh is None


def test_each_run_has_its_own_keys_for_its_owner_alone(world, monkeypatch):
    monkeypatch.setattr(process_groups, "is_managed", lambda image: True)
    jobids = [world.submit(seconds=2000, walltime=100) for _ in range(2)]
    for jobid in jobids:
        world.reach(jobid, "running")
    answers = [world.called_by("alice", "system").get_access(jobid) for jobid in jobids]
    one, other = (answer["run_keys"] for answer in answers)
    assert one["user"] == "alice" and repr(answers[0]).count("BEGIN OPENSSH PRIVATE") == 1
    assert one["login_key"] != other["login_key"] and one["host_public"] != other["host_public"]
    assert {task.ssh["login_key"] for task in world.forker.started} == {
        one["login_key"],
        other["login_key"],
    }
    with pytest.raises(Fault, match="belongs to alice"):
        world.called_by("bob", "system").get_access(jobids[0])
    assert "PRIVATE" not in repr(world.system.get_process_groups([{"id": "*", "keys": "*"}]))


def test_a_reaped_group_keeps_no_keys(world, monkeypatch):
    def reap(self, groups):
        ended = original(self, groups)
        pairs.extend((group.keys, self.db.reaped.get(group.key).keys) for group in ended)
        return ended

    pairs, original = [], process_groups.ProcessGroups.reap
    monkeypatch.setattr(process_groups, "is_managed", lambda image: True)
    monkeypatch.setattr(process_groups.ProcessGroups, "reap", reap)
    world.reach(world.submit(), "done")
    world.until(lambda: pairs)
    assert pairs[0][0] is not None and pairs[0][1] is None
