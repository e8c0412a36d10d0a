"""The commands for one's own nodes, as real users, where the nodes are folders on this host."""

import json
import signal

import pytest
from support.ssh_lab import UsersLab
from support.sshd import needs_root

from cobaltlike.cli.jobs._interactive import default_keepalive_s

pytestmark = [pytest.mark.real, needs_root]

#: No node of this pool answers its probe.
MUTE = (
    '{"boot_timeout": "10s", "probe": {"driver": "tcp", "port": 9}, "launch": {"driver": "local"}}'
)


@pytest.fixture(scope="module")
def lab():
    with UsersLab(f"--set=system.pools.mute={MUTE}") as lab:
        yield lab


@pytest.fixture(autouse=True)
def no_job_is_left(lab):
    yield
    lab.end_jobs()


def test_a_command_runs_in_the_nodes_folder_and_only_as_its_caller(lab):
    job = lab.running("ann", "default")
    ssh = f"cobaltlike ssh {job} node02 --"
    line = f"{ssh} touch made; {ssh} 'id -un; ls; echo $COBALTLIKE_HOST; cat $COBALT_NODEFILE'"
    assert lab.sh("ann", line).split() == ["ann", "made", "node02", "node01", "node02"]
    assert "you cannot be root" in lab.refusal("ann", f"cobaltlike ssh --root {job} -- true")
    assert "belongs to ann" in lab.refusal("bob", f"{ssh} true")
    lab.sh("ann", f"cobaltlike invite {job} bob")
    assert lab.sh("bob", f"cobaltlike ssh {job} -- 'id -un; ls; touch his'") == "bob\n"
    assert lab.sh("ann", f"cobaltlike ssh {job} -- ls") == ""

    done = lab.attempt("ann", f"cobaltlike inventory {job} >conf; ssh -F conf node01")
    assert "node01 is a folder on this host: use cobaltlike ssh" in done.stderr
    assert '"local"' in lab.sh("ann", f"cobaltlike inventory {job} --format ansible")
    lab.end_jobs()
    assert list(lab.var_tmp.rglob("made"))
    lab.refusal("ann", f"cobaltlike inventory {job}")
    assert not list(lab.var_tmp.rglob("made"))


def test_a_job_that_is_not_running_is_explained_or_awaited(lab):
    job = lab.allocate("ann", "default", user_hold=True)
    assert "is not running yet" in lab.refusal("ann", f"cobaltlike ssh {job}")
    waiting = lab.start_as("ann", f"exec cobaltlike ssh --wait {job} -- 'echo $COBALTLIKE_HOST'")
    assert f"job {job}: " in waiting.stderr.readline()
    lab.run("qrls", job)
    assert (waiting.communicate()[0], waiting.returncode) == ("node01\n", 0)
    for words, message in {
        f"{job} node03": "has no node 'node03'",
        f"{job} node01 ls": "put -- before a command",
        "99999": "there is no job 99999",
    }.items():
        assert message in lab.refusal("ann", f"cobaltlike ssh {words}")


@pytest.mark.slow
def test_a_shell_renews_the_keepalive_until_it_ends(lab):
    job = lab.allocate("ann", "default", keepalive=20)
    shell = lab.start_as("ann", f"exec cobaltlike ssh --wait {job}")
    lab.reach(job, "running")
    lab.reach(lab.allocate("bob", "default", keepalive=22))  # Lapses later than ours would.
    assert lab.job(job)["state"] == "running"
    assert shell.communicate("echo in")[0] == "in\n"
    assert "keepalive was not renewed" in lab.reach(job)["reason"]


