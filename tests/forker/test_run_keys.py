"""A run's own keys, through the real forker and the client, to a real sshd and a real dropbear."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path
from shutil import rmtree
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from support.lab import eventually
from support.sshd import Sshd, needs_root

from cobaltlike.client._remote.hosts import access_to
from cobaltlike.client._remote.remote_dir import RemoteDir
from cobaltlike.drivers.launch.local import LocalLauncher
from cobaltlike.drivers.launch.ssh import SshLauncher
from cobaltlike.system.access.key_generation import new_run_keys
from cobaltlike.system.access.node_access import _on_the_wire
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.execution.host_source import Host, ssh_access
from cobaltlike.system.state import ProcessGroup

pytestmark = needs_root

KEYS = new_run_keys()
SHOW_KEY = 'readlink "${COBALTLIKE_SSH_CONFIG%/*}/key"'
#: The node's account `sh` stands for the user's own.
NODE_UID = "61000\n"
both_servers = pytest.mark.parametrize("node", ["sshd", "dropbear"], indirect=True)


@pytest.fixture
def node(request, tmp_path, program):
    node = Sshd(tmp_path, program, KEYS, getattr(request, "param", "sshd"))
    yield node
    node.stop()


def run_on(node, body="", keys=KEYS):
    """A group, a launcher whose own login and keys would all fail, and the way in."""
    fields = {"user": "sh", "location": ("n1",), "executable": "sh", "args": ("-c", body)}
    group = ProcessGroup(id=1, task="t", walltime_s=99, grace_s=99, events=(), keys=keys, **fields)
    options = ("StrictHostKeyChecking=no", "User=nologin", "KexAlgorithms=curve25519-sha256")
    settings = node.launch_settings(login="nologin", identity_file=Path("/none"), options=options)
    launcher = SshLauncher(SshLauncher.Settings(**settings), None)
    return group, launcher, ssh_access(group, [Host("n1", "127.0.0.1", launcher.login)])


def start(forker, node, body, on_head=False, keys=KEYS, user="root"):
    group, launcher, access = run_on(node, body, keys)
    script = forker_tasks.script_of(group, 0)._replace(ssh=access)
    script = (LocalLauncher(None, None) if on_head else launcher).wrap(script, "127.0.0.1")
    out = str(forker.folder / "stdout")
    task = forker_tasks.task_of(replace(group, user=user, stdout=out, stderr=out), script)
    assert KEYS.login.split("\n")[2] not in repr(task)
    forker.ask("start", vars(task))


@both_servers
def test_a_script_runs_on_its_node_by_the_runs_keys(forker, node):
    start(forker, node, 'id -u; printf %s "$COBALTLIKE_SSH_CONFIG"')
    report = forker.result()
    assert report["status"] == 0, report
    assert forker.read("stdout") == NODE_UID


@pytest.mark.parametrize(
    ("field", "words"), [("host_public", "Host key verification"), ("login", "Permission denied")]
)
def test_another_runs_key_is_refused(forker, node, field, words):
    start(forker, node, "true", keys=replace(KEYS, **{field: getattr(new_run_keys(), field)}))
    report = forker.result()
    assert (report["status"], report["cause"]) == (255, "system")
    assert words in report["reason"]


def test_a_plain_ssh_works_in_an_ordinary_users_script_on_the_head(forker, node):
    top = Path(tempfile.mkdtemp(dir="/var/tmp"))  # Other users cannot enter pytest's folder.
    top.chmod(0o755)
    (top / "stdout").touch()
    (top / "stdout").chmod(0o666)
    own = type(forker)(top)
    try:
        body = f'ssh n1 id -u; ssh bash@n1 id -u; stat -c "%U %a" "$({SHOW_KEY})"; {SHOW_KEY}'
        start(own, node, body, on_head=True, user="nobody")
        own.result()
        *lines, key = own.read("stdout").splitlines()
        assert lines == ["61000", "61001", "nobody 600"]
        assert not Path(key).parent.exists()
    finally:
        own.kill()
        rmtree(top)


@pytest.mark.parametrize("victim", ["script", "shepherd"])
def test_the_key_goes_when_the_run_is_killed(forker, node, victim):
    start(forker, node, f'echo $$ "$({SHOW_KEY})"; exec sleep 1000', on_head=True)
    pid, key = forker.read("stdout").split()
    assert Path(key).read_text() == KEYS.login
    os.kill(int(pid) if victim == "script" else forker.shepherd_of(int(pid)), signal.SIGKILL)
    forker.result()
    eventually(lambda: not Path(key).parent.exists())


@both_servers
@pytest.mark.parametrize("server", [None, "https://head"])
def test_the_client_gets_in_from_the_head_or_a_login_node(node, server, tmp_path, monkeypatch):
    (scratch := tmp_path / 'a "b" 100%').mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    _, launcher, keys = run_on(node)
    facts = {"head": "another", "key": "k", "env": {}, "hosts": [["n1", "127.0.0.1", 0]]}
    facts |= {"logins": [_on_the_wire(launcher.login, True)], "run_keys": keys}
    access = access_to(1, SimpleNamespace(call=lambda *_: facts), server)
    with RemoteDir(access.hosts, {}) as place:
        (result,) = place.run(access.hosts, "id -u", {})
    assert (result.stdout, result.stderr) == (NODE_UID, "")
    plain = [f"{access.keys.path}/bin/ssh", "-n", "n1", "id -u"]
    assert subprocess.check_output(plain, text=True, stderr=subprocess.STDOUT) == NODE_UID
    access.keys.close()
    assert not list(scratch.iterdir())


@pytest.mark.real
@pytest.mark.parametrize(("on_head", "room"), [(True, "12k"), (False, "148k")])
def test_a_script_waits_for_room_for_its_keys(forker, node, on_head, room):
    """The spool has room for all else."""
    forker.kill()
    spool = forker.folder / "spool"
    mounted = ["sh", "-ec", f'mount -t tmpfs -o size={room} none "$0"; exec "$@"', spool]
    forker.start(within=["unshare", "--mount", *mounted])
    start(forker, node, 'test -s "$COBALTLIKE_SSH_CONFIG"' if on_head else "true", on_head)
    inside = f"/proc/{forker.process.pid}/root{spool}"
    eventually(lambda: os.statvfs(inside).f_bfree == 0)
    assert not os.path.exists(f"{inside}/t/started")
    larger = ["mount", "-o", "remount,size=1m", spool]
    subprocess.run(["nsenter", f"--target={forker.process.pid}", "--mount", *larger], check=True)
    assert forker.result()["status"] == 0
