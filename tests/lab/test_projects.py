"""The rules of projects, tried by three real users, on the socket and over TLS."""

import json

import pytest
from support import tiny_images
from support.lab import eventually
from support.project_lab import NEEDS_ROOT, ROUTES, ProjectLab

pytestmark = [pytest.mark.real, NEEDS_ROOT]
both_routes = pytest.mark.parametrize("route", ROUTES)
#: The routes differ only in how the caller is known, so CI takes one for the longer tests.
tls_in_ci = pytest.mark.parametrize(
    "route", [pytest.param("socket", marks=pytest.mark.slow), "tls"]
)
JOB = "-n", 1, "-t", 5, "/bin/true"


@pytest.fixture(scope="module")
def lab():
    with ProjectLab(nodes=2, agent=True) as lab:
        yield lab


@pytest.fixture(autouse=True)
def as_it_was(lab):
    yield
    lab.queue_manager.del_jobs([{}], True)
    lab.scheduler.release_reservations([{"name": "*"}])
    lab.queue_manager.set_project("optics", {"members": ["bob"], "ends": None})
    lab.queue_manager.set_default_project("optics", "bob")
    lab.set_builders("bob", "cat")


def field(lab, jobid, key):
    return lab.queue_manager.get_history([{"jobid": int(jobid), key: "*"}])[0][key]


@both_routes
def test_only_members_charge_a_project(lab, route):
    ann, bob, cat = lab.users(route)
    assert "cat is not a member of project optics" in cat.refusal("qsub", "-A", "optics", *JOB)
    assert "ann is not a member of project robots" in ann.refusal("qsub", "-A", "robots", *JOB)
    assert "there is no project 'fresh'" in bob.refusal("qsub", "-A", "fresh", *JOB)
    anns, bobs, cats = (user.qsub("-h") for user in (ann, bob, cat))
    assert "not a member" in ann.refusal("qalter", "-A", "robots", anns)
    bob.run("qalter", "-A", "robots", bobs)
    charged = [field(lab, jobid, "project") for jobid in (anns, bobs, cats)]
    assert charged == ["optics", "robots", "robots"]


@both_routes
def test_a_lead_manages_the_members_and_a_member_does_not(lab, route):
    ann, bob, cat = lab.users(route)
    command = "cobaltlike", "projects", "set", "optics"
    assert "permission denied" in bob.refusal(*command, "--add-members", "cat")
    assert "permission denied" in ann.refusal(*command, "--share", 9)
    jobid = bob.qsub("--begin", "+1h")
    done = ann.run(*command, "--add-members", "cat", "--remove-members", "bob")
    assert "this holds 1 waiting job" in done.stderr
    assert "bob is not a member of project optics" in bob.run("cobaltlike", "why", jobid).stdout
    cat.qsub("-h", "-A", "optics")


@tls_in_ci
def test_a_projects_reservation_is_for_its_members(lab, route):
    ann, bob, _ = lab.users(route)
    name = f"robots-{route}"
    lab.run("setres", "-n", name, "-s", "now", "-d", 60, "-A", "robots", "--nodecount", 2)
    assert "charged to project robots" in ann.refusal("qsub", "-q", f"R.{name}", *JOB)
    assert "permission denied" in ann.refusal("userres", name)
    jobid = bob.qsub("-q", f"R.{name}")
    assert (lab.reach(jobid)["exit_status"], field(lab, jobid, "project")) == (0, "robots")


@tls_in_ci
def test_a_projects_image_is_for_its_members(lab, route):
    ann, bob, cat = lab.users(route)
    name = f"lens-{route}"
    root = tiny_images.root_folder(lab.root / name / "root")
    ann.run("cobaltlike", "images", "add", name, tiny_images.tarball(root, root.parent / "a.tar"))
    shared = ann.run("cobaltlike", "images", "share", name, "--project", "optics")
    assert shared.stdout == f"{name} is shared with project optics\n"
    assert name in bob.run("cobaltlike", "images").stdout
    assert name not in cat.run("cobaltlike", "images").stdout
    assert name in cat.refusal("qsub", "--image", name, *JOB)
    assert lab.reach(bob.qsub("--image", name))["exit_status"] == 0
    usage = "cobaltlike", "usage", "--by", "image"
    assert name in ann.run(*usage).stdout
    assert name not in (hidden := cat.run(*usage).stdout) and "(private)" in hidden
    lab.queue_manager.set_project("optics", {"remove_members": ["bob"]})
    assert name in bob.refusal("qsub", "--image", name, *JOB)


@tls_in_ci
def test_defaults_groups_and_end_dates(lab, route):
    ann, bob, cat = lab.users(route)
    bob.run("cobaltlike", "projects", "default", "robots")
    assert "not a member" in cat.refusal("cobaltlike", "projects", "default", "optics")
    assert field(lab, bob.qsub("-h"), "project") == "robots"
    lab.set_builders("bob")
    assert "cat is not a member of project robots" in cat.refusal("qsub", "-A", "robots", *JOB)
    lab.queue_manager.set_project("optics", {"ends": 1e9})
    assert "project optics ended at" in ann.refusal("qsub", *JOB)


@pytest.mark.slow
def test_projects_and_holds_outlast_a_sigkill(lab):
    _, bob, _ = lab.users()
    jobid = bob.qsub("--begin", "+1h")
    lab.queue_manager.set_project("optics", {"remove_members": ["bob"]})
    before = lab.run("cobaltlike", "projects", "--json").stdout
    lab.kill("queue-manager")
    assert json.loads(before) == json.loads(lab.run("cobaltlike", "projects", "--json").stdout)
    assert lab.job(jobid)["state"] == "admin_hold"
    lab.queue_manager.set_project("optics", {"add_members": ["bob"]})
    eventually(lambda: lab.job(jobid)["state"] == "queued")
