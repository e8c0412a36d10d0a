"""Pre-emption of work that runs on a node, against a real sshd."""

import pytest
from support.lab import eventually
from support.ssh_lab import SshLab
from support.sshd import needs_root

pytestmark = [pytest.mark.slow, needs_root]

#: It takes longer to save than the lab's `kill_grace` and the forker's last resort allow.
SAVES_SLOWLY = """#!/bin/sh
#COBALT --image mine --preemptable --attrs on_preempt=resume --put count --get count
trap 'sleep 8; echo saved >>count' TERM
echo "run $COBALT_RESTARTS on $(hostname)"
[ "$COBALT_RESTARTS" = 0 ] || { echo last >>count; exit; }
while :; do sleep 1; done
"""


@pytest.fixture(scope="module")
def lab(program):
    lab = SshLab(program)
    lab.arguments.append("--set=queue_manager.preempt_grace=12s")
    with lab:
        yield lab


def test_a_script_has_the_whole_grace_and_then_sigkill(lab):
    line = "cat >job.sh; chmod +x job.sh; echo first >count; qsub job.sh"
    jobid, home = lab.sh("ann", line, SAVES_SLOWLY).strip(), lab.home("ann")
    output = home / f"{jobid}.output"
    eventually(lambda: output.exists() and "run 0 on node" in output.read_text())
    lab.run("cqadm", "--preempt", jobid)
    assert lab.reach(jobid)["outcome"] == "completed"
    assert (home / "count").read_text() == "first\nsaved\nlast\n"
    log = (home / f"{jobid}.cobaltlog").read_text()
    assert "pre-empted by root; the script was killed by SIGKILL" in log


def test_a_shell_on_a_node_is_warned_and_goes_on_in_the_grace(lab):
    terminal = lab.terminal("ann", "qsub -I --image mine --preemptable")
    terminal.type("echo id=$((COBALT_JOBID))=$((6 * 7))\n")
    jobid = terminal.expect("=42").rpartition("id=")[2]
    lab.run("cqadm", "--preempt", "--reason", "a demo", jobid)
    terminal.expect("pre-empted by root (a demo); save your work now")
    terminal.type("echo $((6 * 9))=saved\n")
    terminal.expect("54=saved")
    assert lab.sh("ann", f"cobaltlike ssh {jobid} -- echo too") == "too\n"
    terminal.expect(f"job {jobid} has ended: pre-empted by root")
    assert lab.reach(jobid)["outcome"] == "preempted"
