"""All the processes of a lab's head are killed under its jobs. A real sshd is all its nodes."""

import json
import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support.lab import DAEMONS, Lab, eventually, is_alive
from support.sshd import Sshd, needs_root

pytestmark = [pytest.mark.real, needs_root]

ON_THE_NODE = """
echo one; cat input >result
until [ -e /tmp/go ]; do sleep 0.1; done
echo two; echo said >&2; echo more >>result; exit 7
"""
ON_THE_HEAD = "echo ran; [ -e second ] || { touch second; exec sleep 1000; }"


@pytest.fixture
def sshd(tmp_path, program):
    sshd = Sshd(tmp_path, program)
    yield sshd
    sshd.stop()


@pytest.fixture
def lab(sshd):
    options = ["HostName=127.0.0.1", "KexAlgorithms=curve25519-sha256"]
    launch = sshd.launch_settings(driver="ssh", login="busybox", options=options)
    lab = Lab(f"--set=system.pools.default.launch={json.dumps(launch, default=str)}", nodes=3)
    try:
        lab.start()
        yield lab
    finally:
        lab.close()


def family(pid):
    """A process and its descendants, parents first."""
    with suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return [pid, *(each for child in children for each in family(int(child)))]
    return []


def has_started(task):
    return (mark := task.with_name("started")).exists() and mark.read_text()


@contextmanager
def head_down(lab):
    os.kill(supervisor := lab.pid("lab"), signal.SIGSTOP)  # Or it would restart them at once.
    try:
        pids = [*map(lab.pid, DAEMONS), *family(lab.pid("forker"))]
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        eventually(lambda: not any(map(is_alive, pids)))
        yield
    finally:
        os.kill(supervisor, signal.SIGCONT)
    eventually(lambda: all(map(lab._answers, DAEMONS)))


def test_jobs_outlive_the_head(lab, sshd):
    def qsub(body, name, *options):
        return int(lab.run("qsub", "-n", 1, "-t", 10, *options, lab.script(body, name)).stdout)

    def text(name):
        return (path := lab.work / name).exists() and path.read_text()

    (lab.work / "input").write_text("given\n")
    on_node = qsub(ON_THE_NODE, "node.sh", "--put", "input", "--get", "result")
    on_head = qsub(ON_THE_HEAD, "head.sh", "--mode", "head")
    held = lab.submit(mode="interactive", command=None, args=[], keepalive=600)
    (kept,) = lab.reach(held, "running")["location"]
    eventually(lambda: text(f"{on_node}.output") and (lab.work / "second").exists())
    eventually(lambda: len(list(lab.folder.glob("state/spool/*/task"))) == 2)
    eventually(lambda: all(map(has_started, lab.folder.glob("state/spool/*/task"))))
    for jobid in (on_node, on_head):
        lab.reach(jobid, "running")
    story = lab.story(kept)

    with head_down(lab):
        (sshd.tmp / "go").touch()
        eventually(lambda: list(sshd.tmp.glob("cobaltlike.*/is.closed")))

    assert lab.reach(on_node)["exit_status"] == 7
    assert (text(f"{on_node}.output"), text(f"{on_node}.error")) == ("one\ntwo\n", "said\n")
    assert [path.read_text() for path in lab.work.rglob("result")] == ["given\nmore\n"]
    assert text(f"{on_node}.cobaltlog").count("starting") == 1
    eventually(lambda: os.listdir(sshd.tmp) == ["go"])

    assert (lab.reach(on_head)["exit_status"], text(f"{on_head}.output")) == (0, "ran\nran\n")
    assert "the script's shepherd process was killed" in text(f"{on_head}.cobaltlog")
    assert "the job is requeued" in text(f"{on_head}.cobaltlog")

    assert (lab.job(held)["state"], lab.story(kept)) == ("running", story)
    lab.run("qdel", held)
    lab.reach(held)
    assert "quarantined" not in {status for _, status, _ in lab.system.get_node_status()}
