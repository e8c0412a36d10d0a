"""What holds for every provider, with a whole lab beside the real allocator."""

import json
import subprocess

import pytest
from support.allocators.htcondor import CondorPool
from support.allocators.oar import OarCluster
from support.allocators.pilot import PilotSite
from support.allocators.spalloc import SpallocServer
from support.lab import Lab, eventually

pytestmark = [pytest.mark.real, pytest.mark.timeout(1200)]

PATIENCE_S = 400


def case(kind, *marks):
    return pytest.param(kind, id=kind.driver, marks=[pytest.mark.xdist_group(kind.driver), *marks])


@pytest.fixture(
    scope="module", params=[*map(case, (SpallocServer, CondorPool, OarCluster, PilotSite))]
)
def far(request):
    far = request.param()
    try:
        far.start()
        provider = {"driver": far.driver, "poll_interval": "0.5s", **far.settings}
        far.lab = Lab(f"--set=system.providers.far={json.dumps(provider)}", nodes=1, beside=far)
        try:
            far.lab.start()
            far.lab.run("cqadm", "--addq", "--start", "--setq", "provider=far maxleased=999", "far")
            yield far
        finally:
            far.lab.close()
    finally:
        far.close()


@pytest.fixture
def site(far):
    """The lab. Whatever a test does, nothing is left at the allocator or on our list."""
    yield far.lab
    far.lab.queue_manager.del_jobs([{"jobid": "*"}], True)
    eventually(lambda: not far.lab.system.get_leases([{"is_over": False}]), PATIENCE_S)
    eventually(lambda: not far.listing(), 30)


@pytest.fixture
def active(far, pytestconfig):
    """For a test whose lease must become active, which takes a pilot a minute of both cores."""
    if far.driver == "pilot" and not pytestconfig.option.slow:
        pytest.skip("needs scripts/test --real --slow")


def submit(far, body, wish=None):
    return far.lab.submit(body, queue="far", user=far.lab.user, **wish or far.possible)


def reach(site, jobid, state):
    eventually(lambda: site.job(jobid)["state"] in (state, "done"), PATIENCE_S)
    assert site.job(jobid)["state"] == state, site.job(jobid)
    return site.job(jobid)


def lease_of(site, jobid):
    found = site.system.get_leases([{"jobid": jobid, "state": "*", "reason": "*", "handle": "*"}])
    return found[-1] if found else {"state": None, "reason": ""}


def start_waiting_job(far):
    """It marks each start, and runs until its file ID.end appears."""
    marks = far.lab.work / "$COBALT_JOBID"
    return submit(far, f"echo ran >>{marks}.ran; until [ -e {marks}.end ]; do sleep 0.1; done")


def finish(site, jobid):
    (site.work / f"{jobid}.end").touch()
    assert reach(site, jobid, "done")["outcome"] == "completed"
    assert (site.work / f"{jobid}.ran").read_text() == "ran\n"


def has_started(site, jobid):
    reach(site, jobid, "running")
    return eventually((site.work / f"{jobid}.ran").exists, PATIENCE_S)


def test_qsub_runs_a_job_on_the_lease(far, site):
    script = site.script("cat $COBALT_NODEFILE; echo warning >&2; exit 3")
    attrs = ":".join(f"{key}={value}" for key, value in far.possible["attrs"].items())
    flags = ["-q", "far", "-t", "5", "-n", far.possible["nodes"], "--attrs", attrs]
    jobid = int(site.run("qsub", *flags, script).stdout)
    job = reach(site, jobid, "done")
    assert (job["exit_status"], job["outcome"]) == (3, "failed")
    assert (site.work / f"{jobid}.output").read_text().split() == job["location"] != []
    assert (site.work / f"{jobid}.error").read_text() == "warning\n"
    assert " far " in site.run("cobaltlike", "leases", "--all").stdout.splitlines()[-1]
    nothing = site.run("cobaltlike", "leases", "--all", "--user", "stranger")
    assert nothing.stdout == ""
    assert nothing.stderr == "cobaltlike leases: no lease of stranger is on record\n"


