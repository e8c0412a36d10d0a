"""Pre-emption and an admin's reasons, as real users meet them."""

import subprocess
import sys

import pytest
from support.lab import PROGRAMS, eventually
from support.project_lab import NEEDS_ROOT, ROUTES, ProjectLab

pytestmark = NEEDS_ROOT

SAVES = """
echo "run $COBALT_RESTARTS"
trap 'echo "saved $COBALT_RESTARTS" >state; exit 0' TERM
[ "$COBALT_RESTARTS" = 0 ] || { echo done >state; exit; }
touch ~/ready.$COBALT_JOBID; sleep 100 & wait
"""
ALLOCATES = """
import sys, threading
from cobaltlike.client import AllocationLost, Cluster
nodes = Cluster().allocate(1, 5, preemptable=True).wait()
states = {"preempted": threading.Event(), "lost": threading.Event()}
nodes.on_state(lambda state: state in states and states[state].set())
print(nodes.id, flush=True)
assert states["preempted"].wait(30)
print(*(result.stdout for result in nodes.run("echo saved").values()), flush=True)
assert states["lost"].wait(30)
"""


@pytest.fixture(scope="module")
def lab():
    with ProjectLab("--set=queue_manager.preempt_grace=3s", nodes=2) as lab:
        yield lab


def ready(user, jobid):
    eventually((user.home / f"ready.{jobid}").exists)


def log_of(user, jobid):
    return (user.home / f"{jobid}.cobaltlog").read_text()


@pytest.mark.parametrize("route", ROUTES)
def test_only_a_preemptable_job_gives_way_and_none_of_its_work_is_lost(lab, route):
    ann, bob, _ = lab.users(route)
    (ann.home / "state").unlink(missing_ok=True)
    filler = ann.qsub("--preemptable", "--get", "state", body=SAVES)
    ordinary = bob.qsub("-A", "optics", body="touch ~/ready.$COBALT_JOBID; sleep 100")
    ready(ann, filler)
    ready(bob, ordinary)
    assert "is for admins" in bob.refusal("cqadm", "--preempt", filler)
    assert "not pre-emptable" in lab.run("cqadm", "--preempt", ordinary, check=False).stderr
    assert lab.run("cqadm", "--preempt", filler).stdout == f"job {filler} is being pre-empted\n"
    assert lab.reach(filler)["outcome"] == "completed"
    assert (ann.home / f"{filler}.output").read_text() == "run 0\nrun 1\n"
    assert (ann.home / f"state.preempted-{filler}-1").read_text() == "saved 0\n"
    assert (ann.home / "state").read_text() == "done\n"
    assert "pre-empted by root" in log_of(ann, filler)
    assert log_of(ann, filler).count("task completed normally") == 1

    assert "is for admins" in bob.refusal("cqadm", "--requeue", ordinary)
    lab.run("cqadm", "--requeue", "--hold", "--reason", "a new disk", ordinary)
    lab.reach(ordinary, "admin_hold")
    for command in (["qstat", "-fl"], ["cobaltlike", "why"], ["cobaltlike", "history"]):
        assert "stopped by root (a new disk)" in bob.run(*command, ordinary).stdout
    assert "belongs to bob" in ann.refusal("qdel", "--reason", "mine", ordinary)
    lab.run("cqadm", "--kill", "--reason", "term is over", ordinary)
    assert "deleted by root (term is over)" in bob.run("cobaltlike", "why", ordinary).stdout
    eventually(lambda: "deleted by root (term is over)" in log_of(bob, ordinary))
    assert "stopped by root (a new disk)" in log_of(bob, ordinary)


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_the_scheduler_ends_filler_for_an_ordinary_job_and_for_no_other(lab, route):
    ann, bob, cat = lab.users(route)
    assert "is for admins" in ann.refusal("cqadm", "--addq", route)
    lab.run("cqadm", "--addq", "--start", "--setq", "preemptable=true", route)
    lab.run("nodeadm", "--queue", f"default:{route}", *lab.phases())
    body = "touch ~/ready.$COBALT_JOBID; sleep 100"
    filler = ann.qsub("-q", route, "-n", 2, "--attrs", "on_preempt=end", body=body)
    ready(ann, filler)
    other = cat.qsub("--preemptable", "-h")
    cat.run("qrls", other)
    assert cat.json("cobaltlike", "why", other)["state"] == "queued"
    assert lab.job(filler)["state"] == "running"
    urgent = bob.qsub("-A", "optics")
    assert lab.reach(urgent)["outcome"] == "completed"
    assert lab.job(filler)["outcome"] == "preempted"
    assert f"pre-empted for job {urgent}" in ann.run("cobaltlike", "why", filler).stdout
    lab.reach(other)


