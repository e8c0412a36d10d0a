"""The SSH launcher, through the real forker, to a real sshd."""

import os
import pwd
import shutil
import signal
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from support.lab import eventually
from support.sshd import needs_root

pytestmark = needs_root

NASTY = "a b\n'\"; $(touch /tmp/x) `id` \\ * ! é \x81 \n.\n"
WAIT = "echo up; while :; do sleep 1; done"
ESCAPE = """
(setsid env -i /bin/sh -c 'trap "" TERM HUP; : >/tmp/up; exec sleep 1000' &)
until rm /tmp/up 2>/dev/null; do :; done
"""
REMOVED = "/tmp/cobaltlike.t was removed from n1 while the script ran"
every_userland = pytest.mark.parametrize("login", ["sh", "busybox"])


@pytest.mark.parametrize("login", ["sh", "bash", "tcsh", "busybox"])
def test_the_script_gets_all_that_is_its_own(launch, forker, node, tmp_path, login):
    (tmp_path / "in").write_bytes(data := bytes(range(256)) * 2000)
    body = 'printf "%s|" "${0##*/}" "$@" "$A" "$PWD" "$(umask)" >&2; cat - "$COBALT_NODEFILE"'
    env = {"A": NASTY, "not-a-name": "x", "OPTIND": "x", "dir": "/nowhere"}
    launch(body, NASTY, "", login=login, script={"env": env, "stdin": str(tmp_path / "in")})
    assert forker.ending() == (0, None, "the script exited with status 0")
    assert (tmp_path / "stdout").read_bytes() == data + b"n1\nn2\n"
    assert forker.read("stderr") == f"my job|{NASTY}||{NASTY}|/tmp|0027|"
    assert f"starting {tmp_path}/my job on n1 n2" in forker.read("log")
    eventually(node.is_clean)


def test_what_the_node_has_is_used_in_place(launch, forker, node):
    (node.tmp / "own").write_text('echo "$0" "$PWD"')
    (node.tmp / "own").chmod(0o755)
    launch("", script={"argv": ["./own"], "cwd": "/tmp"})
    assert (forker.ending()[0], forker.read("stdout")) == (0, "/tmp/./own /tmp\n")


@every_userland
def test_a_script_starts_with_no_signal_ignored_and_no_file_of_ours(launch, forker, login):
    body = "grep SigIgn /proc/self/status; ls /proc/self/fd"
    launch("", login=login, script={"argv": ["sh", "-c", body]})
    assert forker.ending()[0] == 0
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
    assert forker.ending() == (status, None, f"the script {how}")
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
    assert forker.ending()[:2] == (7, None)


def test_a_report_has_an_extension_only_once_the_node_has_taken_it(launch, forker, node):
    launch(WAIT)
    forker.read("stdout")
    node.freeze()
    forker.ask("extend", "t", 5000)
    assert forker.report()["extended_to_s"] == 0
    node.resume()
    eventually(lambda: forker.report()["extended_to_s"] == 5000)
    forker.ask("signal", "t", signal.SIGKILL, "")
    forker.result()


def test_a_signal_during_the_login_is_not_lost(launch, forker, node):
    node.freeze()
    launch("exec sleep 1000")
    eventually(lambda: any(b"127.0.0.1" in argv for argv in forker.descendants().values()))
    forker.ask("signal", "t", signal.SIGTERM, "deleted by ann")
    node.resume()
    assert forker.ending() == (143, None, "deleted by ann; the script was killed by SIGTERM")


@every_userland
def test_nothing_outlives_the_script(launch, forker, node, login):
    launch(ESCAPE, login=login)
    assert forker.ending()[0] == 0
    assert not forker.result()["may_linger"]
    eventually(node.is_clean)


@every_userland
def test_nothing_outlives_sigkill(launch, forker, node, login):
    launch(ESCAPE + WAIT, login=login)
    forker.read("stdout")
    forker.ask("signal", "t", signal.SIGKILL, "")
    assert forker.ending() == (137, None, "the script was killed by SIGKILL")
    eventually(node.is_clean)


def test_output_is_not_emptied_by_a_script_that_opens_it_again(launch, forker):
    launch("echo one; echo two >/dev/stdout")
    assert (forker.ending()[0], forker.read("stdout")) == (0, "one\ntwo\n")


def test_the_runs_folder_is_private(launch, forker, node):
    launch(WAIT, script={"run": "7-abc"})
    forker.read("stdout")
    assert (node.tmp / "cobaltlike.7-abc").stat().st_mode & 0o777 == 0o700


