import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.lab import eventually, is_alive

from cobaltlike.forker import processes
from cobaltlike.forker.task import LAST_RESORT_S


def test_a_script_gets_its_files_its_environment_and_nothing_of_ours(forker, tmp_path):
    (tmp_path / "in").write_text("input\n")
    body = 'cat - "$COBALT_NODEFILE"; echo "$A ${PYTEST_VERSION-unset}"; ls /proc/$$/fd >&2; exit 3'
    forker.run(body, env={"A": "$(b)"}, stdin=str(tmp_path / "in"))
    assert forker.result()["status"] == 3
    assert forker.read("stdout") == "input\na\nb\n$(b) unset\n"
    assert {int(fd) for fd in forker.read("stderr").split() if int(fd) < 10} == {0, 1, 2}
    assert forker.read("log").endswith("the script exited with status 3\n")
    assert (tmp_path / "stdout").stat().st_mode & 0o777 == 0o640


def test_a_script_starts_with_no_signal_blocked_or_ignored(forker):
    forker.run("", argv=["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"])
    masks = [int(line.split()[1], 16) for line in forker.read("stdout").splitlines()]
    assert [mask & 0x7FFFFFFF for mask in masks] == [0, 0]


def test_death_by_signal_is_not_success(forker):
    forker.run("kill -SEGV $$")
    report = forker.result()
    assert (report["status"], report["reason"]) == (139, "the script was killed by SIGSEGV")


def test_a_script_that_exits_on_a_signal_is_told_from_one_that_ended_first(forker):
    forker.run("trap 'exit 0' TERM; echo up; sleep 100 & wait")
    forker.read("stdout")
    forker.ask("signal", "t", 15, "pre-empted")
    assert (forker.result()["status"], forker.result()["is_unsignalled"]) == (0, False)


def test_a_signal_for_a_script_that_its_starter_has_yet_to_reap_comes_too_late(forker):
    forker.run("echo $$ $PPID; exec sleep 100")
    script, starter = map(int, forker.read("stdout").split())
    eventually(lambda: "wait" in Path(f"/proc/{starter}/wchan").read_text())
    os.kill(starter, signal.SIGSTOP)
    os.kill(script, signal.SIGHUP)
    eventually(lambda: processes.has_ended(script))
    forker.ask("signal", "t", 15, "pre-empted")
    os.kill(starter, signal.SIGCONT)
    assert forker.result()["is_unsignalled"]


def test_a_signal_right_after_the_start_is_not_lost(forker):
    forker.run("exec sleep 100")
    forker.ask("signal", "t", 15, "deleted by ann")
    assert forker.result()["reason"] == "deleted by ann; the script was killed by SIGTERM"


@pytest.mark.parametrize(
    ("fields", "status", "reason"),
    [
        ({"argv": ["/no/such"]}, 127, "cannot run /no/such: No such file"),
        ({"argv": ["/etc/passwd"]}, 126, "Permission denied"),
        ({"stdout": "/no/such"}, 126, "cannot open /no/such"),
        ({"cwd": "/no/such"}, 126, "cannot enter /no/such"),
        ({"user": "nemo"}, 126, "no user 'nemo'"),
    ],
)
def test_a_script_that_cannot_start_says_why(forker, fields, status, reason):
    forker.run("true", **fields)
    report = forker.result()
    assert (report["status"], report["cause"]) == (status, "system")
    assert reason in report["reason"]


def test_root_runs_jobs_only_where_the_settings_allow_it(forker):
    forker.kill()
    forker.start("refuse-root")
    forker.run("true", user="root")
    assert "jobs may not run as root" in forker.result()["reason"]


def test_a_script_without_an_interpreter_line_is_run_by_sh(forker, tmp_path):
    (script := tmp_path / "bare").write_text("exit $1\n")
    script.chmod(0o755)
    forker.run("", argv=[str(script), "5"])
    assert forker.result()["status"] == 5


def test_nothing_that_a_script_started_outlives_it(forker):
    forker.run("(setsid sh -c 'echo $$ >pid; exec sleep 100' &); until [ -s pid ]; do :; done")
    forker.result()
    assert not is_alive(int(forker.read("pid")))


