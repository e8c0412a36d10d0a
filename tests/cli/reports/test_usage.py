import csv
import json
import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from support.accounts import kinds, read_logs
from support.lab import eventually

from cobaltlike.cli.common import job_history
from cobaltlike.cli.main import run
from cobaltlike.cli.reports import cqhist, usage
from cobaltlike.parsing.local_time import parse_past_moment


@pytest.fixture
def command(world, monkeypatch, capsys):
    """Runs a command in this process, against the world."""

    class Connection:
        def __init__(self, name, **options):
            pass

        def call(self, method, *arguments):
            return getattr(world.called_by("bob"), method)(*arguments)

    def command(name, *arguments, status=0):
        assert run(name, name, list(arguments)) == status
        return capsys.readouterr()

    for module in (usage, cqhist, job_history):
        monkeypatch.setattr(module, "Connection", Connection)
    monkeypatch.setattr(usage.time, "time", world.clock.seconds)
    world.submit(2, 900, project="=cmd|'/c calc'!A1; @x")
    world.submit(1, 450, 3, by="bob")
    world.reach(1000, "done")
    return command


@pytest.mark.parametrize(
    ("text", "wall"),
    [
        ("2d", "2027-03-08 12:00"),
        ("1h30m", "2027-03-10 10:30"),
        ("Yesterday", "2027-03-09 00:00"),
        ("today", "2027-03-10 00:00"),
        ("9:15", "2027-03-10 09:15"),
        ("2027-2", "2027-02-01 00:00"),
        ("20270102", "2027-01-02 00:00"),
    ],
)
def test_a_period_is_named_as_people_do(text, wall):
    now = datetime(2027, 3, 10, 12, tzinfo=(zone := ZoneInfo("Europe/Stockholm"))).timestamp()
    expected = datetime.fromisoformat(wall).replace(tzinfo=zone).timestamp()
    assert parse_past_moment(text, now, zone) == expected


def test_usage_as_a_table_and_as_json(command):
    lines = [line.split() for line in command("usage").out.splitlines()]
    assert lines[2] == ["User", "Jobs", "NodeHours", "Running", "Building", "Requeued"]
    assert lines[4] == ["alice", "1", "0.57", "0.50", "0.07", "0.00"]
    assert lines[6][:2] == ["(total)", "2"]
    report = json.loads(command("usage", "--by=node", "--since=180s", "--json").out)
    assert [(row["node"], row["node_hours"]) for row in report["rows"]] == [
        ("n1", 0.05),
        ("n2", 0.05),
    ]
    assert "did you mean 'node'" in command("usage", "--by", "nodes", status=1).err


def test_no_cell_of_the_csv_is_a_formula(command):
    rows = list(csv.DictReader(command("usage", "--by", "project,user", "--csv").out.splitlines()))
    assert [(row["project"], row["user"], row["running_hours"]) for row in rows] == [
        ("", "bob", "0.125000"),
        ("'=cmd|'/c calc'!A1;' @x", "alice", "0.500000"),
    ]


def test_usage_says_when_history_does_not_reach_back(command, world, monkeypatch):
    kept_since = world.clock.seconds() - 600
    monkeypatch.setattr("cobaltlike.queue_manager.history.usage.kept_since", lambda db: kept_since)
    assert "are no longer kept" in command("usage", "--csv").err
    assert command("usage", "--since=5m").err == ""


def test_cqhist_has_cobalts_columns_in_the_order_of_the_ends(command):
    assert re.sub(r"\d{4}-\S+ \S+", "D" * 19, command("cqhist").out).splitlines() == [
        "Cobalt queue history (2 jobs):",
        "-" * 78,
        "EndTime               JobID User     Queue      Procs   Mode RunTime  Exit",
        "DDDDDDDDDDDDDDDDDDD    1001 bob      default        1 script 00:07:30    3",
        "DDDDDDDDDDDDDDDDDDD    1000 alice    default        2 script 00:15:00    0",
    ]
    cells = command("cqhist", "-l", "-u", "bob", "--noheader").out.split()
    assert cells[2:5] + cells[6:] == [
        *("1001", "bob", "00:20:00", "00:07:30", "default"),
        *("1", "script", "n3", "default", "N/A", "3"),
    ]


@pytest.mark.first_case
@pytest.mark.parametrize(
    ("arguments", "ids"), [("-n 1", [1000]), ("-n 0", [1001, 1000]), ("-q other", [])]
)
def test_cqhist_selects(command, arguments, ids):
    jobs = json.loads(command("cqhist", "--json", *arguments.split()).out)
    assert [job["jobid"] for job in jobs] == ids


@pytest.mark.real
def test_a_lab_that_is_killed_again_and_again_accounts_for_each_job_once(make_lab):
    lab, ids = make_lab(), []
    folder = lab.folder / "state" / "accounting"
    for _ in range(3):
        ids += [lab.submit() for _ in range(4)]
        eventually(lambda last=str(ids[-1]): last in {r.subject for r in read_logs(folder)})
        lab.kill("queue-manager")
    eventually(lambda: kinds(read_logs(folder)).split().count("E") == len(ids))
    found = read_logs(folder)
    assert {kinds(r for r in found if r.subject == str(jobid)) for jobid in ids} == {"Q S TS TE E"}
    assert json.loads(lab.run("cobaltlike", "usage", "--json").stdout)["total"]["jobs"] == len(ids)
    assert len(lab.run("cqhist", "--noheader").stdout.splitlines()) == len(ids)


@pytest.mark.parametrize("rows", ["-1", "many", "1.5"])
def test_cqhist_refuses_what_is_no_number_of_rows(rows, capsys):
    with pytest.raises(SystemExit, match="2"):
        run("cqhist", "cqhist", ["-n", rows])
    assert f"'{rows}' is not a number of jobs, or 0 for all" in capsys.readouterr().err
