"""The SSH launcher, through the real forker, to a real sshd."""

import os
import pwd
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from support.lab import eventually
from support.reactor import free_port
from support.sshd import needs_root

from cobaltlike.drivers.launch import Script
from cobaltlike.drivers.launch.ssh import SshLauncher
from cobaltlike.forker import processes

pytestmark = needs_root

NASTY = "a b\n'\"; $(touch /tmp/x) `id` \\ * ! é \x81 \n.\n"
WAIT = "echo up; while :; do sleep 1; done"
ESCAPE = """
(setsid env -i /bin/sh -c 'trap "" TERM HUP; : >/tmp/up; exec sleep 1000' &)
until rm /tmp/up 2>/dev/null; do :; done
"""
every_userland = pytest.mark.parametrize("login", ["sh", "busybox"])


@pytest.fixture
def launch(forker, node, tmp_path):
    def launch(body, *arguments, task=None, script=None, **settings):
        (file := tmp_path / "my job").write_text(f"#!/bin/sh\n{body}\n")
        file.chmod(0o755)
        plain = Script([str(file), *arguments], {}, str(tmp_path), None, 0o027, ["n1", "n2"])
        launcher = SshLauncher(SshLauncher.Settings(**node.settings(**settings)), None)
        wrapped = launcher.wrap(plain._replace(**script or {}), "127.0.0.1")
        fields = {key: value for key, value in wrapped._asdict().items() if key != "place"}
        forker.run("", **fields, **task or {})

    return launch


def ending(forker):
    report = forker.result()
    return report["status"], report["cause"], report["reason"]


