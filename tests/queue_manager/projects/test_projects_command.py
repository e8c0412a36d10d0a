"""`cobaltlike projects`, and the methods behind it, on fake time."""

import json
import shlex
from datetime import datetime
from types import SimpleNamespace

import pytest
from support.accounts import books_of
from support.fakes import finish
from support.world import ADMIN

from cobaltlike.cli import main
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.model.projects import Project
from cobaltlike.queue_manager.projects import changes


@pytest.fixture
def projects(world, monkeypatch, capsys):
    def run(line="", status=0, by=ADMIN):
        def call(self, method, *arguments):
            return getattr(world.called_by(by), method)(*arguments)

        monkeypatch.setattr(Connection, "call", call)
        try:
            code = main.run("projects", "projects", shlex.split(line))
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, err
        return SimpleNamespace(out=out, err=err, rows=[row.split() for row in out.splitlines()[2:]])

    return run


def test_a_project_is_added_listed_changed_and_removed(projects, world):
    assert "has no projects" in projects().err
    flags = "--leads daemon --share 2.5 --max-nodes 8 --node-hours 100 --period 7 --ends 2030-06-30"
    added = projects(f"add optics --members nobody,@root,typo,@tpyo {flags}")
    assert added.err.splitlines() == [
        "projects: warning: there is no user typo",
        "projects: warning: there is no group tpyo",
    ]
    world.restart("queue-manager")
    (optics,) = json.loads(projects("--json", by="nobody").out)
    assert optics == optics | {
        "members": ["daemon", "nobody", "typo"],
        "groups": ["root", "tpyo"],
        "leads": ["daemon"],
        "share": 2.5,
        "ends": datetime(2030, 7, 1).timestamp(),
        "max_nodes": 8,
        "node_hours": 100,
        "period": 7 * 86400,
        "is_default": True,
    }
    projects("set optics --remove-members typo,@tpyo --ends never --node-hours none")
    projects("add robots --members nobody")
    projects("add zoo")
    assert [" ".join(row) for row in projects(by="nobody").rows] == [
        "optics * 2.5 - 8 nodes daemon daemon,nobody,@root",
        "robots + 1 - - - nobody",
        "zoo 1 - - - -",
    ]
    projects("default robots", by="nobody")
    projects("rm optics")
    assert [row[:2] for row in projects(by="nobody").rows] == [["robots", "*"], ["zoo", "1"]]


def test_leads_manage_the_members_and_nothing_else(site, projects):
    changed = projects("set optics --add-members dave,@root --remove-members bob", by="alice")
    assert changed.rows[0][-1] == "alice,dave,@root"
    assert projects("set optics --members erin", by="alice").rows[0][-1] == "alice,erin"
    before = projects().out
    for user, line in [
        ("erin", "set optics --add-members bob"),
        ("alice", "set robots --add-members alice"),
        ("alice", "add new"),
        ("alice", "rm optics"),
        ("alice", "default optics --user erin"),
        *(
            ("alice", f"set optics --add-members bob --{flag}")
            for flag in ("leads erin", "share 9", "ends never", "max-nodes 9", "period 1")
        ),
    ]:
        assert "permission denied" in projects(line, 1, by=user).err
    assert projects().out == before
    projects("set optics --ends 2020-01-01")
    assert "has ended" in projects("set optics --add-members bob", 1, by="alice").err


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("add optics", 1, "project optics already exists"),
        ("add 'a b'", 1, "'a b' is not a name"),
        ("add '*'", 1, "name is required"),
        ("add new --members 'a;b'", 1, "'a;b' is not a user name"),
        ("add new --members @", 1, "'' is not a user name"),
        ("add new --share 0", 1, "share: '0' is not from 0.001"),
        ("add new --share nan", 1, "share: 'nan' is not a number"),
        ("add new --share '*'", 1, "share: '*' has no meaning"),
        ("add new --max-nodes -1", 1, "max_nodes: '-1' is less than 0"),
        ("add new --ends soon", 2, "'soon' is not a time"),
        ("add new --ends 2027-02-30", 2, "out of range"),
        ("set optics", 2, "say what to change"),
        ("set optic --share 2", 1, "there is no project 'optic'; did you mean"),
        ("set optics --add-members x --node-hours many", 1, "'many' is not a number"),
        ("set optics --remove-members carol", 1, "carol is not among the members"),
        ("set optics --remove-members alice", 1, "alice leads project optics"),
        ("rm other", 1, "there is no project 'other'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(site, projects, line, status, words):
    before = projects("--json").out
    assert words in projects(line, status).err
    assert projects("--json").out == before


def test_an_unknown_key_is_not_passed_over(site):
    with pytest.raises(Fault, match=r"'max_node' cannot be set.*max_nodes"):
        site.queue_manager.set_project("optics", {"max_node": 3})


@pytest.mark.limit("Projects", "queue_manager.projects.changes.MAX_PROJECTS")
def test_the_number_of_projects(world):
    db, names = books_of(world), [f"p{number}" for number in range(changes.MAX_PROJECTS - 1)]
    finish(world.clock, db.write(lambda: [db.projects.put(name, Project(name)) for name in names]))
    world.queue_manager.add_project("last", {})
    with pytest.raises(Fault, match="limit of 1,000 projects"):
        world.queue_manager.add_project("more", {})


@pytest.mark.limit("Users and groups of a project", "queue_manager.projects.changes.MAX_MEMBERS")
def test_the_number_of_members(world):
    users = [f"u{number}" for number in range(changes.MAX_MEMBERS)]
    world.queue_manager.add_project("big", {"members": users})
    for updates in ({"add_groups": ["root"]}, {"members": [*users, "more"]}):
        with pytest.raises(Fault, match="limit of 1,000 users and groups"):
            world.queue_manager.set_project("big", updates)


@pytest.mark.limit("A project's share", "queue_manager.projects.changes.MAX_SHARE")
def test_the_size_of_a_share(world):
    world.queue_manager.add_project("big", {"share": changes.MAX_SHARE})
    with pytest.raises(Fault, match="limit of 1,000,000"):
        world.queue_manager.set_project("big", {"share": changes.MAX_SHARE + 1})
