"""Working on a job's nodes, as real users, against a real sshd for each node."""

import json
import re
import shlex
import signal

import pytest
from support.lab import eventually
from support.ssh_lab import SshLab
from support.sshd import needs_root

pytestmark = [pytest.mark.real, needs_root]

TEMPLATE = "{{ 6 * 7 }} %h $HOME é"
PLAYBOOK = """\
- hosts: nodes
  gather_facts: false
  tasks:
    - shell: 'echo "$(id -un)@$(hostname) $NOTE" >~/played'
      environment: {NOTE: "{{ cobalt_attrs.note }}"}
"""
PLAY = "ANSIBLE_PIPELINING=1 ansible-playbook -e ansible_python_interpreter=/usr/bin/python3"


@pytest.fixture(scope="module")
def lab(program):
    with SshLab(program) as lab:
        lab.sh("ann", "ssh-keygen -q -t ed25519 -N '' -f own; cobaltlike keys add own.pub")
        yield lab


@pytest.fixture
def job(lab):
    """A job of ann's on both nodes, which the tests share until one needs the nodes."""
    jobs = lab.queue_manager.get_jobs([{"jobid": "*", "jobname": "shared", "state": "running"}])
    return jobs[0]["jobid"] if jobs else lab.running("ann", jobname="shared")


@pytest.fixture
def free_nodes(lab):
    lab.end_jobs()
    yield
    lab.end_jobs()


def keys_on_disk(lab):
    found = [*lab.var_tmp.rglob("*"), *(lab.root / "home").rglob("*")]
    files = (path for path in found if path.is_file() and path.name != "own")
    return [path for path in files if b"PRIVATE KEY" in path.read_bytes()]


def test_a_command_has_its_streams_its_status_and_the_jobs_variables(lab, job):
    line = "echo $(id -un) $(hostname) $COBALT_JOBID $(cat $COBALT_NODEFILE -); echo no >&2; exit 7"
    done = lab.attempt("ann", f"cobaltlike ssh {job} node02 -- {shlex.quote(line)}", "fed")
    assert done.stdout == f"ann node02 {job} node01 node02 fed\n"
    assert (done.returncode, done.stderr) == (7, "no\n")


def test_a_commands_list_of_nodes_goes_with_it(lab, job):
    line = f"cobaltlike inventory {job} >conf; cobaltlike ssh {job} -- 'ls $COBALT_NODEFILE'"
    node_file = lab.sh("ann", line).strip()
    assert node_file.startswith("/tmp/")
    lab.sh("ann", f"ssh -F conf node01 'while [ -e {node_file} ]; do sleep 0.2; done'")


def test_several_words_stay_words_and_root_gets_in(lab, job):
    words = ["a  b", "$HOME", "it's", "%h", "--", "!x\n"]
    line = shlex.join(["sh", "-c", 'id -un; printf "[%s]" "$@"', "sh", *words])
    said = lab.sh("ann", f"cobaltlike ssh --root {job} -- {line}")
    assert said == "root\n" + "".join(f"[{word}]" for word in words)


def test_a_shell_has_a_terminal_and_a_command_has_one_if_it_asks(lab, job):
    terminal = lab.terminal("ann", f"cobaltlike ssh {job}")
    assert terminal.ask("$(hostname) $(tty | cut -c1-8)") == ["node01", "/dev/pts"]
    terminal.type("echo begun$?; sed s/x/y/\n")
    terminal.expect("begun0")
    terminal.type("is-x\n")
    terminal.expect("is-y")
    terminal.type("\x03")
    terminal.expect("^C")
    terminal.expect("$ ")  # Until the prompt, sed might still read what is typed.
    terminal.type("exit 3\n")
    assert terminal.status() == 3
    for flag, status in {"": 1, "-t": 0}.items():
        assert lab.terminal("ann", f"cobaltlike ssh {flag} {job} -- test -t 1").status() == status


def test_a_killed_command_leaves_no_key_and_no_ssh(lab, job):
    before = keys_on_disk(lab)
    process = lab.start_as("ann", f"TMPDIR=$HOME exec cobaltlike ssh {job} -- 'echo in; sleep 600'")
    assert process.stdout.readline() == "in\n"
    process.kill()
    assert process.stdout.read() == ""  # ssh has closed it too.
    assert keys_on_disk(lab) == before


def test_a_login_node_gets_in_over_tls(lab, job):
    url = json.loads(lab.sh("ann", "cobaltlike token new --save --json"))["server"]
    away = f"""hostname login; export COBALTLIKE_SERVER={url} XDG_CONFIG_HOME=../ann/.config
        export TMPDIR=$HOME
        cobaltlike ssh {job} -- id -un
        cobaltlike inventory {job} >conf; ssh -n -F conf node02 hostname; rm -r cobaltlike-jobs.0"""
    assert lab.sh("root", f"unshare --uts sh -ec {shlex.quote(away)}") == "ann\nnode02\n"


