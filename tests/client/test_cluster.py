"""Batch jobs and allocations from Python, on a lab."""

import os
import queue
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.lab import eventually, is_alive

from cobaltlike.client import AllocationLost, Cluster, Fault, Job
from cobaltlike.parsing.hostlists import fold

real = pytest.mark.real

HOLDER = """
import sys
from cobaltlike.client import Cluster
service, command = (f"echo $$ >{file}; exec sleep 600" for file in sys.argv[1:])
with Cluster().allocate(1, 5, keepalive=3, services=[service]) as nodes:
    print(nodes.id, flush=True)
    nodes.run(command)
"""


def pid_in(file):
    return int(eventually(lambda: Path(file).exists() and Path(file).read_text()))


def folder_of(nodes):
    return Path(nodes.run("pwd")[nodes.hosts[0]].stdout.strip())


def test_the_package_costs_commands_nothing_and_offers_what_it_lists():
    code = """
import sys, cobaltlike.client as client
assert not [name for name in sys.modules if name.startswith("cobaltlike.client.")]
client.Cluster()
assert "ClusterShell" not in sys.modules
assert [getattr(client, name).__name__ for name in client.__all__] == client.__all__
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: c.submit("ls"), TypeError, r"as in Job\('ls'\)"),
        (lambda c: c.submit(Job([])), Fault, "the command is empty"),
        (lambda c: c.submit(Job(["./none"])), Fault, "no such program"),
        (lambda c: c.submit(Job("ls", cwd="none")), Fault, "there is no folder"),
        (lambda c: c.cancel("*"), TypeError, "a whole number"),
        (lambda c: c.allocate(timeout="1m"), TypeError, "a number of seconds, not '1m'"),
        (lambda c: c.wait(1000, "1m"), TypeError, "a number of seconds"),
        (lambda c: c.allocate(shared_data=["none"]), Fault, "there is no 'none'"),
        (lambda c: c.allocate(outputs=["a > b > c"]), Fault, "SOURCE > TARGET"),
        (lambda c: c.allocate(services="redis"), TypeError, "takes a list"),
        (lambda c: c.allocate(description={"cpu": 1}), Fault, "did you mean 'cpus'"),
    ],
)
def test_a_mistake_is_named_before_any_daemon_is_asked(tmp_path, call, error, message):
    with pytest.raises(error, match=message):
        call(Cluster(tmp_path / "none"))


@real
def test_jobs_are_submitted_together_and_come_back_in_order(cluster):
    ids = cluster.submit(Job(f"echo $V; exit {n}", env={"V": f"v {n}"}) for n in range(3))
    after = cluster.submit(Job(["true"], after=ids, name="last"))
    jobs = cluster.wait([after, *reversed(ids)])
    assert [(job.state, job.exit_status) for job in jobs] == [
        ("dep_fail", None),
        *(("done", n) for n in (2, 1, 0)),
    ]
    assert jobs[3].ok and Path(f"{ids[1]}.output").read_text() == "v 1\n"
    assert [job.name for job in cluster.list()] == ["last"]
    cluster.cancel([*ids, after])
    assert cluster.list([after])[0].outcome == "deleted"
    with pytest.raises(Fault, match="out of realistic range"):
        cluster.submit([Job("true"), Job("true", nodes=99)])
    assert cluster.list() == []
    with pytest.raises(Fault, match="there is no job 5"):
        cluster.wait(5)


@real
def test_waits_and_allocations_outlast_the_queue_manager(cluster, lab):
    jobid = cluster.submit(Job("until [ -e go ]; do sleep 0.05; done"))
    with cluster.allocate(keepalive="4s") as nodes, ThreadPoolExecutor() as pool:
        assert cluster.wait(jobid, until="started").state == "running"
        with pytest.raises(TimeoutError, match=f"job {jobid} is still running"):
            cluster.wait(jobid, timeout=0.1)
        waiting = pool.submit(cluster.wait, jobid, 100)
        lab.kill("queue-manager")
        Path("go").touch()
        assert waiting.result().ok and nodes.run("true")[nodes.hosts[0]].ok
    assert cluster.wait(nodes.id).ok


@real
def test_an_allocation_from_its_shared_data_to_its_outputs(cluster, lab):
    Path("data").write_text("given")
    service = "trap 'cat in/data >said; exit' TERM; touch up; sleep 600 & wait"
    furniture = {"shared_data": ["data > in/"], "services": [service], "outputs": ["said > got"]}
    nodes, states = cluster.allocate(2, "5m", image="experimental", **furniture), []
    nodes.on_state(states.append)
    with pytest.raises(ZeroDivisionError), nodes:
        second = nodes.hosts[1]
        assert lab.story(second)[-1] == "boot-experimental"
        assert nodes.run("cat in/data; echo $COBALT_JOBID")[second].stdout == f"given{nodes.id}\n"
        with pytest.raises(Fault, match=f"'echo no >&2; exit 4' failed on {second}: no .status 4"):
            nodes.run("echo no >&2; exit 4", second, check=True)
        with pytest.raises(Fault, match="has no host 'node9'"):
            nodes.run("true", ["node9"])
        assert tuple(nodes.run("true", fold(nodes.hosts))) == nodes.hosts
        with pytest.raises(Fault, match="is not a host range"):
            nodes.run("true", "node[")
        nodes.start_service("echo busy; exit 2", second)
        with pytest.raises(Fault, match=f"failed on {second}: busy .status 2"):
            eventually(lambda: not nodes.run("true"))
        nodes.extend("10m")
        assert lab.queue_manager.get_jobs([{"walltime": "*"}]) == [{"walltime": 15}]
        eventually(((folder := folder_of(nodes)) / "up").exists)
        raise ZeroDivisionError
    assert Path("got/said").read_text() == "given" and not folder.parent.exists()
    assert states[-2:] == ["running", "released"] and cluster.wait(nodes.id).ok
    with pytest.raises(Fault, match="was released"):
        nodes.run("true")


@real
def test_power_and_a_new_image_within_the_allocation(cluster, lab):
    Path("data").touch()
    with cluster.allocate(2, shared_data=["data"], services=["touch up; sleep 600"]) as nodes:
        first, second = nodes.hosts
        before = len(lab.story(first))
        assert nodes.power("off", first) == {first: "off"}
        assert list(nodes.run("touch mine")) == [second]
        with pytest.raises(Fault, match="is not up"):
            nodes.run("true", first)
        assert nodes.power("on") == {first: "on", second: "on"}
        with pytest.raises(Fault, match="does not exist"):
            nodes.reimage("none")
        nodes.run("touch mine")
        nodes.reimage("experimental", first)
        eventually(lambda: nodes.run("ls")[first].stdout == "data\nservice-1.log\nup\n")
        assert nodes.run("ls")[second].stdout == "data\nmine\n"
        assert lab.story(first)[before:] == [
            *("off", "on", "boot-default"),
            *("off", "on", "build-experimental", "boot-experimental"),
        ]
    assert cluster.wait(nodes.id).ok


@real
def test_a_lost_allocation_raises_in_the_command_that_runs_and_at_the_end(cluster, tmp_path):
    states = queue.SimpleQueue()
    with pytest.raises(AllocationLost), cluster.allocate() as nodes, ThreadPoolExecutor() as pool:
        nodes.on_state(states.put)
        running = pool.submit(nodes.run, f"echo $$ >{tmp_path}/pid; exec sleep 600")
        pid = pid_in("pid")
        cluster.cancel(nodes.id)
        assert isinstance(running.exception(60), AllocationLost)
    eventually(lambda: not is_alive(pid))
    while states.get(timeout=60) != "lost":
        pass
    with pytest.raises(AllocationLost, match="has ended"):
        cluster.attach(nodes.id)


@real
def test_a_detached_allocation_keeps_its_files_and_services(cluster, tmp_path):
    service = f"echo $$ >{tmp_path}/pid; exec sleep 600"
    with cluster.allocate(4, keepalive=None, services=[service]) as nodes:
        nodes.run("echo kept >file")
        jobid = nodes.detach()
    late = cluster.allocate(timeout=0.1)
    with pytest.raises(TimeoutError, match="still queued"), late:
        pass
    assert cluster.wait(late.id).outcome == "deleted"
    with cluster.attach(jobid) as again:
        assert again.run("cat file")["node04"].stdout == "kept\n" and is_alive(pid_in("pid"))
    eventually(lambda: not is_alive(pid_in("pid")))


@real
def test_a_description_counts_nodes_by_their_attributes(cluster, lab):
    description = {"resource": "default", "walltime": 7, "cpus": 20, "gpus": 0, "job_name": "d"}
    with pytest.raises(Fault, match="not every node of queue default has a number"):
        cluster.allocate(description=description)
    with pytest.raises(Fault, match="no queue serves the resource"):
        cluster.allocate(description={"resource": "far.away"})
    lab.run("radm", "--setattr", "cpus:8", "node[01-04]")
    nodes = cluster.allocate(description=description)
    (job,) = lab.queue_manager.get_jobs([dict.fromkeys(["nodes", "walltime", "jobname"], "*")])
    nodes.release()
    assert job == {"nodes": 3, "walltime": 7, "jobname": "d"}


@real
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "SIGKILL"])
def test_a_program_that_is_killed_frees_its_nodes(cluster, lab, tmp_path, number):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-c", HOLDER, tmp_path / "service", tmp_path / "command"]
    with subprocess.Popen(
        command, env=lab.env, stdout=subprocess.PIPE, preexec_fn=hear_ctrl_c
    ) as holder:
        try:
            jobid, pids = int(holder.stdout.readline()), [pid_in("service"), pid_in("command")]
            folder = Path(os.readlink(f"/proc/{pids[1]}/cwd")).parent
        finally:
            holder.send_signal(number)
    job = cluster.wait(jobid, timeout=60)
    assert ("keepalive was not renewed for 3s" in job.reason) == (number == signal.SIGKILL)
    lab.settle()
    eventually(lambda: not any(map(is_alive, pids)))
    assert not folder.exists()


def test_submit_keeps_a_script_and_sends_it_once_for_many_jobs(cluster):
    script = Path("job.sh")
    script.write_text(f"#!/bin/sh\necho old $1\n{'#' * 2**20}\n")
    script.chmod(0o755)
    parent = cluster.submit(Job("until [ -e go ]; do sleep 0.02; done"))
    ids = cluster.submit(Job(["./job.sh", n], after=[parent]) for n in range(13))  # Over 16 MiB.
    cluster.cancel(ids[1:-1])
    script.write_text("#!/bin/sh\necho new\n")
    Path("go").touch()
    cluster.wait(ids, timeout=60)
    outputs = [Path(f"{jobid}.output").read_text() for jobid in (ids[0], ids[-1])]
    assert outputs == ["old 0\n", "old 12\n"]


def test_submit_refuses_a_missing_interpreter(cluster):
    Path("job.sh").write_text("#!/no/such\n")
    Path("job.sh").chmod(0o755)
    with pytest.raises(Fault, match="'/no/such' on its #! line does not exist"):
        cluster.submit(Job(["./job.sh"]))
