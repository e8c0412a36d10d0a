"""SIGKILL of the real processes."""

import os
import signal

import pytest
from support.lab import eventually

MARK = 'echo "$COBALT_JOBID" >>marks'


def slow(*victims):
    return [pytest.param(victim, marks=pytest.mark.real) for victim in victims]


def marks(lab):
    return sorted(map(int, (lab.work / "marks").read_text().split()))


@pytest.mark.real
@pytest.mark.parametrize("victim", ["queue-manager", "system", "scheduler"])
def test_a_kill_after_200_submissions_loses_no_job_and_reuses_no_id(make_lab, victim):
    lab = make_lab(nodes=24)
    jobids = [lab.submit(MARK) for _ in range(200)]
    lab.kill(victim)
    jobids.append(int(lab.run("qsub", lab.script(MARK)).stdout))
    assert jobids == list(range(1000, 1201))
    eventually(lambda: not lab.queue_manager.get_jobs([{}]), within_s=150)
    assert lab.queue_manager.get_history([{"exit_status": "*"}], 999) == [{"exit_status": 0}] * 201
    assert marks(lab) == jobids
    lab.settle()


@pytest.mark.parametrize(
    "victim", ["system", *slow("queue-manager", "scheduler", "forker", "rack")]
)
def test_a_kill_in_each_phase_of_a_job_changes_nothing(make_lab, victim):
    lab = make_lab()
    gate = lab.work / "go"

    def frozen(name, condition, provoke):
        """Keep the job in a phase, by stopping the process that would end that phase."""
        os.kill(pid := lab.pid(name), signal.SIGSTOP)
        provoke()
        eventually(condition)
        lab.kill(victim)
        if name != victim:
            os.kill(pid, signal.SIGCONT)

    def phase_of_group():
        return [group["phase"] for group in lab.system.get_process_groups([{"phase": "*"}])]

    body = f"{MARK}; until [ -e {gate} ]; do sleep 0.02; done; exit 42"
    lab.scheduler.disable()
    jobid = lab.submit(body, nodes=2, kernel="experimental")
    lab.kill(victim)  # Queued.
    lab.system.find_job_location([{"jobid": str(jobid), "nodes": 2}], [])
    lab.kill(victim)  # Placed.
    os.kill(lab.pid("forker"), signal.SIGSTOP)
    frozen("rack", lambda: lab.phases()["node01"] == "cycling", lab.scheduler.enable)
    forker = lab.pid("forker")
    if victim != "forker":
        eventually(lambda: phase_of_group() == ["launching"])
        lab.kill(victim)
        os.kill(forker, signal.SIGCONT)
    lab.reach(jobid, "running")
    lab.kill(victim)
    frozen("queue-manager", lambda: phase_of_group() == ["terminated"], gate.touch)
    assert lab.reach(jobid)["exit_status"] == 42
    lab.kill(victim)  # Releasing.
    lab.settle()
    assert marks(lab) == [jobid]
    assert lab.story("node02") == ["on", "build-experimental", "boot-experimental", "off"]


@pytest.mark.parametrize("victim", ["system", *slow("queue-manager", "scheduler", "forker")])
def test_a_half_done_build_carries_on(make_lab, victim):
    lab = make_lab(boot_seconds=2)
    jobid = lab.submit(f"{MARK}; exit 5")
    for entry in ("build-default", "boot-default"):
        eventually(lambda entry=entry: entry in lab.story("node01"))
        lab.kill(victim)
    assert lab.reach(jobid)["exit_status"] == 5
    lab.settle()
    assert (marks(lab), lab.story("node01")) == (
        [jobid],
        ["on", "build-default", "boot-default", "off"],
    )


def test_a_job_that_ends_while_everything_is_dead_reports_its_true_status(make_lab):
    lab = make_lab()
    lab.reach(jobid := lab.submit("until [ -e go ]; do sleep 0.02; done; exit 9"), "running")
    eventually(lambda: (lab.work / "1000.output").exists())
    lab.stop(signal.SIGKILL)
    (lab.work / "go").touch()
    eventually(lambda: "status 9" in (lab.work / "1000.cobaltlog").read_text())
    lab.start()
    assert lab.reach(jobid)["exit_status"] == 9
    lab.settle()
