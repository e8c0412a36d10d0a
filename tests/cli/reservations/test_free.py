"""The calendar of free times, and what users see of their reservations."""

import json
import shlex
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from support.reserving import allowing
from support.world import ADMIN

from cobaltlike.cli import main
from cobaltlike.cli.reservations.free import calendar
from cobaltlike.client import Cluster, Fault
from cobaltlike.client._connection import Connection


@pytest.fixture
def run(make_world, clock, monkeypatch, capsys):
    """It is 06:00 UTC on a Monday. The commands' calls go to daemons on a fake clock."""
    clock.advance(datetime(2031, 3, 3, 6, tzinfo=UTC).timestamp() - clock.seconds())
    world = make_world(scheduler=allowing(max_nodes=3, max_ahead="1d"))

    def run(line, by="alice"):
        run.caller = by
        name, *arguments = shlex.split(line)
        status = main.run(name, name, arguments)
        run.caller = "alice"
        return status, *capsys.readouterr()

    def call(connection, method, *arguments):
        return getattr(world.called_by(run.caller, connection._component), method)(*arguments)

    monkeypatch.setattr(Connection, "call", call)
    monkeypatch.setattr(time, "time", clock.seconds)
    monkeypatch.setenv("TZ", "UTC")
    assert run("setres -n course -s 12:00 -d 3:15 -N 3", by=ADMIN)[0] == 0
    return run


def test_the_calendar_and_the_command_that_it_offers(run):
    status, out, _ = run("free -N 2 -d 2h -s 11:00 --where 'name != n1'")
    assert status == 0
    assert out.splitlines()[2:5] == [
        "            0     3     6     9     12    15    18    21",
        "Mon Mar 03                        ........+#################",
        "Tue Mar 04  ############",
    ]
    command = out.splitlines()[-1].removeprefix("To take the first: ")
    assert command == "setres -n NAME -s '2031-03-03 15:15' -d 2h -N 2 --where 'name != n1'"
    assert run(command)[0] == 0


def test_json_and_what_cannot_be_had(run):
    assert len(json.loads(run("free -N 2 --json")[1])["starts"]) == 2
    assert "You cannot reserve this: a user may reserve 3 nodes" in run("free -N 4")[1]
    assert "may start 1d ahead at most" in run("free -s +2d")[1]
    assert "To take the first" in run("free -N 4 -s +2d", by=ADMIN)[1]
    assert run("free -N 5")[::2] == (
        1,
        "free: it needs 5 nodes, and queue default has 4 that are in service\n",
    )


def test_a_day_on_which_the_clocks_change_keeps_its_columns():
    zone = ZoneInfo("Europe/Stockholm")
    since, first, until = (
        datetime(2027, 3, 28, hour, tzinfo=zone).timestamp() for hour in (0, 9, 12)
    )
    _, line = calendar([{"first": first, "last": until}], since, until, zone)
    assert line == f"Sun Mar 28  {'.' * 18}{'#' * 6}"


def test_showres_tells_the_owner_alone(run):
    run("setres -n mine -s 18:00 -d 1h -N 1")
    run("releaseres mine", by=ADMIN)
    assert run("showres")[2].endswith(": your reservation mine was released by root\n")
    assert "mine was released by root" in run("setres -m -n mine -d 2h")[2]
    assert run("showres", by="bob")[2] == ""


def test_from_python(run):
    cluster = Cluster()
    with pytest.raises(Fault, match="earliest start that fits from then on is '2031-03-03 15:15'"):
        cluster.reserve("mine", 2, "1h", datetime(2031, 3, 3, 12, tzinfo=UTC))
    start = cluster.free(2, 60)[1].first
    old = cluster.reserve("mine", 2, 60, start, users=["bob"])
    assert (old.queue, old.end - start, old.users) == ("R.mine", 3600, ("alice", "bob"))
    assert len(old.change(nodes=1).hosts) == 1
    old.release()
    new = cluster.reserve("mine", 1, "10m")
    old.release()
    assert [one for one in cluster.reservations() if one.owner] == [new]
    with pytest.raises(Fault, match="3 nodes at most"):
        cluster.free(4, "1h")
