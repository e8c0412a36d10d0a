"""The pilot provider, with the real RADICAL-Pilot. The daemons and the job have a user each."""

import json
import os
import pwd
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from support.allocators import Worker
from support.allocators.pilot import PilotSite
from support.lab import eventually

from cobaltlike.providers import LeaseRequest, LeaseStatus, Refused, Site, Unreachable

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("pilot"), pytest.mark.timeout(900)]

OWNER = "daemon"
ASK_HOLDER = """
import sys
from cobaltlike.providers.pilot.protocol import JsonSocket, address
line = JsonSocket.to(address(sys.argv[1]), None)
try:
    line.send(sys.argv[2])
    print(line.receive())
except ConnectionError:
    print("hung up")
"""


@pytest.fixture(scope="module")
def site():
    site = PilotSite()
    try:
        site.start()
        account = pwd.getpwnam(site.user).pw_uid
        (run := site.root / "run").mkdir()
        command = [sys.executable, "-m", "cobaltlike.forker", run, run, account, "no-root"]
        forker = site.namespace.start(*command)
        eventually((run / "forker.sock").exists)
        yield site
    finally:
        site.close()
    forker.wait()


@pytest.fixture
def start_worker(site):
    workers = []

    def start(keepalive_s=900, prefix="t-", **settings):
        ours = Site(prefix, keepalive_s, f"{site.env['HOME']}/{prefix}", str(site.root / "run"))
        name = "cobaltlike.providers.pilot:Pilot"
        workers.append(Worker(site, name, site.settings | settings, ours))
        return workers[-1]

    yield start
    for worker in workers:
        for handle in worker.find_ours():
            worker.release(handle)
            reaches(worker, handle, LeaseStatus.GONE)
        worker.close()
    assert site.listing() == []
    assert os.listdir(site.root / "run/spool") == []


@pytest.fixture
def work(site, request):
    (folder := site.root / f"work of {request.node.name}").mkdir()
    os.chown(folder, pwd.getpwnam(OWNER).pw_uid, -1)
    return folder


def wish(cwd="/", tag="t-1", user=OWNER, nodes=1, **attrs):
    return LeaseRequest(tag, user, nodes, 630, str(cwd), attrs=attrs)


def reaches(worker, handle, standing):
    def reached():
        time.sleep(0.2)
        with suppress(Unreachable):
            status = worker.poll(handle)
            assert status.standing in (standing, LeaseStatus.PENDING, LeaseStatus.ACTIVE), status
            return status if status.standing is standing else None

    return eventually(reached, 600)


def through(status, *argv):
    """The lease's command, with what the forker gives it."""
    job = json.dumps({"argv": argv, "contents": None, "tag": None})
    return ["bash", "-c", 'exec "$@" 3<<<"$0"', job, *status.through]


def start_job(site, status, work, body, *variables, stdin=subprocess.DEVNULL):
    """Its first line of output is the pid of `through`, as the namespace counts."""
    command = ["env", "-C", work, *variables, "sh", "-c", 'echo $$; exec "$@"', "sh"]
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    job = site.namespace.start(*command, *through(status, "sh", "-c", body), user=OWNER, **pipes)
    job.inner_pid = job.stdout.readline().strip()
    return job


def send(site, job, number):
    site.namespace.run("sh", "-c", f"kill -{number:d} {job.inner_pid}")


