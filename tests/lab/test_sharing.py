"""Real Unix users, on the socket and over TLS, against the limits on calls and a pool's root."""

import subprocess

import pytest
import yaml
from support import tiny_images
from support.lab import PROGRAMS, eventually
from support.project_lab import NEEDS_ROOT, ROUTES, ProjectLab

pytestmark = [NEEDS_ROOT, pytest.mark.slow, pytest.mark.xdist_group("sharing")]

SETTINGS = {
    "system.agent.discover": "false",
    "system.pools.default.give_root": "false",
    "console.size": "1M",
    "calls.at_once": "1",
    "calls.share": "1%",
    "calls.burst": "0.2s",
    "calls.max_wait": "1s",
}
FLOOD = """
import sys, threading
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Unavailable

def flood():
    connection = Connection(sys.argv[1], patience_s=0)
    try:
        while True:
            connection.call("ping", [*range(5000)])
    except Unavailable as refusal:
        print(refusal, flush=True)

for _ in range(20):
    threading.Thread(target=flood, daemon=True).start()
sys.stdin.read()
"""
DAEMONS = ["queue-manager", "scheduler", "system", "image-store", "console", "service-location"]


@pytest.fixture(scope="module")
def lab():
    with ProjectLab(
        *(f"--set={key}={value}" for key, value in SETTINGS.items()), agent=True
    ) as lab:
        settings = yaml.safe_load((file := lab.folder / "cobaltlike.yaml").read_text())
        pools = settings["system"]["pools"]
        pools["open"] = pools["default"] | {"give_root": True}
        file.write_text(yaml.dump(settings))
        lab.kill("system")
        lab.run("cobaltlike", "radm", "--setattr", "pool:open", "node04")
        source = tiny_images.tarball(tiny_images.root_folder(lab.root / "os"), lab.root / "os.tar")
        source.chmod(0o644)
        lab.run("cobaltlike", "images", "add", "site", source)
        lab.run("cobaltlike", "images", "share", "site", "--all")
        lab.users()[0].run("cobaltlike", "images", "add", "mine", source)
        yield lab


@pytest.mark.parametrize("route", ROUTES)
def test_what_needs_root_runs_only_in_a_pool_that_gives_it(lab, route):
    ann = lab.users(route)[0]
    (ann.home / "data").write_text("#cloud-config\n")
    for flags, cause in (
        (["--image", "mine"], "starts only admins' images, and not mine@1"),
        (["--image", "site", "--user-data", "data"], "takes no user data"),
        (["--image", "site", "--kerneloptions", "single"], "takes no kernel options"),
    ):
        assert cause in ann.refusal("qsub", "-n2", "-t5", *flags, "/bin/true")
        assert lab.reach(int(ann.qsub(*flags)))["location"] == ["node04"]

    jobid = ann.qsub("--held", "-n2", "--image", "site", "--where", "pool = default")
    assert "takes no kernel options" in ann.refusal("qalter", "--kerneloptions", "single", jobid)
    ann.run("qdel", jobid)


@pytest.mark.parametrize("route", ROUTES)
def test_a_running_job_gets_no_root_there(lab, route):
    ann = lab.users(route)[0]
    jobid = ann.qsub("-n4", "--image", "site", body="sleep 600")
    lab.reach(int(jobid), "running")
    ann.run("cobaltlike", "ssh", jobid, "node02", "--", "true")
    for command in (
        ["ssh", "--root", jobid, "node02", "--", "true"],
        ["reimage", jobid, "node02", "--image", "mine"],
        ["images", "save", jobid, "node02", "saved"],
    ):
        assert "gives no root" in ann.refusal("cobaltlike", *command)
    ann.run("cobaltlike", "reimage", jobid, "node04", "--image", "mine")
    for node, may_type in (("node02", False), ("node04", True)):
        call = "cobaltlike", "call", "console"
        key = (
            ann.run(*call, "attach_console", node, "false")
            .stdout.split('"key": "')[1]
            .split('"')[0]
        )
        done = ann.run(*call, "write_console", node, f'"{key}"', '"DQ=="', check=False)
        assert (done.returncode == 0, "only watch" in done.stderr) == (may_type, not may_type)
    ann.run("qdel", jobid)
    lab.reach(int(jobid))


@pytest.mark.parametrize("daemon", DAEMONS)
@pytest.mark.parametrize("route", ROUTES)
def test_a_flood_is_slowed_and_refused_while_another_user_is_served(lab, route, daemon, tmp_path):
    """No other test may call as bob, since his share of 1% is soon used up."""
    _, bob, cat = lab.users(route)
    said = tmp_path / "said"
    command = [*cat._enter, PROGRAMS / "python", "-c", FLOOD, daemon]
    with (
        said.open("w") as output,
        subprocess.Popen(command, env=cat.env, stdin=subprocess.PIPE, stdout=output),
    ):
        eventually(lambda: bob.run("cobaltlike", "call", daemon, "ping") and said.read_text())
    assert "cat makes too many calls" in said.read_text()
    assert "slowing the calls of cat" in (lab.folder / f"log/{daemon}.log").read_text()
    assert "slowing the calls of bob" not in (lab.folder / f"log/{daemon}.log").read_text()
