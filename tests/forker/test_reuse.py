"""A shepherd and its starter take one task after another, and nothing passes between those."""

import json
import os
import pwd
import shutil
import signal
import sys
import tempfile
from itertools import count
from pathlib import Path

import pytest
from support.lab import eventually, is_alive
from support.sshd import needs_root

WHO = "read -r _ _ _ shepherd _ </proc/$PPID/stat; echo $shepherd $PPID"
#: All that a process inherits, but for what the task sets.
INHERITED = """
grep -E '^(Uid|Gid|Groups|Umask|Sig(Blk|Ign)|ShdPnd|Cap(Inh|Prm|Eff|Amb)|Cpus_allowed):' \
    /proc/self/status
cat /proc/self/limits; nice; pwd; ls /proc/self/fd; env | grep -v ^COBALT_NODEFILE= | sort
"""
#: Runs the forker with other figures for its pool.
WITH_POOL = """
import runpy, sys
from cobaltlike.forker import pool
pool.MAX_IDLE, pool.IDLE_S = map(float, sys.argv[1:3])
del sys.argv[1:6]
runpy.run_module("cobaltlike.forker", run_name="__main__")
"""


class Tasks:
    """Each has a name and an output file of its own, in a folder that every user can write."""

    def __init__(self, forker, folder):
        self.forker, self.folder, self._numbers = forker, folder, count()

    def start(self, body, **fields):
        name = f"t{next(self._numbers)}"
        files = {"stdout": str(self.folder / name), "stderr": None, "log": None}
        self.forker.run(body, **{"name": name, "cwd": str(self.folder), **files, **fields})
        return name

    def output(self, name):
        path = self.folder / name
        return eventually(lambda: path.exists() and path.read_text())

    def run(self, body, **fields):
        name = self.start(body, **fields)
        assert self.forker.result(name)["status"] == 0
        return (self.folder / name).read_text()

    def who(self, before=":", **fields):
        """The shepherd and the starter of a task that has ended."""
        return list(map(int, self.run(f"{before}\n{WHO}", **fields).split()))

    def start_waiting(self):
        """The name, the shepherd, the starter and the script of a task that waits for `go`."""
        name = self.start(f"{WHO} $$; until [ -e go ]; do sleep 0.02; done; exit 7")
        return name, *map(int, self.output(name).split())


@pytest.fixture
def tasks(forker):
    folder = Path(tempfile.mkdtemp(dir="/var/tmp"))  # Other users cannot enter pytest's folder.
    folder.chmod(0o777)
    restart(forker, idle_s=3600)
    yield Tasks(forker, folder)
    for name in forker.ask("names"):
        forker.ask("signal", name, signal.SIGKILL, "")
    shutil.rmtree(folder)


def restart(forker, most=32, idle_s=3600, within=()):
    forker.kill()
    forker.start(within=[*within, sys.executable, "-c", WITH_POOL, str(most), str(idle_s)])


def await_end(*pids):
    eventually(lambda: not any(map(is_alive, pids)))


def test_tasks_in_turn_have_the_same_processes_which_keep_no_file_of_theirs(tasks):
    def open_files(pids):
        return [sorted(map(os.readlink, Path(f"/proc/{pid}/fd").iterdir())) for pid in pids]

    pids = tasks.who()
    before = open_files(pids)
    assert [tasks.who(stdin="/etc/passwd") for _ in range(3)] == [pids] * 3
    assert open_files(pids) == before
    assert os.readlink(f"/proc/{pids[1]}/cwd") == "/"


