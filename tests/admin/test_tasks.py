"""The commands of docs/tasks.rst, in a lab."""

import getpass
import json
import re
import subprocess
from textwrap import dedent

import pytest
from support.lab import PROGRAMS, Lab, eventually
from support.tiny_images import root_folder, tarball

USER = getpass.getuser()


@pytest.fixture(scope="module")
def lab():
    lab = Lab("--set=system.kill_grace=1s", agent=True)
    try:
        lab.start()
        lab.env["PATH"] = f"{PROGRAMS}:{lab.env['PATH']}"
        lab.settle()
        yield lab
    finally:
        lab.close()


@pytest.fixture
def task(pytestconfig):
    """The blocks of commands under a heading, for this user and this job."""
    page = (pytestconfig.rootpath / "docs/tasks.rst").read_text()

    def blocks(title, jobid=1000):
        section = re.split(r"\n-{4,}\n", page.partition(f"\n{title}\n")[2])[0]
        section = re.sub(r"\bann\b", USER, section).replace("1000", str(jobid))
        return [dedent(block) for block in re.findall(r"::\n\n((?:    .*\n)+)", section)]

    return blocks


def begin(lab, script):
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.Popen(command, cwd=lab.work, env=lab.env, text=True, **pipes)


def finish(shell):
    said, complaints = shell.communicate(timeout=120)
    assert shell.returncode == 0, complaints
    return said


def follow(lab, script):
    return finish(begin(lab, script))


def running_on(lab, node):
    jobid = lab.submit("sleep 600", where=f"name = {node}")
    lab.reach(jobid, "running")
    return jobid


def nodes(lab, key):
    return {node["name"]: node[key] for node in json.loads(lab.run("nodelist", "--json").stdout)}


def test_add_a_user(lab, task):
    joining, leaving = task("Add a user")
    lab.queue_manager.add_project("optics", {})
    said = follow(lab, joining)
    assert re.search(r"Nodes at once +0 +8 +8", said) and "Project optics" in said
    jobid = lab.submit(user_hold=True)
    lab.run("cobaltlike", "token", "new")
    said = follow(lab, leaving)
    lab.reach(jobid)
    assert "revoked" in said and USER not in said.splitlines()[-1]
    lab.run("cobaltlike", "projects", "rm", "optics")


def test_stop_a_job(lab, task):
    jobid = running_on(lab, "node02")
    requeue, release, kill = task("Stop a job", jobid)[0].splitlines()
    for command, state in ((requeue, "admin_hold"), (release, "running"), (kill, "done")):
        follow(lab, command)
        lab.reach(jobid, state)
    assert "it floods the file server" in lab.job(jobid)["reason"]


def test_swap_a_board(lab, task):
    before, after = task("Swap a board")
    jobid = running_on(lab, "node02")
    shell = begin(lab, before)
    assert f"job {jobid} keeps node02 until it ends" in shell.stderr.readline()
    assert (nodes(lab, "activity")["node02"], shell.poll()) == ("draining", None)
    lab.run("qdel", jobid)
    assert finish(shell) == "node02: down\noff: node02\n"
    assert lab.story("node02")[-1] == "off"
    # The lab cannot change a board, so the old one gets the other address.
    lab.run("radm", "--setattr", "mac:02:00:00:00:07:02", "node02")
    swapped_at = len(lab.story("node02"))
    assert "Simulated processor" in follow(lab, after)
    assert lab.reach(lab.submit(where="name = node02"))["exit_status"] == 0
    story = lab.story("node02")[swapped_at:]
    assert story.index("erase") < story.index("build-default")


def test_retire_an_image(lab, task, tmp_path):
    for name in ("old", "new"):
        lab.run(
            "cobaltlike",
            "images",
            "add",
            name,
            tarball(root_folder(tmp_path), tmp_path.with_suffix(".tar")),
        )
    lab.run("cobaltlike", "images", "share", "old", "--all")
    jobid = lab.submit(kernel="old", user_hold=True)
    looking, removing = task("Retire an image", jobid)
    assert re.search(rf"(?s)old is private.*{jobid} .* old@1", follow(lab, looking))
    assert follow(lab, removing).endswith("removed old@1\n")
    lab.run("qrls", jobid)
    assert lab.reach(jobid)["exit_status"] == 0


def test_drain_a_rack(lab, task):
    planning, draining, ending = task("Drain a rack")
    assert re.search(r"\(maintenance\) .* node\[01-04\]", follow(lab, planning))
    jobid = running_on(lab, "node03")
    shell = begin(lab, draining)
    assert f"job {jobid} keeps node03" in shell.stderr.readline()
    waiting = lab.submit()
    lab.run("qdel", jobid)
    assert finish(shell).endswith("off: node[01-04]\n")
    assert set(lab.phases().values()) == {"off"} and lab.story("node03")[-1] == "off"
    assert lab.job(waiting)["state"] == "queued"
    follow(lab, ending)
    assert lab.reach(waiting)["exit_status"] == 0
    eventually(lambda: set(nodes(lab, "state").values()) == {"idle"})