@pytest.mark.slow
def test_a_job_runs_as_a_task_with_its_data_and_services(site, start_worker, work):
    (work / "in put").mkdir()
    (work / "in put/a").write_text("staged\n")
    (work / "nodes").write_text("localhost\n")
    service = 'sh -c "cat $RP_PILOT_SANDBOX/data/a >served; id -un >>served"'
    attrs = {"stage_in": "in put > data", "stage_out": "result > out/$x", "services": service}
    worker = start_worker()
    handle = worker.request(wish(work, cpus="3", gpus="1", memory="100", **attrs))
    assert reaches(worker, handle, LeaseStatus.ACTIVE).hosts == ("localhost",)

    worker = start_worker()  # It carries on from the tag alone.
    assert worker.find_ours() == {handle: "t-1"}
    assert site.listing() == ["t-1"]
    status = worker.poll(handle)
    body = """
        id -un; pwd; echo "$ODD $RP_CORES_PER_RANK $RP_GPUS_PER_RANK"; cat - "$COBALT_NODEFILE"
        echo oops >&2; cp "$RP_PILOT_SANDBOX/data/a" "$RP_PILOT_SANDBOX/result"; exit 3
    """
    variables = ["ODD=$(id) `id` \"'", f"COBALT_NODEFILE={work}/nodes", "PYTHONHOME=/nowhere"]
    with (work / "in put/a").open() as stdin:
        job = start_job(site, status, work, body, *variables, stdin=stdin)
    assert job.wait() == 3
    assert job.stdout.read() == f"{OWNER}\n{work}\n$(id) `id` \"' 3 1\nstaged\nlocalhost\n"
    assert job.stderr.read() == "oops\n"
    assert (work / "out/$x").read_text() == "staged\n"
    eventually(lambda: (work / "served").read_text() == f"staged\n{OWNER}\n")

    body = "trap 'sleep 1; echo tidy; exit 7' TERM; echo live; sleep 600 & wait"
    job = start_job(site, status, work, body)
    assert job.stdout.readline() == "live\n"
    with site.outage(), pytest.raises(Unreachable, match="does not answer"):
        worker.poll(handle)
    send(site, job, signal.SIGTERM)
    assert (job.wait(), job.stdout.read()) == (7, "tidy\n")

    job = start_job(site, status, work, "echo $$; exec sleep 600")
    script = job.stdout.readline().strip()
    send(site, job, signal.SIGKILL)
    eventually(lambda: site.namespace.run("test", "-e", f"/proc/{script}", check=False).returncode)

    stranger = site.namespace.start(*through(status, "true"), user=site.user, stderr=-1)
    assert b"another user listens" in stranger.communicate()[1]
    for user, word in (("bin", "status"), (site.user, "run")):
        asked = [sys.executable, "-c", ASK_HOLDER, status.through[-1], word]
        assert site.namespace.run(*asked, user=user).stdout == "hung up\n"

    worker.extend(handle, 660)
    with pytest.raises(Refused, match="cannot be extended, and this one has 11m in all"):
        worker.extend(handle, 661)
    worker.release(handle)
    assert reaches(worker, handle, LeaseStatus.GONE).reason == "the pilot was released"
    assert not [*site.root.glob(f"{OWNER}/**/{status.through[-1]}")]
    assert site.calls_outwards() == []


@pytest.mark.slow
def test_a_killed_pilot_gives_up_its_outputs_and_its_reason(site, start_worker, work):
    worker = start_worker()
    handle = worker.request(wish(work, "t-killed", stage_out="part"))
    status = reaches(worker, handle, LeaseStatus.ACTIVE)
    job = start_job(site, status, work, 'echo half >"$RP_PILOT_SANDBOX/part"; echo on; sleep 600')
    assert job.stdout.readline() == "on\n"
    site.revoke()
    gone = reaches(worker, handle, LeaseStatus.GONE)
    assert gone.reason.startswith("the pilot is FAILED")
    assert not gone.final
    assert (work / "part").read_text() == "half\n"
    assert job.stderr.readline().startswith("cobaltlike: ")
    assert job.poll() is None  # It leaves the verdict to the daemon.
    send(site, job, signal.SIGTERM)
    assert job.wait() == 255


@pytest.mark.slow
def test_profiles_are_fetched_and_a_missing_output_keeps_the_sandbox(site, start_worker, work):
    worker = start_worker()
    handle = worker.request(wish(work, "t-profiled", profile="true", stage_out="forgotten"))
    job = start_job(site, reaches(worker, handle, LeaseStatus.ACTIVE), work, "true")
    assert job.wait() == 1
    assert "cannot stage out forgotten: No such file or directory" in job.stderr.read()
    worker.release(handle)
    reaches(worker, handle, LeaseStatus.GONE)
    (profiles,) = work.glob("t-profiled.*.profiles")
    assert "exec_start" in (profiles / "pilot.0000/task.000000/task.000000.prof").read_text()
    assert (profiles / "pmgr.0000.prof").stat().st_size
    assert [*site.root.glob(f"{OWNER}/radical.pilot.sandbox/t-profiled.*")]