def test_a_task_never_starts_twice_and_outlives_the_forker(forker, tmp_path):
    body = "echo ran; until [ -e go ]; do sleep 0.02; done; exit 7"
    forker.run(body)
    forker.read("stdout")
    forker.kill()
    forker.start()
    assert forker.run(body)["status"] is None
    (tmp_path / "go").touch()
    assert json.loads(forker.lines.readline()) == {"ended": "t"}
    assert (forker.run(body)["status"], forker.read("stdout")) == (7, "ran\n")


def test_the_shepherd_alone_enforces_the_walltime(forker):
    forker.run("trap '' TERM; echo $$ >pid; sleep 100", walltime_s=0.1, grace_s=0.1)
    pid = int(forker.read("pid"))
    forker.kill()
    eventually(lambda: not is_alive(pid))
    forker.start()
    assert (forker.result()["status"], forker.result()["cause"]) == (137, "walltime")


def test_an_extension_moves_the_shepherds_own_deadline(forker):
    forker.run("exec sleep 100", walltime_s=1000)
    forker.ask("extend", "t", 0.1)
    assert (forker.result()["status"], forker.result()["cause"]) == (143, "walltime")


def test_a_job_whose_shepherd_is_killed_is_ended_and_not_called_a_success(forker):
    forker.run("sleep 100 & echo $PPID $$ $! >pids; wait")
    job = list(map(int, forker.read("pids").split()))
    os.kill(forker.shepherd_of(job[0]), signal.SIGKILL)
    assert forker.result()["status"] == 255
    eventually(lambda: not any(map(is_alive, job)))


def test_a_reused_pid_is_neither_adopted_nor_killed(forker, tmp_path):
    with subprocess.Popen(["sleep", "100"], start_new_session=True) as bystander:
        (slot := tmp_path / "spool/t").mkdir()
        born = processes.inspect(bystander.pid).born - 1
        start = [0, processes.boot_id(), bystander.pid, born, 0]
        Path(slot, "started").write_text(json.dumps(start))
        assert forker.ask("report", "t")["status"] == 255
        bystander.terminate()
    assert bystander.returncode == -signal.SIGTERM


@pytest.mark.parametrize("torn", ["", '[1798275030.2, "d2f'])
def test_a_start_that_never_reached_the_disk_is_made_again(forker, tmp_path, torn):
    (slot := tmp_path / "spool/t").mkdir()
    Path(slot, "started").write_text(torn)
    assert forker.ask("report", "t") is None
    forker.run("exit 3")
    assert forker.result()["status"] == 3


def test_a_report_that_never_reached_the_disk_is_no_success(forker, tmp_path):
    (slot := tmp_path / "spool/t").mkdir()
    Path(slot, "started").write_text(json.dumps([0, "an earlier boot", 1, 1, 0]))
    Path(slot, "report").write_text('{"started": 0, "ended": 5, "status": 0')
    assert "head node was restarted" in forker.ask("report", "t")["reason"]


def test_the_time_that_a_script_has_had_is_not_told_by_the_wall_clock(forker, tmp_path):
    forker.run("echo up; exec sleep 100")
    forker.read("stdout")
    mark = tmp_path / "spool/t/started"
    wall, *between, monotonic = json.loads(mark.read_text())
    mark.write_text(json.dumps([wall - 86400, *between, monotonic - 50]))
    assert 50 <= forker.ask("report", "t")["ran_s"] < 86400
    forker.ask("signal", "t", 9, "")
    assert 50 <= forker.result()["ran_s"] < 86400


@pytest.mark.real
def test_a_wait_for_the_disk_costs_a_script_neither_its_walltime_nor_its_status(forker, tmp_path):
    (slot := tmp_path / "spool/t").mkdir()
    for name in ("started", "report"):
        (slot / name).symlink_to("/sys/no-room")  # Absent, and cannot be made.
    forker.run("echo $$ >pid; exit 7", walltime_s=0.1)
    time.sleep(LAST_RESORT_S + 0.5)  # The shepherd's deadline, were it counting.
    assert forker.ask("report", "t")["ran_s"] == 0
    (slot / "started").unlink()
    script = int(forker.read("pid"))
    eventually(lambda: not is_alive(script))
    assert forker.ask("report", "t")["status"] is None
    (slot / "report").unlink()
    assert (forker.result()["status"], forker.result()["cause"]) == (7, None)