def test_scp_sftp_and_rsync_work_from_the_printed_config(lab, job, program):
    line = f"""cobaltlike inventory {job} >conf; echo data >file
        scp -F conf file node01:a; echo 'put file b' | sftp -b - -F conf node01 >/dev/null
        {program("rsync")} -e 'ssh -F conf' file node01:c
        ssh -F conf node01 cat a b c; ssh -F conf root@node02 id -un"""
    assert lab.sh("ann", line).split() == ["data", "data", "data", "root"]
    assert lab.attempt("ann", f"cobaltlike inventory {job}").stderr == ""


def test_the_config_can_be_included_and_changes_no_other_host(lab, job):
    others = f"ssh -G example.org; ssh -G {lab.addresses['node01']}; ssh -G node011"
    lab.sh("ann", "mkdir -p .ssh; umask 077; printf 'Include jobs/*\\nUser me\\n' >.ssh/config")
    before = lab.sh("ann", others)
    lab.sh("ann", f"umask 077; mkdir .ssh/jobs; cobaltlike inventory {job} >.ssh/jobs/one")
    assert lab.sh("ann", others) == before and "user me\n" in before
    assert lab.sh("ann", "ssh node02 'id -un; hostname'; rm -r .ssh") == "ann\nnode02\n"


def test_an_added_key_logs_in(lab, job):
    own = "ssh -F none -p 2222 -i own -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null"
    assert lab.sh("ann", f"{own} root@{lab.addresses['node01']} id -un") == "root\n"


def test_ansible_runs_for_the_owner_and_a_guest_and_not_for_a_third_user(lab, job, program):
    program("ansible-playbook")
    lab.system.set_attributes([{"name": "*"}], {"attributes": {"note": TEMPLATE}})
    (lab.root / "play.yml").write_text(PLAYBOOK)
    inventory = f"cobaltlike inventory {job} --format ansible"
    assert "belongs to ann" in lab.refusal("bob", inventory)
    assert lab.sh("ann", f"cobaltlike invite {job} bob") == f"guests of job {job}: bob\n"
    for user in ("ann", "bob"):
        lab.sh(user, f"{inventory} >hosts.yml; {PLAY} -i hosts.yml {lab.root}/play.yml")
        for node in lab.addresses:
            played = lab.root / "nodes" / node / "ann/played"
            assert played.read_text() == f"ann@{node} {TEMPLATE}\n"
            played.unlink()

    for command in (inventory, f"cobaltlike ssh {job} -- true", f"cobaltlike invite {job} cat"):
        assert f"permission denied: job {job} belongs to ann" in lab.refusal("cat", command)
    # With no check of the host key, so that it is the nodes that refuse.
    line = f"cat >hosts.yml; ANSIBLE_HOST_KEY_CHECKING=0 {PLAY} -i hosts.yml {lab.root}/play.yml"
    done = lab.attempt("cat", line, (lab.home("ann") / "hosts.yml").read_text())
    assert (done.returncode, done.stdout.count("UNREACHABLE!")) == (4, 2), done.stdout
    assert not list(lab.root.glob("nodes/*/ann/played"))
    # Ansible's message for a refused login varies, so ssh itself is asked for the cause.
    ssh = "ssh -n -F conf -oBatchMode=yes -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null"
    config = lab.sh("ann", f"cobaltlike inventory {job}")
    for node in lab.addresses:
        refused = lab.attempt("cat", f"cat >conf; {ssh} {node} true", config)
        assert "Permission denied (publickey)" in refused.stderr


def test_a_revoked_guest_gets_no_key_and_keeps_the_one_they_have(lab, job):
    lab.sh("ann", f"cobaltlike invite {job} bob")
    line = f"cobaltlike inventory {job} >conf; cobaltlike ssh {job} -- id -un"
    assert lab.sh("bob", line) == "ann\n"
    assert "belongs to ann" in lab.refusal("bob", f"cobaltlike power cycle --job {job}")
    done = lab.attempt("ann", f"cobaltlike invite {job} bob --revoke")
    assert done.stdout == f"guests of job {job}: none\n" and "until the job ends" in done.stderr
    assert "belongs to ann" in lab.refusal("bob", f"cobaltlike ssh {job} -- true")
    assert lab.sh("bob", "ssh -F conf node01 id -un") == "ann\n"


def test_the_key_goes_when_the_job_has_ended_and_opens_no_later_one(lab, job):
    lab.sh("ann", f"cobaltlike inventory {job} >conf")
    (key,) = lab.var_tmp.glob("cobaltlike-jobs.61101/*/key")
    assert [path.stat().st_mode & 0o777 for path in (key, key.parent)] == [0o600, 0o700]
    lab.end_jobs()
    later = lab.running("bob")
    line = "ssh -F conf -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null root@node01 true"
    assert "Permission denied" in lab.refusal("ann", line)
    assert lab.sh("bob", f"cobaltlike ssh {later} -- id -un") == "bob\n"  # Whose shell is tcsh.
    assert f"job {job} is not running" in lab.refusal("ann", f"cobaltlike inventory {job}")
    assert not key.parent.exists()
    lab.end_jobs()


