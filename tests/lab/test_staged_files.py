"""On a lab, jobs, allocations and sweeps get their inputs, and never lose their outputs."""

import json
import os
import pwd
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.agent_lab import being
from support.lab import Lab, eventually, is_alive

from cobaltlike.client import AllocationLost, Cluster, Fault, Job, _staging
from cobaltlike.client._connection import Connection
from cobaltlike.sweep import Sweep

pytestmark = pytest.mark.real

ANN, BOB = "daemon", "nobody"
HOLDER = """
from cobaltlike.client import Cluster
with Cluster().allocate(1, 5, keepalive=600, outputs=["out > got"]) as nodes:
    nodes.run("echo saved >out")
    print(nodes.id, flush=True)
    nodes.run("sleep 600")
"""


@pytest.fixture(scope="module")
def lab():
    lab = Lab("--set=system.min_walltime=1")
    try:
        lab.start()
        yield lab
    finally:
        lab.close()


@pytest.fixture
def cluster(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Cluster(lab.folder / "run")


def text_of(path):
    return eventually(lambda: Path(path).exists() and Path(path).read_text())


def history_of(lab, jobid):
    return str(lab.queue_manager.get_history([{"jobid": jobid, "events": "*"}]))


def run_out(lab, jobid):
    """Let a running job reach its walltime now, so that no test races a short one."""
    (job,) = lab.queue_manager.get_jobs([{"jobid": jobid, "runid": "*", "submittime": "*"}])
    key = f"{jobid}.{job['runid']}@{job['submittime']:.6f}"
    Connection("system", str(lab.folder / "run")).call("set_run_walltime", key, 1)


def test_qsub_stages_files_from_flags_and_cobalt_lines(lab, tmp_path):
    (tmp_path / "in put").write_text("given")
    body = "#COBALT --put 'in put' --get 'out > got/{host}'\ncat 'in put' >out; pwd | tee where"
    done = lab.run("qsub", "-n2", "--wait", "--get", "where", lab.script(body), cwd=tmp_path)
    job = lab.job(done.stdout)
    assert "warning" not in done.stderr
    assert (tmp_path / "got" / job["location"][0] / "out").read_text() == "given"
    assert not Path((tmp_path / "where").read_text().strip()).parent.exists()


def test_an_array_s_outputs_are_all_kept(lab, tmp_path):
    script = lab.script("echo $COBALT_ARRAY_INDEX | tee same >own")
    own = "own > r/$COBALT_ARRAY_INDEX"
    lab.run("qsub", "--array=1-3", "--wait", "--get=same", "--get", own, script, cwd=tmp_path)
    assert sorted(path.read_text() for path in tmp_path.glob("same*")) == ["1\n", "2\n", "3\n"]
    assert [(tmp_path / f"r/{n}/own").read_text() for n in "123"] == ["1\n", "2\n", "3\n"]


@pytest.mark.parametrize("outcome", ["failed", "timeout", "deleted", "forced"])
def test_a_job_s_outputs_are_fetched_however_it_ends(lab, cluster, tmp_path, outcome):
    rest = "exit 3" if outcome == "failed" else "sleep 600"
    jobid = cluster.submit(Job(f"echo saved >out; cp out {tmp_path}/begun; {rest}", get=["out"]))
    text_of("begun")
    cluster.wait(jobid, 60, until="started")
    if outcome == "timeout":
        run_out(lab, jobid)
    elif outcome != "failed":
        cluster.cancel(jobid, force=outcome == "forced")
    assert cluster.wait(jobid, 60).outcome == outcome.replace("forced", "deleted")
    assert Path("out").read_text() == "saved\n"


def test_an_input_may_come_from_an_earlier_job_and_fails_its_job_otherwise(cluster):
    with pytest.raises(Fault, match=r"put: there is no .*/made"):
        cluster.submit(Job("true", put=["made"]))
    first = cluster.submit(Job("echo 1 >made", get=["made"]))
    second = Job("echo 2 >>made", put=["made"], get=["made"], after=[first])
    good, bad = cluster.wait(cluster.submit([second, Job("true", put=["no"], after=[first])]), 60)
    assert good.ok and Path("made").read_text() == "1\n2\n"
    assert bad.reason == "its inputs could not be copied: input 1 is missing (see the job's log)"
    assert f"there is no {Path.cwd()}/no" in Path(f"{bad.id}.cobaltlog").read_text()


def test_qalter_replaces_the_files(lab, tmp_path):
    script = lab.script("touch a b")
    jobid = lab.run("qsub", "-h", "--get", "a", script, cwd=tmp_path).stdout.strip()
    lab.run("qalter", "--get", "b > r $jobid", jobid)
    assert f"'b > r {jobid}'" in lab.run("qstat", "-fl", jobid).stdout
    lab.run("qrls", jobid)
    assert lab.reach(jobid)["outcome"] == "completed"
    assert (tmp_path / f"r {jobid}/b").exists() and not (tmp_path / "a").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_each_user_stages_with_their_own_rights_and_in_private(lab):
    lab.queue_manager.ping()  # Loads, as root, whatever a call needs.
    for name in (ANN, BOB):
        (lab.root / name).mkdir(0o700)
        (lab.root / name / "secret").write_text(name)
        os.chown(lab.root / name, pwd.getpwnam(name).pw_uid, -1)
    anns, bobs = lab.root / ANN, lab.root / BOB
    with being(ANN):
        own = lab.submit("cp secret out", outputdir=str(anns), put=["secret"], get=["out"])
    with being(BOB):
        other = lab.submit(outputdir=str(bobs), put=[f"{anns}/secret"])
        stray = lab.submit("touch x", outputdir=str(bobs), get=[f"x > {anns}"])
    assert [lab.reach(each)["outcome"] for each in (own, other)] == ["completed", "failed"]
    assert (anns / "out").read_text() == ANN and (anns / "out").owner() == ANN
    spare = Path(lab.reach(stray)["reason"].partition("so outputs are in ")[2])
    assert not (anns / "x").exists() and (spare / "x").owner() == BOB
    (spare / "x").unlink()
    spare.rmdir()
    asked = [{"jobid": each, "put": "*", "get": "*", "events": "*"} for each in (own, other)]
    for name, hidden in ((ANN, f"{anns}/secret"), (BOB, "'secret'")):
        with being(name):
            seen = str(lab.queue_manager.get_history(asked))
        assert hidden not in seen and "secret" in seen


@pytest.mark.parametrize("ending", ["timeout", "deleted"])
def test_the_head_saves_the_outputs_of_a_lost_allocation(lab, cluster, ending):
    allocation = cluster.allocate(2, outputs=["out > got/{host}"])
    with pytest.raises(AllocationLost), allocation as nodes:
        folder = Path(nodes.run("echo saved >out; pwd")[nodes.hosts[0]].stdout.strip())
        hosts = nodes.hosts
        run_out(lab, nodes.id) if ending == "timeout" else cluster.cancel(nodes.id)
        eventually(lambda: nodes.state == "lost")
    cluster.wait(nodes.id, 60)
    assert [Path(f"got/{host}/out").read_text() for host in hosts] == ["saved\n"] * 2
    assert not folder.parent.exists()


def test_the_head_saves_the_outputs_of_a_killed_program(lab, cluster):
    command = [sys.executable, "-c", HOLDER]
    with subprocess.Popen(command, env=lab.env, stdout=subprocess.PIPE) as holder:
        try:
            jobid = int(holder.stdout.readline())
        finally:
            holder.kill()
    cluster.cancel(jobid)  # In place of a keepalive so short that it might lapse too soon.
    cluster.wait(jobid, 60)
    assert "the head node has saved its outputs" in history_of(lab, jobid)
    assert Path("got/out").read_text() == "saved\n"


@pytest.mark.parametrize("is_reimaged", [False, True])
def test_the_head_saves_what_other_programs_made_in_an_allocation(cluster, tmp_path, is_reimaged):
    nodes = cluster.allocate(outputs=[f"{tmp_path}/made > got"], keepalive=None).wait(60)
    if is_reimaged:
        nodes.reimage()
    Path("made").write_text("by Ansible")
    cluster.cancel(nodes.detach())
    cluster.wait(nodes.id, 60)
    assert Path("got/made").read_text() == "by Ansible"


def test_after_a_release_the_head_neither_fetches_nor_complains(lab, cluster):
    with cluster.allocate(2, outputs=["out"]) as nodes:
        nodes.run("echo $COBALTLIKE_HOST >out")
        nodes.power("off", nodes.hosts[1])
    Path("out").unlink()
    assert cluster.wait(nodes.id, 60).ok and not os.listdir()
    assert not re.search("not all outputs|has saved", history_of(lab, nodes.id))


def test_the_head_saves_what_a_client_cannot(lab, cluster, monkeypatch):
    def fetch(*arguments):
        raise OSError("the disk is full")

    monkeypatch.setattr(_staging, "fetch", fetch)
    with pytest.raises(OSError, match="is full"), cluster.allocate(outputs=["out"]) as nodes:
        nodes.run("echo saved >out")
    cluster.wait(nodes.id, 60)
    assert Path("out").read_text() == "saved\n"
    assert "the head node has saved its outputs" in history_of(lab, nodes.id)


def test_the_head_saves_the_outputs_that_a_later_holder_leaves(cluster):
    nodes = cluster.allocate(outputs=["out"], keepalive=None)
    nodes.run("echo saved >out")
    cluster.attach(nodes.detach()).release()
    assert cluster.wait(nodes.id, 60).ok and Path("out").read_text() == "saved\n"


def test_a_power_cycle_keeps_the_working_folder_and_its_changed_shared_data(cluster):
    for name in ("changed", "removed"):
        Path(name).write_text("given\n")
    with cluster.allocate(shared_data=["changed", "removed"]) as nodes:
        nodes.run("echo mine | tee changed >new; rm removed", check=True)
        nodes.power("cycle")
        assert nodes.run("cat changed new removed")[nodes.hosts[0]].stdout == "mine\nmine\ngiven\n"


def test_a_service_can_be_watched_and_stopped_for_good(cluster):
    with cluster.allocate(2) as nodes:
        with nodes.start_service("echo $$; exec sleep 600", nodes.hosts) as service:
            pids = [int(eventually(lambda h=host: service.log(h))) for host in service.hosts]
            assert service.running and all(map(is_alive, pids))
        assert not service.running and not any(map(is_alive, pids))
        nodes.power("cycle")
        assert not service.running and service.log() == f"{pids[0]}\n"
        with pytest.raises(Fault, match="was not started on 'other'"):
            service.log("other")
        failing = nodes.start_service("echo no port; exit 3")
        eventually(lambda: not failing.running)
        assert failing.log() == "no port\n"
        with pytest.raises(Fault, match=r"no port .status 3"):
            failing.stop()
    service.stop()


@pytest.mark.parametrize("rest", ["exit 3", "sleep 600"], ids=["failure", "walltime"])
def test_a_sweep_keeps_what_an_unfinished_step_has_left(lab, cluster, tmp_path, rest):
    run = f"echo half >out; echo $COBALT_JOBID >{tmp_path}/begun; {rest}"
    steps = [{"name": "a", "run": run, "get": ["out", "never"]}]
    Path("s.yaml").write_text(json.dumps({"results": "r", "retries": 0, "steps": steps}))
    ended = []

    def end_it(report):
        if rest != "exit 3" and report.counts.get("running") and not ended:
            ended.append(run_out(lab, int(text_of("begun"))))

    assert not Sweep("s.yaml", lab.folder / "run").run(end_it).ok
    folder = f"a.failed-{int(text_of('begun'))}"
    assert sorted(os.listdir("r")) == [".sweep", folder, "a.log"]
    assert Path("r", folder, "out").read_text() == "half\n"
    assert f"what step a left is in {folder}" in Path("r/a.log").read_text()