def test_the_owner_switches_and_reimages_the_jobs_nodes(lab):
    job = lab.running("ann", "default")
    assert lab.sh("ann", "cobaltlike power off node02") == "off: node02\n"
    assert lab.story("node02")[-1] == "off"
    assert lab.sh("ann", f"cobaltlike power status --job {job}") == "on: node01\noff: node02\n"
    assert "node02 is not up (paused" in lab.refusal("ann", f"cobaltlike ssh {job} node02")
    assert "belongs to ann" in lab.refusal("bob", "cobaltlike power on node02")
    assert "you are not an admin" in lab.refusal("ann", "cobaltlike power status")
    assert lab.refusal("root", "cobaltlike power off node01")  # An admin needs --force.
    assert lab.sh("ann", f"cobaltlike power cycle --job {job}") == "on: node[01-02]\n"

    line = f"""cobaltlike ssh {job} node02 -- touch old
        cobaltlike reimage {job} node02 --image experimental --json
        cobaltlike ssh {job} node02 -- ls"""
    assert json.loads(lab.sh("ann", line)) == [{"name": "node02", "power": "on", "error": None}]
    assert lab.story("node02")[-1] == "boot-experimental"
    assert "does not exist" in lab.refusal("ann", f"cobaltlike reimage {job} --image nope")
    assert "belongs to ann" in lab.refusal("bob", f"cobaltlike reimage {job}")


def test_a_managed_image_gets_the_longer_keepalive(lab, monkeypatch):
    monkeypatch.setenv("COBALTLIKE_SERVER", lab.env["COBALTLIKE_SERVER"])
    lab.queue_manager.add_queues([{"name": "own", "kernel": "mine"}])
    specs = [{}, {"kernel": "experimental"}, {"kernel": "mine"}, {"queue": "own"}]
    assert list(map(default_keepalive_s, specs)) == [120, 120, 900, 900]


@pytest.mark.parametrize("ending", ["terminal", "SIGTERM"])
def test_a_session_that_is_cut_off_keeps_its_job(lab, ending):
    terminal = lab.terminal("ann", "qsub -I -t 30 --image mine")
    job, node = terminal.ask("$COBALT_JOBID $COBALTLIKE_HOST")
    terminal.close() if ending == "terminal" else terminal.process.send_signal(signal.SIGTERM)
    terminal.process.wait(120)
    if ending != "terminal":
        terminal.expect(f"the shell on {node} was cut off")
        terminal.close()
    assert lab.job(job)["state"] == "running"


@pytest.mark.slow
def test_a_first_node_that_did_not_boot_is_named_and_kept(lab):
    lab.system.set_attributes([{"name": "node01"}], {"attributes": {"pool": "mute"}})
    try:
        said = lab.refusal(
            "ann", "qsub -I -t 30 --image mine --attrs pool=mute:on_boot_failure=keep"
        )
        job = said.split()[-1]
        assert "node01 is not up" in said and f"job {job} is kept" in said
        done = lab.attempt("ann", "cobaltlike power cycle node01")
        assert (done.returncode, done.stdout) == (
            1,
            "failed: node01\n",
        ) and "node01: " in done.stderr
        assert lab.job(job)["state"] == "running"
    finally:
        lab.system.set_attributes([{"name": "node01"}], {"attributes": {"pool": "default"}})


def test_keys_are_added_listed_and_removed_for_each_user(lab):
    lab.sh("ann", "for n in a b; do ssh-keygen -q -t ed25519 -N '' -C $n@laptop -f $n; done")
    first, second = (lab.sh("ann", f"ssh-keygen -l -f {name}").split()[1] for name in "ab")
    assert lab.sh("ann", "cobaltlike keys add a.pub") == f"added {first} a@laptop\n"
    lab.sh("ann", "cat a.pub b.pub | cobaltlike keys add")
    assert lab.sh("ann", "cobaltlike keys").split()[4::3] == [first, second]
    assert json.loads(lab.sh("bob", "cobaltlike keys list --json")) == []
    assert "you have no key" in lab.refusal("bob", f"cobaltlike keys rm {first}")
    lab.sh("ann", "cobaltlike keys rm a@laptop")
    (left,) = json.loads(lab.sh("ann", "cobaltlike keys --json"))
    assert left["fingerprint"] == second