def test_a_folder_that_another_user_has_made_is_not_used(launch, forker, node):
    (folder := node.tmp / "cobaltlike.t").mkdir()
    folder.chmod(0o777)
    launch("echo ran")
    assert forker.ending() == (126, "system", "on n1: cannot make a folder in /tmp")
    assert not os.listdir(folder)


def test_input_from_a_pipe_arrives(launch, forker, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    launch("cat", script={"stdin": str(pipe)})
    pipe.write_text("given\n")
    assert (forker.ending()[0], forker.read("stdout")) == (0, "given\n")


@every_userland
def test_a_missing_folder_is_told_in_three_places(launch, forker, login):
    launch("echo own >&2; pwd", login=login, script={"cwd": "/no/such $(id)\x1b"})
    news = "n1 has no folder /no/such $(id)\\x1b, so the script runs in /run/home; "
    news += "qsub --put copies files to the node"
    assert (forker.result()["status"], forker.result()["notes"]) == (0, [news])
    assert forker.read("stderr") == f"cobaltlike: {news}\nown\n"
    assert forker.read("stdout") == "/run/home\n"
    assert forker.read("log").count(news) == 1


def test_a_script_whose_folder_is_removed_is_ended(launch, forker, node):
    launch(f"{ESCAPE} echo up; exec sleep 1000")
    forker.read("stdout")
    node.freeze()
    shutil.rmtree(node.tmp / "cobaltlike.t")
    node.resume()
    assert forker.ending() == (255, "system", REMOVED)
    eventually(node.is_clean)


def test_a_script_that_removes_a_part_of_our_folder_does_not_run_twice(launch, forker, node):
    """So it looks in the middle of `rm -r /var/tmp/*`."""
    launch("echo ran >>runs; rm cobaltlike.t/owner.0; exec sleep 1000")
    eventually((runs := node.tmp / "runs").exists)
    eventually(lambda: forker.report()["status"] or runs.read_text().count("ran") > 1)
    assert runs.read_text() == "ran\n"
    assert forker.ending() == (255, "system", REMOVED)
    eventually(lambda: len(node.processes()) == 1)


@pytest.mark.parametrize(
    "words",
    [
        '"System is booting up. Unprivileged users are not permitted to log in yet."\n'
        "Connection closed by 127.0.0.1 port 22",
        "kex_exchange_identification: read: Connection reset by peer",
    ],
    ids=["pam_nologin", "MaxStartups"],
)
def test_a_first_login_that_the_node_cuts_short_is_tried_again(launch, forker, tmp_path, words):
    (first := tmp_path / "first").write_text(words)
    (ssh := tmp_path / "ssh").write_text(
        f'#!/bin/sh\n[ -e {first} ] || exec ssh "$@"\ncat {first} >&2; rm {first}; exit 255\n'
    )
    ssh.chmod(0o755)
    launch("exit 7", program=str(ssh))
    assert forker.ending()[:2] == (7, None)


@pytest.mark.real
@pytest.mark.slow
def test_a_node_that_cuts_every_login_short_is_blamed_in_the_end(launch, forker, tmp_path):
    (ssh := tmp_path / "ssh").write_text("#!/bin/sh\necho Connection closed >&2; exit 255\n")
    ssh.chmod(0o755)
    launch("true", program=str(ssh), is_watched=True)
    eventually(lambda: forker.report()["status"], within_s=180)
    assert forker.ending() == (255, "node", "cannot reach n1: Connection closed")


def test_a_script_whose_supervisor_is_killed_is_ended(launch, forker, node):
    launch(f"kill -9 $PPID; {WAIT}", reboot_wait_s=0.1)
    assert forker.ending() == (
        255,
        "system",
        "the shell that supervised the script on n1 was killed",
    )
    eventually(node.is_clean)


@pytest.mark.real
@pytest.mark.slow
def test_a_process_that_cannot_be_killed_does_not_hold_the_job(launch, forker, node):
    launch("echo up; until [ -e go ]; do sleep 0.05; done; exit 7")
    forker.read("stdout")
    with (node.tmp / "cobaltlike.t/pipe.out").open("w"):
        (node.tmp / "go").touch()
        assert (forker.ending()[:2], forker.result()["may_linger"]) == ((7, None), True)
        eventually(lambda: len(node.processes()) == 1)


def test_one_jobs_end_leaves_another_on_the_node_alone(launch, forker, node):
    launch(f"trap 'exit 7' TERM; {WAIT}")
    forker.read("stdout")
    launch("true", task={"name": "other"})
    eventually(lambda: forker.ask("report", "other")["status"] == 0)
    forker.ask("signal", "t", signal.SIGTERM, "")
    assert forker.ending()[0] == 7


def test_the_environment_is_in_no_argument_list(launch, forker, node):
    launch(WAIT, script={"env": {"TOKEN": "hunter2"}})
    forker.read("stdout")
    lists = list(forker.descendants().values())
    for pid in node.processes():
        with suppress(OSError):
            lists.append(Path(f"/proc/{pid}/cmdline").read_bytes())
    assert any(b"my job" in argv for argv in lists)
    assert not any(b"hunter2" in argv for argv in lists)


def test_the_head_shows_no_argument_or_variable_to_other_users(launch, forker, tmp_path):
    launch(WAIT, "hunter2", script={"env": {"TOKEN": "hunter2"}})
    forker.read("stdout")
    files = [path for path in (tmp_path / "spool").rglob("*") if path.is_file()]
    shown = [*forker.descendants().values(), *map(Path.read_bytes, [*files, tmp_path / "log"])]
    assert any(b"my job" in text for text in shown)
    assert not any(b"hunter2" in text for text in shown)


def test_a_node_that_cannot_be_reached_is_blamed(launch, forker):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        launch("true", port=(port := deaf.getsockname()[1]))
        words = f"ssh: connect to host 127.0.0.1 port {port}: Connection refused"
        assert forker.ending() == (255, "node", f"cannot reach n1: {words}")
        assert forker.report()["is_unstarted"]


def test_a_node_that_never_greets_is_blamed(launch, forker, node):
    node.freeze()
    launch("true", timeout_s=1)
    status, cause, reason = forker.ending()
    assert (status, cause, "timed out" in reason) == (255, "node", True)


@pytest.mark.parametrize("fate", ["freeze", "stop"])
def test_a_node_that_nobody_watches_is_given_up(launch, forker, node, fate):
    launch(WAIT, is_watched=True)
    forker.read("stdout")
    forker.reboot()
    getattr(node, fate)()
    launch(WAIT, lost_after_s=1)
    status, cause, reason = forker.ending()
    assert (status, cause, forker.result()["may_linger"]) == (255, "node", True)
    assert reason.startswith("lost n1: no answer for 1 s")


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"login": "nemo"}, 255, "cannot log in to n1: nemo@127.0.0.1: Permission denied"),
        ({"login": "nologin"}, 255, "account is currently not available"),
        ({"known_hosts_file": Path("/dev/null")}, 255, "Host key verification failed"),
        ({"options": ("Colour=red",)}, 255, "Bad configuration option"),
        ({"program": "no-ssh"}, 255, "cannot run no-ssh: No such file"),
        ({"scratch": "/no/such"}, 126, "on n1: cannot make a folder in /no/such"),
        ({"script": {"argv": ["/no/such"]}}, 127, "neither n1 nor the head node has it"),
        ({"script": {"stdin": "/no/such"}}, 126, "cannot open /no/such"),
    ],
)
def test_a_healthy_node_is_not_blamed(launch, forker, node, changes, status, words):
    launch("true", **changes)
    assert forker.ending()[:2] == (status, "system")
    assert words in forker.ending()[2]
    eventually(node.is_clean)


def test_ssh_runs_as_the_jobs_user(launch, forker, node):
    home = Path(tempfile.mkdtemp(dir="/tmp"))  # Other users cannot enter pytest's folder.
    try:
        shutil.copy(node.key, key := home / 'a "key"')
        for path in (home, key):
            os.chown(path, pwd.getpwnam("nobody").pw_uid, -1)
        task = {"user": "nobody", "stdout": str(home / "out"), "stderr": None}
        body = "id -un; until [ -e go ]; do sleep 0.05; done"
        launch("", task=task, script={"argv": ["sh", "-c", body]}, identity_file=key)
        eventually(lambda: (home / "out").exists() and (home / "out").read_text())
        follower = Path(f"/proc/{list(forker.descendants())[1]}")
        assert f"Uid:\t{home.stat().st_uid}\t" in (follower / "status").read_text()
        assert {(follower / name).stat().st_uid for name in ("mem", "fd")} == {0}
        (node.tmp / "go").touch()
        assert (forker.ending()[0], (home / "out").read_text()) == (0, "sh\n")
        forker.ask("forget", "t")
        launch("", task=task, script={"argv": ["true"]})  # Only root can read this key.
        assert "Permission denied" in forker.ending()[2]
    finally:
        shutil.rmtree(home)
