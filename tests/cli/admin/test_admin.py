"""The admins' commands and `call`. Their calls go to daemons on a fake clock."""

import json
import re
import shlex
import time
from collections import namedtuple

import pytest
from support.world import ADMIN

from cobaltlike.cli import main
from cobaltlike.client._connection import Connection

Done = namedtuple("Done", "status out err")


@pytest.fixture
def run(world, monkeypatch, capsys):
    usual_start = Connection.__init__

    def run(line, by=ADMIN):
        def start(self, component, *arguments, **options):
            usual_start(self, component, *arguments, **options)
            self.wire = world.called_by(by, component)

        monkeypatch.setattr(Connection, "__init__", start)
        name, *arguments = shlex.split(line)
        try:
            status = main.run(name, name, arguments)
        except SystemExit as exit:
            status = exit.code
        return Done(status, *capsys.readouterr())

    monkeypatch.setattr(Connection, "call", lambda self, name, *a: getattr(self.wire, name)(*a))
    monkeypatch.setattr(time, "time", world.clock.seconds)
    return run


def table(done):
    assert done.status == 0, done.err
    header, _, *rows = (re.split(r"  +", line) for line in done.out.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_schedctl_stops_and_starts_scheduling(world, run):
    assert run("schedctl --stop") == (0, "Job Scheduling: DISABLED\n", "")
    jobid = world.submit()
    world.wait(100)
    assert world.job(jobid)["state"] == "queued"
    assert json.loads(run("schedctl --status --json", by="bob").out) == {"enabled": False}
    assert run("schedctl --start", by="bob").status == 1
    assert run("schedctl --start").out == "Job Scheduling: ENABLED\n"
    world.reach(jobid, "running")
    assert "copy is not written" in run("schedctl --savestate copy").err


def test_schedctl_changes_scores_and_names_the_jobs_that_are_missing(world, run):
    def values(key):
        return [job[key] for job in world.queue_manager.get_jobs([{"jobid": "*", key: "*"}])]

    assert run("schedctl --score 1 '*'") == (1, "", "schedctl: no jobs matched\n")
    first, _ = world.submit(user_hold=True), world.submit(user_hold=True)
    assert run("schedctl --score 10 '*'").out == "updating scores for jobs: 1000, 1001\n"
    done = run(f"schedctl --score -3 --inherit 0.25 {first} 7")
    assert (done.status, done.err) == (1, "schedctl: there is no job 7 in the queue\n")
    assert json.loads(run("schedctl --score +1 1001 --json").out) == {"jobs": [1001]}
    assert (values("score"), values("dep_frac")[0]) == ([7, 11], 0.25)
    assert run("schedctl --reread-policy").status == 0


def test_nodelist_has_cobalts_columns_first(world, run):
    run("setres -n now -s now -d 60 n1")
    run("setres -n soon -s +90 -d 60 n2")
    first, second, *_ = table(run("nodelist"))
    assert list(first)[:4] == ["Host", "Queue", "State", "Backfill"]
    assert list(first.values())[:4] == ["n1", "default:R.now", "idle", "-"]
    assert (second["Queue"], second["Backfill"]) == ("default", "01:30:00")
    assert json.loads(run("nodelist n2 --json").out)[0]["free_until"] == time.time() + 5400
    assert run("nodelist --noheader n[3-4]").out.split()[0] == "n3"
    assert "Attributes : mac:02:00:00:00:00:03 power:rack" in run("nodeadm -b n4").out
    assert run("nodeadm --list_nstates").out == run("nodelist").out
    assert run("nodelist -d").err.startswith("verify_locations([])\n")
    world.kill("scheduler")
    assert table(run("nodelist"))[0]["Queue"] == "default"


def test_radm_adds_changes_and_removes_nodes(run):
    def shown():
        return list(table(run("rstat x1"))[0].values())[1:]

    assert run("radm --add x[1-2] --setattr 'rack:a gpu=2'").out == "x[1-2]: added, set rack gpu\n"
    assert shown() == ["default", "non-functional", "gpu:2 rack:a"]
    run("radm --func --remattr 'rack gpu' --setattr mac:02:00:00:00:99:01 x1")
    assert shown() == ["default", "non-schedulable", "mac:02:00:00:00:99:01"]
    run("""radm --sched --state blocked --queue a:b --remattr mac --setattr "'k:a b'" x1""")
    assert shown() == ["a:b", "blocked", "'k:a b'"]
    assert [node["name"] for node in json.loads(run("radm --remove x1,x2 --json").out)] == [
        "x1",
        "x2",
    ]
    assert len(json.loads(run("rstat --json").out)) == 4


def test_pstat_lists_groups_and_drops_those_that_have_ended(world, run):
    world.add_group(["n1", "n2"], seconds=5000, walltime=100)
    ended = world.add_group(["n3"])
    world.until(lambda: world.group(ended)["state"] == "terminated")
    assert [row["State"] for row in table(run("pstat", by="bob"))] == ["running", "terminated"]
    (row,) = table(run("pstat --wait"))
    assert list(row.items())[:4] == [
        ("Id", "1"),
        ("User", "alice"),
        ("State", "running"),
        ("Location", "n[1-2]"),
    ]
    assert json.loads(run("pstat --json").out)[0]["location"] == ["n1", "n2"]


def test_showres_has_cobalts_columns(run):
    run("setres -n a -s now -d 90s -u alice:bob -p n1:n2 --block_passthrough")
    run("setres -n b -s +25h -d 10:00:00 -c 7d -A proj n3")
    head, tail = ["Reservation", "Queue", "User", "Start", "Duration"], ["Remaining", "T-Minus"]
    place, more = ["Passthrough", "Partitions"], ["End Time", "Cycle Time"]
    ids = ["Project", "ResID", "CycleID"]
    assert list(table(run("showres"))[0]) == [*head, *place, *tail]
    assert list(table(run("showres -l"))[0]) == [*head, *more, *place, *tail]
    a, b = table(run("showres -x"))
    assert list(a) == [*head, *more, *place, *ids, *tail, "Image", "Zone"]
    keys = ["User", "Duration", "Cycle Time", *place, *ids, *tail]
    assert [[a[key], b[key]] for key in keys] == [
        *(["alice:bob", "None"], ["00:01:30", "10:00"], ["None", "7.0 days"]),
        *(["Blocked", "Allowed"], ["n[1-2]", "n3"], ["None", "proj"], ["1", "2"], ["-", "1"]),
        *(["00:01:30", "inactive"], ["active", "1d 01:00:00"]),
    ]
    assert table(run("showres --oldts a"))[0]["Start"] == time.ctime(time.time())


def test_setres_takes_cobalts_flags(run):
    assert run("setres --res_id 50 --cycle_id 7").status == 0
    (one,) = json.loads(run("setres -n a -s now -d 5 -c 60 -u alice n1 --json").out)
    assert (one["res_id"], one["cycle_id"]) == (50, 7)
    (later,) = json.loads(run("setres --modify_res -D -n a -u '*' --json").out)
    assert (later["start"] - one["start"], later["users"]) == (3600, None)
    assert run("setres --res_id 3").status == 1
    assert run("setres --res_id 3 --force_id").out == "the next res_id is 3\n"


def test_userres_gives_back_what_it_may_and_fails_for_the_rest(run):
    run("setres -n a -s now -d 5 -u bob n1")
    run("setres -n b -s now -d 5 -u alice n2")
    done = run("userres a b", by="alice")
    assert done == (1, "b: released\n", "userres: permission denied: reservation a is not yours\n")
    assert [one["name"] for one in json.loads(run("releaseres a --json").out)] == ["a"]
    assert table(run("showres")) == []


def test_call_takes_json_and_plain_words(run):
    done = run("""call system ping 1 -2.5 word '"3"' null NaN 007 n[1-2] '{"a": [true]}'""")
    assert json.loads(done.out) == [
        1,
        -2.5,
        "word",
        "3",
        None,
        "NaN",
        "007",
        "n[1-2]",
        {"a": [True]},
    ]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("schedctl", 2, "give --score"),
        ("schedctl --stop --score 1 1000", 2, "give --score"),
        ("schedctl --stop 1000", 2, "only --score and --inherit take jobs"),
        ("schedctl --score 1", 2, "name the jobs"),
        ("schedctl --score nan 1000", 2, "'nan' is not a number"),
        ("radm n1", 2, "say what to change"),
        ("radm --remove", 2, "name the nodes"),
        ("radm --remove n1!n1", 2, "names no node"),
        ("radm --remove --func n1", 2, "no other change"),
        ("radm --remove n[4-6]", 1, "there is no node n[5-6]"),
        ("radm --add x n1", 1, "node n1 already exists"),
        ("radm --setattr rack n1", 2, "'rack' is not KEY:VALUE"),
        ("radm --nonfunc --remattr gpu n1", 1, "no attribute 'gpu'; nothing was changed"),
        ("nodeadm --rebuild --reason x n1", 2, "--reason goes with --down or --up"),
        ("setres -s now", 2, "name the reservation"),
        ("setres --force_id", 2, "goes with --res_id"),
        ("setres --res_id 9 -n a", 2, "go with no reservation"),
        ("showres -l -x", 2, "not allowed with"),
        ("releaseres a", 1, "there is no reservation 'a'"),
        ("call system ping '[1,'", 2, "is not JSON"),
        pytest.param(f"call system ping {'[' * 100_000}", 2, "too deeply", id="nested"),
        ("call system pong", 1, "did you mean 'ping'?\n"),
        ("call scheduler set_res_id 0", 1, "must be 1 or more (fault 1000)"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(run, line, status, message):
    before, done = run("rstat"), run(line)
    assert (done.status, done.out, done.err.count("\n")) == (status, "", 1)
    assert message in done.err
    assert run("rstat") == before
