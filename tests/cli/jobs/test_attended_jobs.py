"""qsub -I, --wait and --follow, as processes."""

import os
import pty
import signal
import subprocess

import pytest
from support.lab import PROGRAMS, is_alive

pytestmark = pytest.mark.real

UNTIL_GO = "while [ ! -e go ]; do sleep 0.05; done; rm go"


@pytest.fixture
def start(lab):
    started = []

    def start(*words, **streams):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        options = {"cwd": lab.work, "env": lab.env | {"SHELL": "/bin/sh"}, "text": True}
        started.append(subprocess.Popen([PROGRAMS / words[0], *words[1:]], **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def ask(qsub, line):
    print(line, file=qsub.stdin, flush=True)
    return qsub.stdout.readline().split()


def test_a_session_has_its_nodes_until_its_shell_ends(lab, start):
    qsub = start("qsub", "-I", "-n2", "--env", "A=$jobid")
    jobid, a, *nodes = ask(qsub, "echo $COBALT_JOBID $A $(cat $COBALT_NODEFILE)")
    assert (a, nodes) == (jobid, lab.job(jobid)["location"])
    lab.kill("queue-manager")
    qsub.communicate("exit 5\n")
    assert (qsub.returncode, lab.reach(jobid)["outcome"]) == (5, "completed")
    assert list(lab.work.glob(f"{jobid}.*")) == []
    lab.settle()


def test_ctrl_c_withdraws_a_session_that_waits(lab, start):
    qsub = start("qsub", "-I", "-h")
    jobid = qsub.stderr.readline().split()[2].rstrip(":")
    qsub.send_signal(signal.SIGINT)
    assert (qsub.wait(), lab.job(jobid)["outcome"]) == (130, "deleted")


@pytest.mark.parametrize("ending", ["SIGINT", "SIGHUP", "qdel"])
def test_the_shell_and_the_job_end_together(lab, start, ending):
    qsub = start("qsub", "-I")
    jobid, shell = ask(qsub, "echo $COBALT_JOBID $$")
    lab.run("qdel", jobid) if ending == "qdel" else qsub.send_signal(getattr(signal, ending))
    assert qsub.wait() == {"SIGINT": 130, "SIGHUP": 129, "qdel": 1}[ending]
    assert not is_alive(shell)
    lab.reach(jobid)


def test_the_nodes_of_a_killed_qsub_come_back(lab, start):
    qsub = start("qsub", "-I", "--keepalive", "6")
    (jobid,) = ask(qsub, "echo $COBALT_JOBID")
    qsub.kill()
    assert "keepalive was not renewed for 6s" in lab.reach(jobid)["reason"]
    lab.settle()


def test_follow_shows_new_output_as_it_comes_and_outlasts_a_restart(lab, start):
    (lab.work / "log").write_text("from an earlier job\n")
    script = lab.script(f"echo one; {UNTIL_GO}; printf two; echo oops >&2; exit 3")
    qsub = start("qsub", "--follow", "-o", "log", script)
    jobid = qsub.stderr.readline().strip()
    assert qsub.stdout.readline() == "one\n"
    lab.kill("queue-manager")
    (lab.work / "go").touch()
    assert (qsub.stdout.read(), qsub.wait()) == ("two", 3)
    assert "oops\n" in qsub.stderr.read()
    again = lab.run("cobaltlike", "follow", jobid, check=False)
    assert (again.returncode, again.stdout) == (3, "from an earlier job\none\ntwo")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_output_cannot_act_on_the_terminal(lab, start):
    lab.reach(jobid := lab.submit(r"printf 'a\033[2Jb\n'"))
    os.chown(lab.work / f"{jobid}.output", 65534, -1)
    screen, terminal = pty.openpty()
    assert start("cobaltlike", "follow", str(jobid), stdout=terminal).wait() == 0
    assert os.read(screen, 100).startswith(rb"a\x1b[2Jb")
    os.close(screen), os.close(terminal)


def test_an_array_runs_and_is_waited_for(lab):
    script = lab.script("#COBALT --array 3-5%2\necho $COBALT_ARRAY_INDEX >>indexes")
    assert lab.run("qsub", "--wait", script).stdout.endswith("[]\n")
    assert sorted((lab.work / "indexes").read_text().split()) == ["3", "4", "5"]