@pytest.mark.slow
def test_a_service_that_fails_ends_the_pilot_for_good(start_worker, work):
    worker = start_worker()
    handle = worker.request(wish(work, "t-served", services="./missing --flag"))
    gone = reaches(worker, handle, LeaseStatus.GONE)
    assert gone.reason.startswith("the service ./missing exited with status 127; see ")
    assert gone.final


@pytest.mark.slow
def test_an_agent_that_fails_gives_its_reason(start_worker, work):
    """The site's own resource has only the cores that this host really has."""
    endpoints = {
        "job_manager_endpoint": "fork://localhost",
        "filesystem_endpoint": "file://localhost",
    }
    resource = {
        "default_schema": "local",
        "schemas": {"local": endpoints},
        "resource_manager": "FORK",
        "launch_methods": {"order": ["FORK"], "FORK": {}},
        "virtenv_mode": "local",
        "cores_per_node": 9999,
    }
    (file := work / "resource.json").write_text(json.dumps({"small": resource}))
    site = {"resource": "campus.small", "resource_file": file, "cpus_per_node": 9999}
    worker = start_worker(**site, sandbox="$HOME/scratch")
    handle = worker.request(wish(tag="t-large"))
    reason = reaches(worker, handle, LeaseStatus.GONE).reason
    assert reason.startswith("the pilot is FAILED: RuntimeError: insufficient cores found")
    assert [*work.parent.glob(f"{OWNER}/scratch/radical.pilot.sandbox/t-large.*")]


@pytest.mark.slow
def test_a_queued_pilot_is_cancelled(site, start_worker):
    worker = start_worker()
    with site.crowded():
        handle = worker.request(wish(tag="t-queued"))
        eventually(lambda: time.sleep(0.2) or "queued" in worker.poll(handle).reason, 600)
        worker.release(handle)
        assert reaches(worker, handle, LeaseStatus.GONE).reason == "the pilot was released"
        assert site.listing() == []


def test_a_pilot_ends_when_renewals_stop(site, start_worker):
    worker, hasty = start_worker(), start_worker(keepalive_s=1)
    with site.crowded():
        handle = worker.request(wish())
        hasty.renew(renewed := worker.request(wish(tag="t-2")))
        for lapsed in (renewed, hasty.request(wish(tag="t-3"))):
            gone = reaches(worker, lapsed, LeaseStatus.GONE)
            assert gone.reason == "the pilot was not renewed in time"
        worker.renew(renewed)
        assert worker.request(wish()) == handle
        assert worker.find_ours() == {handle: "t-1"}
        assert start_worker(prefix="other-").find_ours() == {}
        assert site.listing() == ["t-1"]
        site.revoke()
        assert "SIGTERM" in reaches(worker, handle, LeaseStatus.GONE).reason


@pytest.mark.parametrize(
    ("settings", "changes", "reason"),
    [
        ({}, PilotSite().impossible["attrs"], "cannot stage in /no/such/input"),
        ({}, {"user": "root"}, "jobs may not run as root"),
        ({}, {"user": "bin"}, "cannot make /bin/.radical"),
        ({"resource": "local.localhots"}, {}, "did you mean 'local.localhost'?"),
        ({"resource_file": "/no/such.json"}, {}, "cannot read the definition of local.localhost"),
        ({"access_schema": "ssh"}, {}, "'ssh' of local.localhost is a remote one"),
        ({"cpus_per_node": 2}, {"nodes": 4}, "would give 1 node, not 4; the settings cpus_per"),
        ({"cpus_per_node": 9}, {}, "has 8 cpus, fewer than the setting cpus_per_node"),
    ],
)
def test_what_can_never_be_met_is_final(start_worker, settings, changes, reason):
    worker = start_worker(**settings)
    handle = worker.request(wish(**changes))
    gone = reaches(worker, handle, LeaseStatus.GONE)
    assert reason in gone.reason
    assert gone.final
    assert worker.poll(handle) == gone


def test_a_forker_that_is_down_is_not_a_pilot_that_is_gone(site):
    ours = Site("t-", 60, site.env["HOME"], str(site.root))
    worker = Worker(site, "cobaltlike.providers.pilot:Pilot", {}, ours)
    with pytest.raises(Unreachable, match="the forker does not answer"):
        worker.poll("t-1")
    worker.close()
