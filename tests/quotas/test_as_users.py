"""Each rule of the quotas from both sides, by three Unix users, on the socket and over TLS."""

import time

import pytest
from support.project_lab import NEEDS_ROOT, ROUTES, ProjectLab

pytestmark = NEEDS_ROOT
LONG = {"body": "sleep 600"}


@pytest.fixture(scope="module")
def whole_lab():
    with ProjectLab("--nodes=6", "--set=scheduler.user_reservations.max_nodes=4") as lab:
        lab.run("cqadm", "--addq", "--start", "other")
        lab.run("nodeadm", "--queue", "default:other", "node[01-06]")
        yield lab


@pytest.fixture
def lab(whole_lab):
    yield whole_lab
    manager = whole_lab.queue_manager
    lifted = dict.fromkeys(["max_nodes", "max_jobs", "node_hours"], "default")
    manager.del_jobs([{"jobid": "*"}], True)
    manager.set_quotas(["*", "ann", "bob", "cat"], lifted)
    for project in ("optics", "robots"):
        manager.set_project(project, lifted)
    until(lambda: not manager.get_jobs([{"jobid": "*"}]))


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def runs(lab, jobid):
    until(lambda: lab.queue_manager.get_jobs([{"jobid": int(jobid), "state": "running"}]))


def why(user, jobid):
    return user.run("cobaltlike", "why", jobid).stdout


@pytest.mark.parametrize("route", [pytest.param("socket", marks=pytest.mark.slow), "tls"])
def test_nodes_at_once(lab, route):
    ann, bob, cat = lab.users(route)
    assert "permission denied" in ann.refusal("cobaltlike", "quota", "set", "ann", "--max-nodes=9")
    assert "permission denied" in ann.refusal(  # Not even as its lead.
        "cobaltlike", "projects", "set", "optics", "--max-nodes=9"
    )
    lab.run("cobaltlike", "quota", "set", "--default", "--max-nodes=2")
    lab.run("cobaltlike", "projects", "set", "optics", "--max-nodes=3")
    assert "the quota of user ann is 2 nodes" in ann.refusal("qsub", "-n3", "-t5", "/bin/true")
    runs(lab, ann.qsub("-n", 2, **LONG))
    assert "user ann is 2 nodes at once" in why(ann, ann.qsub("-q", "other"))
    waiting = bob.qsub("-n", 2, **LONG)
    assert "project optics is 3 nodes at once" in why(bob, waiting)
    bob.run("qalter", "-A", "robots", waiting)
    runs(lab, waiting)
    runs(lab, cat.qsub("-n", 2, **LONG))
    rows = {row["name"]: row["nodes"] for row in bob.json("cobaltlike", "quota")}
    assert rows == {
        "bob": {"used": 2, "limit": 2, "left": 0},
        "optics": {"used": 2, "limit": 3, "left": 1},
        "robots": {"used": 4, "limit": None, "left": None},
    }


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_jobs_in_the_queue(lab, route):
    ann, bob, cat = lab.users(route)
    lab.run("cobaltlike", "projects", "set", "optics", "--max-jobs=3")
    lab.run("cobaltlike", "quota", "set", "cat", "--max-jobs=1")
    ann.qsub("-h", "--array", "1-2")
    array = "qsub", "-n1", "-t5", "--array", "1-2", "/bin/true"
    assert "project optics is 3 jobs in the queue, and this would make 4" in bob.refusal(*array)
    bob.run("qmove", "other", bob.qsub("-h"))
    assert "3 jobs" in bob.refusal("qalter", "-A", "optics", bob.qsub("-h", "-A", "robots"))
    cat.qsub("-h")
    assert "user cat is 1 job" in cat.refusal("qsub", "-n1", "-t5", "-q", "other", "/bin/true")
    cat.qsub("-h", "--preemptable")


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_node_hours(lab, route):
    ann, bob, cat = lab.users(route)
    lab.run("cobaltlike", "projects", "set", "robots", "--node-hours=3.5", "--period=7")
    assert "needs 4 node hours" in cat.refusal("qsub", "-n2", "-t2h", "/bin/true")
    runs(lab, jobid := cat.qsub("-t", "2h", **LONG))
    assert "3.5 node hours in 7d" in cat.refusal("cobaltlike", "extend", jobid, "4h")
    cat.run("cobaltlike", "extend", jobid, "30m")
    trial = bob.run("qsub", "--test-only", "-A", "robots", "-n1", "-t200", "/bin/true").stdout
    assert "project robots is 3.5 node hours in 7d" in trial and "should start at about" in trial
    waiting = bob.qsub("-A", "robots", "-t", "200", **LONG)
    runs(lab, ann.qsub("-t", "9h", **LONG))
    runs(lab, bob.qsub("-A", "robots", "-t", "9h", "--preemptable", **LONG))
    shown = bob.run("cobaltlike", "quota").stdout
    assert "Node hours in 7d" in shown and "Pre-emptable nodes" in shown and "Fair share" in shown
    assert "with 1 node hour left" in why(bob, waiting)
    cat.run("qdel", jobid)
    runs(lab, waiting)


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_reservations(lab, route):
    ann, bob, cat = lab.users(route)
    lab.run("cobaltlike", "projects", "set", "optics", "--max-nodes=2")

    def setres(name, count):
        return "setres", "-n", f"{name}-{route}", "-s", "now", "-d", 60, "--nodecount", count

    assert "project optics is 2 nodes at once" in ann.refusal(*setres("ann", 3))
    ann.run(*setres("ann", 2))
    assert f"reservation ann-{route} has 2" in bob.refusal(*setres("bob", 1))
    cat.run(*setres("cat", 1))
    runs(lab, inside := ann.qsub("-n", 2, "-q", f"R.ann-{route}", **LONG))
    waiting = bob.qsub(**LONG)
    assert f"with 2 taken (reservation ann-{route} has 2)" in why(bob, waiting)
    ann.run("qdel", inside)
    ann.run("releaseres", f"ann-{route}")
    cat.run("releaseres", f"cat-{route}")
    runs(lab, waiting)


@pytest.mark.slow
def test_an_admin_lists_and_removes_quotas(lab):
    lab.run("cobaltlike", "quota", "set", "--default", "--max-nodes=2")
    lab.run("cobaltlike", "quota", "set", "ann", "bob", "--max-nodes=5")
    lab.run("cobaltlike", "quota", "rm", "ann")
    lines = lab.users()[2].run("cobaltlike", "quota", "--all").stdout.splitlines()
    words = {line.split()[1]: line.split()[2:] for line in lines[2:]}
    assert words["(default)"][0] == "2" and words["bob"][:3] == ["0", "of", "5"]
    assert lab.users()[0].json("cobaltlike", "quota")[0]["nodes"]["limit"] == 2