def test_an_entry_image_is_reached_by_the_sites_settings(lab, free_nodes):
    job = lab.running("ann", "default")
    line = f"""cobaltlike ssh {job} -- id -un; cobaltlike inventory {job} >conf
        ssh -F conf node02 'id -un; hostname'; cobaltlike inventory {job} --format ansible"""
    said = lab.sh("ann", line)
    assert said.startswith("site\nsite\nnode02\n") and 'ansible_user: !unsafe "site"' in said
    warning = lab.attempt("ann", f"cobaltlike inventory {job}").stderr
    assert "still reaches these nodes when they are another job's" in warning
    assert "site's settings decide" in lab.attempt("ann", f"cobaltlike invite {job} bob").stderr


def test_an_allocation_shares_its_folder_with_a_shell_and_runs_mpi(lab, free_nodes, program):
    script = f"""
import subprocess
from cobaltlike.client import Cluster
with Cluster().allocate(2, image="mine") as nodes:
    nodes.run("echo made >file", check=True)
    for flags in ([], ["--root"]):
        subprocess.run(["cobaltlike", "ssh", *flags, str(nodes.id), "--", "cat", "file"])
    mpiexec = "{program("mpiexec.mpich")}"
    ran = nodes.mpirun("echo $PMI_RANK@$(hostname)", check=True, mpiexec=mpiexec)
    print(*sorted(ran.stdout.split()))
"""
    assert lab.sh("ann", "python", script).split() == ["made", "made", "0@node01", "1@node02"]


def test_an_allocation_offers_addresses_a_config_and_invitations(lab, free_nodes):
    script = """
import json, subprocess
from cobaltlike.client import Cluster
with Cluster().allocate(2, image="mine") as nodes:
    open("conf", "w").write(nodes.ssh_config())
    name = subprocess.check_output(["ssh", "-nF", "conf", "node02", "hostname"], text=True)
    guests = [nodes.invite("bob", "cat"), nodes.invite("cat", revoke=True)]
    print(json.dumps([nodes.addresses, name, guests, nodes.ansible_inventory()]))
"""
    addresses, name, guests, inventory = json.loads(lab.sh("ann", "python", script))
    assert (addresses, name, guests) == (lab.addresses, "node02\n", [["bob", "cat"], ["bob"]])
    key = re.search(r'private_key_file: !unsafe "/var/tmp/(.*)"', inventory)[1]
    assert (lab.var_tmp / key).parent.exists() and not (lab.var_tmp / key).exists()


def start_session(lab, flags=""):
    terminal = lab.terminal("ann", f"qsub -I -n 2 -t 30 --image mine {flags}")
    job = re.search(r"--wait (\d+)", terminal.expect("to end it"))[1]
    assert lab.queue_manager.get_jobs([{"jobid": int(job), "keepalive": 900}])
    assert terminal.ask("$(hostname) $COBALT_JOBID") == ["node01", job]
    return terminal, job


def test_qsub_lands_on_the_first_node_and_ends_the_job_with_the_shell(lab, free_nodes):
    lab.sh("ann", "echo given >input")
    terminal, job = start_session(lab, "--env 'SECRET=a b' --put input --get result")
    assert terminal.ask("$(cat input; cp input result)") == ["given"]
    assert terminal.ask('"$SECRET" $COBALT_BLOCKSIZE') == ["a", "b", "2"]
    terminal.type("exit 5\n")
    assert (terminal.status(), lab.reach(job)["outcome"]) == (5, "completed")
    assert (lab.home("ann") / "result").read_text() == "given\n"


def test_a_closed_terminal_leaves_the_job(lab, free_nodes):
    terminal, job = start_session(lab)
    terminal.close()
    assert terminal.process.wait(120) == 128 + signal.SIGHUP
    assert lab.sh("ann", f"cobaltlike ssh {job} -- hostname") == "node01\n"


def test_the_owner_stays_in_the_job_across_a_reboot(lab, free_nodes):
    terminal, job = start_session(lab)
    lab.halt("node01")
    try:
        terminal.expect("the shell on node01 was cut off")
        terminal.expect(f"cobaltlike ssh --wait {job}")
        assert (terminal.status(), lab.job(job)["state"]) == (255, "running")
        terminal = lab.terminal("ann", f"cobaltlike ssh --wait {job}")
        terminal.expect("node01 does not answer; still waiting")
    finally:
        lab.boot("node01")
    assert terminal.ask("$(hostname)") == ["node01"]
    lab.run("qdel", job)
    terminal.expect(f"job {job} has ended")
    assert terminal.status() == 1
    eventually(lambda: lab.job(job)["state"] == "done")