@needs_root
def test_each_user_has_their_own_shepherd_and_only_their_own_rights(tasks):
    users = ["nobody", "daemon", "root"]
    first = [tasks.who(user=user, log=str(tasks.folder / user)) for user in users]
    assert len({pid for pids in first for pid in pids}) == 6
    for user, pids in zip(users[:2], first, strict=False):
        entry = pwd.getpwnam(user)
        status = dict(line.split(":") for line in tasks.run(INHERITED, user=user).splitlines()[:4])
        assert status["Uid"].split() == [str(entry.pw_uid)] * 4
        assert status["Gid"].split() == [str(entry.pw_gid)] * 4
        assert set(map(int, status["Groups"].split())) == set(os.getgrouplist(user, entry.pw_gid))
        assert tasks.who(user=user) == pids
    assert {path.stat().st_gid for path in tasks.forker.folder.glob("spool/*/*")} == {os.getgid()}


@needs_root
def test_a_reused_starter_opens_files_as_the_user(tasks):
    tasks.who(user="nobody")
    (private := tasks.folder / "private").touch(0o660)
    report = tasks.forker.result(tasks.start("true", user="nobody", stdin=str(private)))
    assert report["reason"] == f"cannot open {private}: Permission denied"


@needs_root
def test_a_script_can_signal_neither_its_shepherd_nor_its_waiting_starter(tasks):
    settled = f"until grep -q '^Uid:.0.0' /proc/$PPID/status; do sleep 0.01; done; {WHO} >/dev/null"
    body = f"{settled}; kill -0 $shepherd || echo no; kill -0 $PPID || echo no"
    assert [tasks.run(body, user="nobody") for _ in range(2)] == ["no\nno\n"] * 2


@needs_root
def test_a_script_gets_none_of_the_forkers_ambient_capabilities(tasks, program):
    restart(tasks.forker, within=[program("setpriv"), "--inh-caps=+kill", "--ambient-caps=+kill"])
    held = tasks.run("grep -E '^Cap(Prm|Eff|Amb)' /proc/self/status", user="nobody")
    assert [int(mask, 16) for mask in held.split()[1::2]] == [0, 0, 0]


@pytest.mark.parametrize("user", [pytest.param("nobody", marks=needs_root), None])
def test_a_task_inherits_the_same_after_one_that_changed_everything(tasks, user):
    fields = {"user": user} if user else {}
    fresh = tasks.run(INHERITED, **fields)
    changes = "ulimit -n 50; umask 0; trap '' TERM USR1; renice -n 5 $$ >/dev/null; exec 7</"
    own = {"env": {"SECRET": "1"}, "umask": 0o777, "cwd": "/tmp", "stdout": os.devnull}
    pids = tasks.who(**fields)
    assert tasks.forker.result(tasks.start(changes, **own, **fields))["status"] == 0
    assert tasks.run(INHERITED, **fields) == fresh
    assert tasks.who(**fields) == pids


@pytest.mark.parametrize("victim", ["$PPID", "$shepherd"])
def test_a_process_that_was_reniced_takes_no_further_task(tasks, victim):
    usual = tasks.run("nice")
    tasks.run(f"{WHO}; renice -n 19 {victim}; setsid sleep 100 &")
    tasks.run(f"{WHO}; renice -n 19 {victim}")
    assert tasks.run("nice") == usual


@pytest.mark.parametrize("victim", ["$PPID", "$shepherd"])
def test_a_process_whose_limits_were_changed_takes_no_further_task(tasks, victim):
    """A script can change them if the forker runs as its user, as in a lab."""
    usual = tasks.run("cat /proc/self/limits")
    lower = f"{WHO}; prlimit --pid {victim} --nofile=99: || exit"
    tasks.run(f"{lower}; setsid sleep 100 &")
    tasks.run(lower)
    assert tasks.run("cat /proc/self/limits") == usual


def test_what_a_task_left_running_is_gone_before_the_next(tasks):
    shepherd, _ = tasks.who("(setsid sleep 100 & echo $! >stray)")
    assert not is_alive(int(tasks.output("stray")))
    assert tasks.who()[0] == shepherd


def test_the_signals_for_one_task_do_not_reach_the_next(tasks):
    name, shepherd, *_ = tasks.start_waiting()
    tasks.forker.ask("signal", name, signal.SIGKILL, "deleted")
    assert tasks.forker.result(name)["status"] == 137
    following = tasks.start(WHO)
    tasks.forker.ask("signal", name, signal.SIGKILL, "deleted")
    assert tasks.forker.result(following)["reason"] == "the script exited with status 0"
    assert int(tasks.output(following).split()[0]) == shepherd