def ours(forker):
    """The forker's descendants, each with its arguments."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        process = processes.inspect(int(folder.name))
        while process and process.parent != forker.process.pid:
            process = processes.inspect(process.parent)
        with suppress(OSError):
            if process:
                found[int(folder.name)] = (folder / "cmdline").read_bytes()
    return found


@pytest.mark.parametrize("login", ["sh", "bash", "tcsh", "busybox"])
def test_the_script_gets_all_that_is_its_own(launch, forker, node, tmp_path, login):
    (tmp_path / "in").write_bytes(data := bytes(range(256)) * 2000)
    body = 'printf "%s|" "${0##*/}" "$@" "$A" "$PWD" "$(umask)" >&2; cat - "$COBALT_NODEFILE"'
    env = {"A": NASTY, "not-a-name": "x", "OPTIND": "x", "dir": "/nowhere"}
    launch(body, NASTY, "", login=login, script={"env": env, "stdin": str(tmp_path / "in")})
    assert ending(forker) == (0, None, "the script exited with status 0")
    assert (tmp_path / "stdout").read_bytes() == data + b"n1\nn2\n"
    assert forker.read("stderr") == f"my job|{NASTY}||{NASTY}|/run/home|0027|"
    assert f"starting {tmp_path}/my job on n1 n2" in forker.read("log")
    eventually(node.is_clean)


def test_what_the_node_has_is_used_in_place(launch, forker, node):
    (node.tmp / "own").write_text('echo "$0" "$PWD"')
    (node.tmp / "own").chmod(0o755)
    launch("", script={"argv": ["./own"], "cwd": "/tmp"})
    assert (ending(forker)[0], forker.read("stdout")) == (0, "/tmp/./own /tmp\n")


@every_userland
def test_a_script_starts_with_no_signal_ignored_and_no_file_of_ours(launch, forker, login):
    body = "grep SigIgn /proc/self/status; ls /proc/self/fd"
    launch("", login=login, script={"argv": ["sh", "-c", body]})
    assert ending(forker)[0] == 0
    _, ignored, *descriptors = forker.read("stdout").split()
    assert (int(ignored, 16) & 0x7FFFFFFF, descriptors) == (0, ["0", "1", "2", "3"])


@every_userland
@pytest.mark.parametrize(
    ("body", "status", "how"),
    [
        ("exit 255", 255, "exited with status 255"),
        ("exit 139", 139, "exited with status 139"),
        ("kill -SEGV $$", 139, "was killed by SIGSEGV"),
        ("kill -KILL 0", 137, "was killed by SIGKILL"),
    ],
)
def test_the_true_status_comes_back(launch, forker, tmp_path, login, body, status, how):
    launch(body, login=login)
    assert ending(forker) == (status, None, f"the script {how}")
    assert (tmp_path / "stderr").read_text() == ""


@every_userland
def test_signals_reach_the_script_which_has_its_grace(launch, forker, login):
    traps = "trap 'echo int' INT; trap 'echo term' TERM; trap 'exit 7' USR1"
    launch(f"{traps}; {WAIT}", login=login)
    for number, seen in [
        (signal.SIGINT, "up\n"),
        (signal.SIGTERM, "int\n"),
        (signal.SIGUSR1, "term\n"),
    ]:
        eventually(lambda seen=seen: forker.read("stdout").endswith(seen))
        forker.ask("signal", "t", number, "")
    assert ending(forker)[:2] == (7, None)


def test_a_signal_during_the_login_is_not_lost(launch, forker, node):
    node.freeze()
    launch("exec sleep 1000")
    eventually(lambda: any(b"127.0.0.1" in argv for argv in ours(forker).values()))
    forker.ask("signal", "t", signal.SIGTERM, "deleted by ann")
    for pid in node.processes():
        os.kill(pid, signal.SIGCONT)
    assert ending(forker) == (143, None, "deleted by ann; the script was killed by SIGTERM")


@every_userland
def test_nothing_outlives_the_script(launch, forker, node, login):
    launch(ESCAPE, login=login)
    assert ending(forker)[0] == 0
    assert "sleep" not in node.processes().values()
    eventually(node.is_clean)


@every_userland
def test_nothing_outlives_sigkill(launch, forker, node, login):
    launch(ESCAPE + WAIT, login=login)
    forker.read("stdout")
    forker.ask("signal", "t", signal.SIGKILL, "")
    assert ending(forker) == (137, None, "the script was killed by SIGKILL")
    eventually(node.is_clean)


@pytest.mark.parametrize("connection", [b"exec /bin/sh\0", b"node.sh run"])
def test_nothing_outlives_either_ssh_client(launch, forker, node, connection):
    launch(ESCAPE + WAIT)
    forker.read("stdout")
    (client,) = [pid for pid, argv in ours(forker).items() if connection in argv]
    os.kill(client, signal.SIGKILL)
    assert ending(forker)[:2] == (255, "node")
    eventually(node.is_clean)


def test_one_jobs_end_leaves_another_on_the_node_alone(launch, forker, node):
    launch(f"trap 'exit 7' TERM; {WAIT}")
    forker.read("stdout")
    launch("true", task={"name": "other"})
    eventually(lambda: forker.ask("report", "other")["status"] == 0)
    forker.ask("signal", "t", signal.SIGTERM, "")
    assert ending(forker)[0] == 7


def test_the_environment_is_in_no_argument_list(launch, forker, node):
    launch(WAIT, script={"env": {"TOKEN": "hunter2"}})
    forker.read("stdout")
    lists = list(ours(forker).values())
    for pid in node.processes():
        with suppress(OSError):
            lists.append(Path(f"/proc/{pid}/cmdline").read_bytes())
    assert any(b"my job" in argv for argv in lists)
    assert not any(b"hunter2" in argv for argv in lists)


def test_the_head_shows_no_argument_or_variable_to_other_users(launch, forker, tmp_path):
    launch(WAIT, "hunter2", script={"env": {"TOKEN": "hunter2"}})
    forker.read("stdout")
    files = [path for path in (tmp_path / "spool").rglob("*") if path.is_file()]
    shown = [*ours(forker).values(), *map(Path.read_bytes, [*files, tmp_path / "log"])]
    assert any(b"my job" in text for text in shown)
    assert not any(b"hunter2" in text for text in shown)


def test_a_node_that_cannot_be_reached_is_blamed(launch, forker):
    launch("true", port=(port := free_port()))
    words = f"ssh: connect to host 127.0.0.1 port {port}: Connection refused"
    assert ending(forker) == (255, "node", f"cannot reach n1: {words}")


def test_a_node_that_never_greets_is_blamed(launch, forker, node):
    node.freeze()
    launch("true", timeout_s=1)
    status, cause, reason = ending(forker)
    assert (status, cause, "timed out" in reason) == (255, "node", True)


def test_a_node_that_falls_silent_is_blamed(launch, forker, node):
    launch(WAIT, lost_after_s=8)
    forker.read("stdout")
    node.freeze()
    assert ending(forker) == (255, "node", "lost n1: Timeout, server 127.0.0.1 not responding.")


def test_a_node_that_dies_is_blamed(launch, forker, node):
    launch(WAIT)
    forker.read("stdout")
    node.stop()
    status, cause, reason = ending(forker)
    assert (status, cause, reason.startswith("lost n1: ")) == (255, "node", True)


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"login": "nemo"}, 255, "cannot log in to n1: nemo@127.0.0.1: Permission denied"),
        ({"login": "nologin"}, 255, "account is currently not available"),
        ({"known_hosts_file": Path("/dev/null")}, 255, "Host key verification failed"),
        ({"options": ("Colour=red",)}, 255, "Bad configuration option"),
        ({"program": "no-ssh"}, 255, "no-ssh: not found"),
        ({"scratch": "/no/such"}, 126, "on n1: cannot make a folder in /no/such"),
        ({"script": {"argv": ["/no/such"]}}, 127, "neither n1 nor the head node has it"),
        ({"script": {"stdin": "/no/such"}}, 126, "cannot open /no/such"),
    ],
)
def test_a_healthy_node_is_not_blamed(launch, forker, node, changes, status, words):
    launch("true", **changes)
    assert ending(forker)[:2] == (status, "system")
    assert words in ending(forker)[2]
    eventually(node.is_clean)


def test_ssh_runs_as_the_jobs_user(launch, forker, node):
    home = Path(tempfile.mkdtemp(dir="/tmp"))  # Other users cannot enter pytest's folder.
    try:
        shutil.copy(node.key, key := home / 'a "key"')
        for path in (home, key):
            os.chown(path, pwd.getpwnam("nobody").pw_uid, -1)
        task = {"user": "nobody", "stdout": str(home / "out"), "stderr": None}
        launch("", task=task, script={"argv": ["id", "-un"]}, identity_file=key)
        assert (ending(forker)[0], (home / "out").read_text()) == (0, "sh\n")
        forker.ask("forget", "t")
        launch("", task=task, script={"argv": ["true"]})  # Only root can read this key.
        assert "Permission denied" in ending(forker)[2]
    finally:
        shutil.rmtree(home)


def test_a_node_that_the_daemon_watches_is_not_given_up_by_ssh():
    launcher = SshLauncher(SshLauncher.Settings(lost_after_s=60), None)
    script = Script(["true"], {}, None, None, 0o022, ["n1"])
    assert "ServerAliveCountMax=3 " in launcher.wrap(script, "n1").relay + " "
    assert "ServerAliveCountMax=5760" in launcher.wrap(script, "n1", is_watched=True).relay
