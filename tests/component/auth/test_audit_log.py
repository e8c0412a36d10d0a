"""What the log says of an admin's calls."""

import pytest
from support.world import ADMIN

from cobaltlike.component.auth import audit_log


@pytest.fixture
def logged(monkeypatch):
    def logged(method, **arguments):
        lines = []
        monkeypatch.setattr(
            audit_log.audit_log, "info", lambda form, **v: lines.append(form.format(**v))
        )
        audit_log.record(ADMIN, method, arguments, "done")
        return lines[0]

    return logged


def test_lifting_a_restriction_is_not_taken_for_a_field_that_is_asked_for(logged):
    specs, updates = [{"name": "short", "state": "*"}], {"users": "*", "maxtime": None}
    line = logged("set_queues", specs=specs, updates=updates)
    assert "specs=[{'name': 'short'}], updates={'users': '*', 'maxtime': None}" in line


def test_a_job_shows_whose_it_is_however_large_and_nothing_private(logged):
    spec = {f"key{number}": "x" * 300 for number in range(300)}
    spec = {"envs": {"A": "s3cret"}, "path": "/s3cret", "submit_key": "s3cret", **spec}
    line = logged("add_jobs", specs=[spec | {"command": "/bin/id", "user": "ann"}])
    assert "specs=[{'user': 'ann', 'command': '/bin/id', " in line
    assert "s3cret" not in line
    assert len(line) < 11_000


def test_every_node_of_a_row_of_racks_is_named_and_a_longer_list_hides_no_reason(logged):
    names = [f"node{number:04}" for number in range(5000)]
    assert repr(names[:500]) in logged("nodes_down", node_list=names[:500])
    assert logged("nodes_down", node_list=names, reason="fan").endswith("..., reason='fan'): done")


def test_an_agents_token_stays_out_of_the_log(world, monkeypatch):
    calls = []
    monkeypatch.setattr(audit_log, "record", lambda caller, method, *_: calls.append(method))
    world.system.may_download("s3cret", "0" * 64, "127.0.0.1")
    world.system.nodes_down(["n1"])
    assert "nodes_down" in calls and "may_download" not in calls
