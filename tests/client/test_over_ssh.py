"""A lab whose launcher is ssh. One real sshd, which sees none of our files, is all its nodes."""

import json
from pathlib import Path

import pytest
from support.lab import Lab, eventually
from support.sshd import Sshd, needs_root

from cobaltlike.client import AllocationLost, Fault, Job
from cobaltlike.drivers.launch import Place, Script
from cobaltlike.drivers.launch.ssh import SshLauncher
from cobaltlike.sweep import Sweep

pytestmark = [pytest.mark.real, needs_root]


@pytest.fixture(scope="module")
def sshd(tmp_path_factory, program):
    sshd = Sshd(tmp_path_factory.mktemp("node"), program)
    yield sshd
    sshd.stop()


@pytest.fixture(scope="module")
def lab(sshd):
    options = ["HostName=127.0.0.1", "KexAlgorithms=curve25519-sha256"]
    launch = sshd.settings(driver="ssh", login="busybox", options=options, scratch="/tmp")
    lab = Lab(f"--set=system.pools.default.launch={json.dumps(launch, default=str)}", nodes=2)
    try:
        lab.start()
        yield lab
    finally:
        lab.close()


def test_an_allocation_works_its_nodes_over_ssh_and_outlasts_the_first(cluster, sshd):
    Path("in").write_text("given\n")
    with cluster.allocate(2, services=["sleep 600"]) as nodes:
        nodes.power("cycle", "node01")
        nodes.put("in")
        nodes.run("{ cat in; test -e /usr || echo busybox; } >$COBALTLIKE_HOST.txt", check=True)
        found = nodes.get("*.txt", "out")
        assert "sleep" in sshd.processes().values()
    assert found == {host: [Path.cwd() / f"out/{host}.txt"] for host in ("node01", "node02")}
    assert Path("out/node02.txt").read_text() == "given\nbusybox\n"
    assert cluster.wait(nodes.id).ok
    eventually(sshd.is_clean)


def test_a_job_starts_among_its_inputs_on_a_node_and_its_outputs_come_back(cluster, sshd):
    Path("in").write_text("given\n")
    script = "test ! -e /usr && cat in >>out"
    jobid = cluster.submit(Job(script, nodes=2, put=["in", "in > out"], get=["out > {host}"]))
    job = cluster.wait(jobid, 120)
    assert job.ok, job.reason
    assert [Path(host, "out").read_text() for host in job.hosts] == ["given\n" * 2, "given\n"]
    eventually(sshd.is_clean)


def test_the_head_fetches_a_deleted_allocation_s_outputs_over_ssh(cluster, sshd):
    with pytest.raises(AllocationLost), cluster.allocate(outputs=["out"]) as nodes:
        nodes.run("echo saved >out")
        cluster.cancel(nodes.id)
        cluster.wait(nodes.id, 120)
    assert Path("out").read_text() == "saved\n"
    eventually(sshd.is_clean)


def test_a_script_on_a_node_is_warned_of_an_input_that_it_does_not_stage(cluster, lab):
    Path("input.dat").touch()
    with pytest.warns(UserWarning, match=r"job \d+: .* will not find 'input.dat'"):
        jobid = cluster.submit(Job("cat input.dat >out", get=["out"]))
    script = lab.script('cat "$1" >out')
    done = lab.run("qsub", "--get", "out", script, "input.dat", cwd=Path.cwd())
    assert "will not find 'input.dat'; copy inputs with --put" in done.stderr
    assert not any(job.ok for job in cluster.wait([jobid, int(done.stdout)], 120))


def test_the_admins_may_keep_users_scripts_off_the_head():
    script = Script(["true"], {}, None, None, 0, ["n1"])
    for allow_head, relayed in {
        True: [Place.ANY],
        False: [Place.ANY, Place.HEAD_IF_ALLOWED],
    }.items():
        launcher = SshLauncher(SshLauncher.Settings(allow_head=allow_head), None)
        assert [p for p in Place if launcher.wrap(script._replace(place=p), "n1").relay] == relayed


def test_a_job_cannot_switch_off_the_node_that_runs_its_script(cluster, lab):
    cluster.wait(jobid := cluster.submit(Job("sleep 600", nodes=2)), until="started")
    with pytest.raises(Fault, match="is a batch job"):
        cluster.attach(jobid)
    with pytest.raises(Exception, match=f"node01 runs the script of job {jobid}"):
        lab.system.set_job_power(jobid, ["node01"], "off")
    cluster.cancel(jobid)


def test_a_sweep_s_steps_run_on_nodes_that_have_nothing_of_ours(cluster, lab, sshd):
    Path("in").write_text("given")
    steps = [
        {"name": "a", "put": "in", "run": "test ! -e /usr && echo $n $(cat in) >a", "get": "a"},
        {"name": "b", "needs": "a", "run": "cat a >b; echo said >&2", "get": "b"},
    ]
    Path("s.yaml").write_text(json.dumps({"parameters": {"n": 7}, "results": "r", "steps": steps}))
    assert Sweep("s.yaml", lab.folder / "run").run().ok
    assert Path("r/b").read_text() == "7 given\n" and "said\n" in Path("r/b.log").read_text()
    eventually(sshd.is_clean)


def test_an_interpreter_that_only_the_nodes_have_is_not_refused(cluster, lab, sshd):
    (sshd.tmp / "ash").symlink_to("/bin/busybox")
    Path("job.sh").write_text("#!/tmp/ash\necho ran\n")
    Path("job.sh").chmod(0o755)
    assert cluster.wait(cluster.submit(Job(["./job.sh"]))).ok
    refused = lab.run("qsub", "--mode", "head", Path.cwd() / "job.sh", check=False)
    assert "'/tmp/ash' on its #! line does not exist" in refused.stderr
    (sshd.tmp / "ash").unlink()
    eventually(sshd.is_clean)