def test_a_leased_job_runs_its_script_as_submitted(far, active, site):
    wait = "echo $1; cat $(dirname $0)/beside; until [ -e go ]; do sleep 0.1; done"
    script = site.script(wait)
    (site.work / "beside").write_text("beside\n")
    attrs = ":".join(f"{key}={value}" for key, value in far.possible["attrs"].items())
    flags = ["-q", "far", "-t", "5", "-n", far.possible["nodes"], "--attrs", attrs]
    jobid = int(site.run("qsub", "-h", *flags, script, "hunter2").stdout)
    script.unlink()
    site.run("qrls", jobid)
    reach(site, jobid, "running")
    output = site.work / f"{jobid}.output"
    eventually(lambda: output.exists() and output.read_text() == "hunter2\nbeside\n", PATIENCE_S)
    processes = subprocess.check_output(["ps", "-eww", "-o", "args"], text=True).splitlines()
    stand_ins = [line for line in processes if "-m cobaltlike.providers.pilot.exec_wrapper" in line]
    assert bool(stand_ins) == (far.driver == "pilot")
    assert "hunter2" not in "".join(stand_ins)
    (site.work / "go").touch()
    assert reach(site, jobid, "done")["outcome"] == "completed"
    assert not list(site.work.glob(".cobaltlike-*"))


def test_a_release_from_outside_ends_the_job_with_the_allocators_reason(far, active, site):
    jobid = start_waiting_job(far)
    assert has_started(site, jobid)
    assert far.listing()
    far.revoke()
    job = reach(site, jobid, "done")
    assert job["outcome"] == "failed"
    assert job["reason"].startswith("far ended the lease: ")
    assert "no reason" not in job["reason"]


def test_system_is_killed_just_after_the_request_and_while_it_is_active(far, active, site):
    jobid = start_waiting_job(far)
    eventually(far.listing, PATIENCE_S)
    site.kill("system")
    assert has_started(site, jobid)
    site.kill("system")
    assert far.listing()
    finish(site, jobid)
    assert len(site.system.get_leases([{"jobid": jobid}])) == 1


def test_an_allocator_that_is_down_and_back_costs_no_job(far, active, site):
    jobid = start_waiting_job(far)
    assert has_started(site, jobid)
    with far.outage():
        eventually(lambda: "cannot reach far" in lease_of(site, jobid)["reason"], PATIENCE_S)
        assert (site.job(jobid)["state"], lease_of(site, jobid)["state"]) == ("running", "active")
    eventually(lambda: lease_of(site, jobid)["reason"] == "far answers again", PATIENCE_S)
    finish(site, jobid)


def test_qdel_while_the_lease_is_pending(far, site):
    with far.crowded():
        jobid = start_waiting_job(far)
        eventually(lambda: lease_of(site, jobid)["state"] == "pending", PATIENCE_S)
        assert eventually(far.listing, PATIENCE_S)
        assert "waits for a lease from far" in site.run("cobaltlike", "why", jobid).stdout
        site.run("qdel", jobid)
        assert reach(site, jobid, "done")["outcome"] == "deleted"
        eventually(lambda: lease_of(site, jobid)["state"] == "released", PATIENCE_S)
    assert not (site.work / f"{jobid}.ran").exists()


def test_an_impossible_request_fails_with_a_reason(far, site):
    job = reach(site, jobid := submit(far, "true", far.impossible), "done")
    assert job["outcome"] == "failed"
    assert job["reason"].startswith(("far refused the request: ", "far ended the lease: "))
    assert len(site.system.get_leases([{"jobid": jobid}])) == 1


def test_a_full_lab_overflows_and_why_says_so(far, site):
    if far.driver != "htcondor":
        pytest.skip("one allocator is enough for this")
    site.run("cqadm", "--setq", "provider=far maxleased=1 overflow=1s", "default")
    site.reach(site.submit("sleep 1000", user=site.user, walltime=30), "running")
    jobid = int(site.run("qsub", "-t", "5", "--attrs", "overflow", site.script("sleep 99")).stdout)
    assert reach(site, jobid, "running")["location"] != ["node01"]
    assert f"Job {jobid} overflowed to far" in site.run("cobaltlike", "why", jobid).stdout
