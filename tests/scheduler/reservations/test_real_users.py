"""Three Unix users in two projects reserve nodes with the commands and from Python."""

import time
from datetime import datetime

import pytest
from support.lab import eventually
from support.project_lab import NEEDS_ROOT, ROUTES, ProjectLab

pytestmark = [NEEDS_ROOT, pytest.mark.parametrize("route", ROUTES), pytest.mark.slow]

_BOUNDS = {"max_nodes": 3, "max_duration": "2h", "max_ahead": "2d", "max_unused": "4s"}


@pytest.fixture(scope="module")
def lab():
    settings = (
        f"--set=scheduler.user_reservations.{key}={value}" for key, value in _BOUNDS.items()
    )
    with ProjectLab("--nodes=4", *settings) as lab:
        yield lab


@pytest.fixture(autouse=True)
def _afterwards(lab):
    yield
    lab.queue_manager.del_jobs([{"jobid": "*"}], True)
    lab.proxy("scheduler").release_reservations([{"name": "*"}])
    eventually(lambda: not lab.queue_manager.get_jobs([{"jobid": "*"}]))


def setres(name, *flags):
    return "setres", "-n", name, "-s", "+3h", "-d", "1h", "-N", 2, *flags


def test_bounds_and_ownership(lab, route):
    ann, bob, _ = lab.users(route)
    for flags, setting in [
        ("-N4", "max_nodes"),
        ("-d121", "max_duration"),
        ("-s+49h", "max_ahead"),
    ]:
        assert setting in ann.refusal(*setres("a", flags))
    (one,) = ann.json(*setres("a", "-N3", "-d120", "-s+47h", "--where", "name != node01"))
    assert (one["owner"], one["partitions"]) == ("ann", "node02:node03:node04")
    assert "does not exist" in ann.refusal(*setres("b", "--image", "nope"))
    ann.run(*setres("b", "--image", "experimental"))
    assert "max_per_user" in ann.refusal(*setres("c", "-s+9h"))
    assert "only admins" in bob.refusal(*setres("c", "-A", "optics", "--maintenance"))
    for command in [("setres", "-m", "-d", "5", "-n"), ("releaseres",), ("userres",)]:
        assert "not yours" in bob.refusal(*command, "b")
    assert ann.json("setres", "-m", "-n", "b", "-d", "5")[0]["duration"] == 300
    ann.run("releaseres", "a")
    ann.run("userres", "b")
    assert bob.json("showres") == []


def test_projects_and_the_queues_rules(lab, route):
    ann, bob, cat = lab.users(route)
    assert "not a member" in cat.refusal(*setres("p", "-A", "optics"))
    ann.run(*setres("p", "-A", "optics"))
    bob.qsub("-q", "R.p")
    assert "project optics" in cat.refusal("qsub", "-n1", "-t5", "-q", "R.p", "/bin/true")
    lab.queue_manager.set_queues([{"name": "default"}], {"groups": "builders", "maxtime": 60})
    try:
        assert "not among the groups" in ann.refusal(*setres("q", "-N1"))
        assert "maxtime" in cat.refusal(*setres("q", "-d61"))
        assert cat.json(*setres("q"))[0]["project"] == "robots"
        assert "not among the users" in bob.refusal("qsub", "-n1", "-t5", "-q", "R.q", "/bin/true")
    finally:
        lab.queue_manager.set_queues([{"name": "default"}], {"groups": None, "maxtime": None})


def test_a_projects_quota_holds_over_its_members_reservations(lab, route):
    _, bob, cat = lab.users(route)
    lab.queue_manager.set_project("robots", {"max_nodes": 3})
    try:
        cat.run(*setres("a"))
        assert "quota of project robots" in bob.refusal(*setres("b", "-A", "robots"))
        bob.run(*setres("b", "-A", "robots", "-N1"))
    finally:
        lab.queue_manager.set_project("robots", {"max_nodes": None})


def test_a_clash_and_the_calendar_name_the_start_that_fits_behind_the_jobs(lab, route):
    ann, _, cat = lab.users(route)
    running = cat.qsub("-n", 3, "-t", 60, body="sleep 600")
    lab.reach(running, "running")
    protected = cat.qsub("-n", 4, "-t", 60)
    assert f"job {running} may run" in ann.refusal(*setres("a", "-s", "now"))
    refusal = ann.refusal(*setres("a", "-s", "+70m"))
    assert f"job {protected} is promised" in refusal
    start = refusal.split("'")[-2]
    (period,) = ann.json("cobaltlike", "free", "-N2")["starts"]
    assert period["first"] == datetime.fromisoformat(start).timestamp() > time.time() + 7000
    assert f"-s '{start}' -d 1h -N 2" in ann.run("cobaltlike", "free", "-N2").stdout
    ann.run(*setres("a", "-s", start))


def test_an_unused_one_is_given_back_and_maintenance_goes_first(lab, route):
    ann, bob, cat = lab.users(route)
    filler = cat.qsub("-n", 4, "-t", 60, "--preemptable", body="sleep 600")
    lab.reach(filler, "running")
    ann.run(*setres(used := f"used-{route}"))
    jobid = ann.qsub("-q", f"R.{used}", body="sleep 600")
    ann.run("setres", "-m", "-n", used, "-s", "now")
    cat.run(*setres(idle := f"idle-{route}", "-s", "now"))
    lab.reach(jobid, "running")
    eventually(lambda: f"{idle} was given back" in cat.run("showres").stderr)
    assert [one["name"] for one in bob.json("showres")] == [used]
    done = lab.run("setres", "-n", "repair", "-s", "+30m", "-d", "1h", "--all", "--maintenance")
    assert f"overrides reservation '{used}'" in done.stderr
    assert f"your reservation {used} loses node" in ann.run("showres").stderr
    assert "maintenance" not in bob.run("showres").stderr


def test_from_python(lab, route):
    ann, _, cat = lab.users(route)
    program = """
from cobaltlike.client import Cluster, Fault

cluster = Cluster()
start = cluster.free(2, "1h", "+1h")[0].first
mine = cluster.reserve("py", 2, "1h", start, where="name != node01", image="experimental")
print(mine.hosts, mine.queue, mine.start == start)
mine = mine.change(nodes=1, duration=30)
print(mine.hosts, round(mine.end - mine.start), cluster.reservations() == [mine])
try:
    cluster.reserve("more", 3, "1h", start)
except Fault as fault:
    print("earliest start" in str(fault))
"""
    printed = "('node02', 'node03') R.py True\n('node02',) 1800 True\nTrue\n"
    assert ann.run("python", "-c", program).stdout == printed
    release = "from cobaltlike.client import Cluster; Cluster().reservations()[0].release()"
    assert (
        "not yours"
        in cat.run(
            "python", "-c", f"try: exec({release!r})\nexcept Exception as e: print(e)"
        ).stdout
    )
    ann.run("python", "-c", release)
    assert cat.json("showres") == []