@pytest.mark.slow
@pytest.mark.parametrize("daemon", ["queue-manager", "system", "forker"])
def test_a_checkpoint_reaches_the_next_run_through_a_daemons_death(lab, daemon):
    ann = lab.users()[0]
    (ann.home / "count").write_text("first\n")
    body = """trap 'sleep 1; echo saved >>count; exit 1' TERM
    [ "$COBALT_RESTARTS" = 0 ] || { echo last >>count; exit; }
    touch ~/ready.$COBALT_JOBID; sleep 100 & wait"""
    flags = "--attrs", "on_preempt=resume", "--put", "count", "--get", "count"
    jobid = ann.qsub("--preemptable", *flags, body=body)
    ready(ann, jobid)
    lab.run("cqadm", "--preempt", jobid)
    lab.kill(daemon)
    assert lab.reach(jobid)["outcome"] == "completed"
    assert (ann.home / "count").read_text() == "first\nsaved\nlast\n"


def start(user, *words):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    env = user.env | {"SHELL": "/bin/sh"}
    return subprocess.Popen([*user._enter, *words], env=env, text=True, **pipes)


@pytest.mark.slow
def test_a_shell_is_warned_and_can_be_used_in_the_grace(lab):
    with start(lab.users()[0], PROGRAMS / "qsub", "-I", "--preemptable") as qsub:
        print("echo $COBALT_JOBID", file=qsub.stdin, flush=True)
        jobid = qsub.stdout.readline().strip()
        lab.run("cqadm", "--preempt", jobid)
        assert any("pre-empted by root; save your work now" in line for line in qsub.stderr)
        print("echo saved", file=qsub.stdin, flush=True)
        assert qsub.stdout.readline() == "saved\n"
        assert qsub.wait(30) == 1
    assert lab.reach(jobid)["outcome"] == "preempted"


@pytest.mark.slow
def test_an_allocation_is_told_and_can_be_used_in_the_grace(lab):
    with start(lab.users()[0], sys.executable, "-c", ALLOCATES) as program:
        jobid = program.stdout.readline().strip()
        lab.run("cqadm", "--preempt", jobid)
        out, err = program.communicate(timeout=60)
    assert (program.returncode, out.strip()) == (0, "saved"), err
    assert lab.reach(jobid)["outcome"] == "preempted"


@pytest.mark.slow
def test_a_sweep_goes_on_after_a_preemption(lab):
    ann = lab.users()[0]
    step = f"test -e {ann.home}/begun || {{ touch {ann.home}/begun; sleep 100; }}; echo 1 >out"
    text = f"preemptable: true\nretries: 0\nsteps:\n- name: one\n  run: '{step}'\n  get: [out]\n"
    (ann.home / "sweep.yaml").write_text(text)
    with start(ann, PROGRAMS / "cobaltlike", "sweep", "run", "sweep.yaml") as sweep:
        eventually((ann.home / "begun").exists)
        assert lab.queue_manager.preempt_jobs([{"user": "ann"}])
        _, err = sweep.communicate(timeout=60)
    assert sweep.returncode == 0, err
    assert [path.read_text() for path in ann.home.rglob("out")] == ["1\n"]