def test_a_stopped_script_that_its_user_continues_is_seen_to_end(tasks):
    name = tasks.start("echo $$; exec sleep 1000")
    script = int(tasks.output(name))
    tasks.forker.ask("signal", name, signal.SIGSTOP, "")
    eventually(lambda: "(stopped)" in Path(f"/proc/{script}/status").read_text())
    os.kill(script, signal.SIGCONT)
    os.kill(script, signal.SIGUSR1)
    assert tasks.forker.result(name)["reason"] == "the script was killed by SIGUSR1"


def test_a_start_that_hangs_on_the_users_file_can_be_ended(tasks):
    tasks.who()
    os.mkfifo(fifo := tasks.folder / "fifo")
    name = tasks.start("true", stdin=str(fifo))
    tasks.forker.ask("signal", name, signal.SIGTERM, "deleted")
    assert tasks.forker.result(name)["reason"] == "deleted; the script was killed by SIGTERM"
    assert tasks.run("echo next") == "next\n"


def test_a_relay_and_a_plain_script_take_turns_on_one_shepherd(tasks):
    shepherd, starter = tasks.who()
    assert tasks.run("", argv=["sh", "-s", "name"], relay="echo $PPID") == f"{shepherd}\n"
    assert not is_alive(starter)
    assert tasks.who()[0] == shepherd


def test_a_large_task_reaches_a_reused_shepherd(tasks):
    tasks.who()
    env = {f"V{number}": "x" * 100_000 for number in range(10)}
    assert tasks.run("echo ${#V9}", env=env) == "100000\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("victim", [0, 1], ids=["shepherd", "starter"])
def test_one_that_is_killed_while_idle_is_replaced(tasks, victim, number):
    old = tasks.who()
    os.kill(old[victim], number)
    await_end(*old[victim:])
    assert tasks.who()[victim] != old[victim]


@pytest.mark.parametrize(
    ("victims", "ending"),
    [([0], (255, "head")), ([1], (137, None)), ([0, 1], (255, "head"))],
    ids=["shepherd", "starter", "both"],
)
def test_a_task_ends_with_a_reused_process_that_is_killed(tasks, victims, ending):
    old = tasks.who()
    name, *pids = tasks.start_waiting()
    assert pids[:2] == old
    note = tasks.forker.folder / "spool" / name / "script"
    assert json.loads(eventually(lambda: note.exists() and note.read_text()))[0] == pids[2]
    for victim in victims:
        os.kill(pids[victim], signal.SIGKILL)
    report = tasks.forker.result(name)
    assert (report["status"], report["cause"]) == ending
    await_end(*pids[1:])
    assert tasks.run("echo next") == "next\n"


def test_idle_shepherds_end_with_the_forker_and_busy_ones_after_their_task(tasks):
    tasks.who()
    name, *busy = tasks.start_waiting()
    idle = tasks.who()
    restart(tasks.forker)
    await_end(*idle)
    assert all(map(is_alive, busy))
    (tasks.folder / "go").touch()
    assert tasks.forker.result(name)["status"] == 7
    await_end(*busy)


def test_only_so_many_shepherds_stay_idle(tasks):
    restart(tasks.forker, most=2)
    waiting = [tasks.start_waiting() for _ in range(4)]
    (tasks.folder / "go").touch()
    for name, *_ in waiting:
        tasks.forker.result(name)
    eventually(lambda: sum(is_alive(shepherd) for _, shepherd, *_ in waiting) == 2)
    assert tasks.who()[0] in [shepherd for _, shepherd, *_ in waiting]


def test_a_shepherd_that_gets_no_task_ends(tasks):
    restart(tasks.forker, idle_s=0.05)
    await_end(*tasks.who())
    assert tasks.run("echo next") == "next\n"
