"""What RADICAL-SAGA and Rocoto read: the .cobaltlog, and qstat and partlist."""

import calendar
import os
import pty
import re
import subprocess
import time

import pytest
from support.lab import PROGRAMS, eventually

from cobaltlike.host import job_log

STAMP = r"\w{3} \w{3} \d\d \d\d:\d\d:\d\d \d{4} \+0000 \(UTC\)"


def ending(lab, jobid):
    """Cobalt's lines, each up to its semicolon."""
    log = lab.work / f"{jobid}.cobaltlog"
    eventually(lambda: log.exists() and "task completed" in log.read_text())
    return re.findall(rf"(?m)^{STAMP} Info: (.*);", log.read_text())


@pytest.mark.parametrize("status", [0, 3])
def test_the_log_of_a_job_that_ends_by_itself(lab, status):
    script = lab.script(f"exit {status}")
    jobid = lab.run("qsub", "--env", "WORD=private", script, "private").stdout.strip()
    assert ending(lab, jobid) == [f"task completed normally with an exit code of {status}"]
    text = (lab.work / f"{jobid}.cobaltlog").read_text()
    heading = rf"(?m)^Jobid: {jobid}\nqsub {script}\n{STAMP} submitted with cwd set to: {lab.work}$"
    assert re.search(heading, text) and "private" not in text


def test_a_job_that_is_cut_short_has_not_succeeded_whatever_its_script_says(lab):
    body = "trap 'exit 0' TERM; touch $COBALT_JOBID.up; sleep 600 & wait"
    late, running = lab.submit(body, walltime=0.02), lab.submit(body)
    waiting, unstartable = lab.submit(user_hold=True), lab.submit(command="/no/such")
    eventually((lab.work / f"{running}.up").exists)
    lab.run("qdel", running, waiting)
    failed = "task completed abnormally with an exit code of"
    assert ending(lab, waiting) == ["user delete requested", f"{failed} 255"]
    assert ending(lab, running) == ["user delete requested", f"{failed} 255"]
    assert ending(lab, unstartable) == ["the job cannot go on", f"{failed} 127"]
    assert ending(lab, late)[0] == "maximum execution time exceeded"


def test_only_a_job_s_last_run_says_how_it_has_ended(world):
    jobid = world.submit(seconds=500, status=4)
    world.reach(jobid, "running")
    world.forker.lose_shepherds()
    world.restart("system")
    world.reach(jobid, "done")
    assert len(world.forker.started) == 2
    assert [note for note in world.forker.notes if "Info:" in note] == [job_log.completed(4)]


def test_the_stamp_is_in_utc_in_any_time_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        text = job_log.stamped("a\n    b\nc")
    time.tzset()
    stamp = re.fullmatch(rf"({STAMP}) a\n    b\n{STAMP} c\n", text)[1]
    seconds = calendar.timegm(time.strptime(stamp, "%a %b %d %H:%M:%S %Y +0000 (UTC)"))
    assert seconds == pytest.approx(time.time(), abs=600)


@pytest.mark.parametrize("is_piped", [True, False])
def test_only_a_person_is_told_that_qstat_finds_nothing(lab, is_piped):
    screen, terminal = pty.openpty()
    output = subprocess.PIPE if is_piped else terminal
    done = subprocess.run(
        [PROGRAMS / "qstat", "-fl", "999"], env=lab.env, stdout=output, stderr=terminal
    )
    os.write(terminal, b".")
    said = b""
    while not said.endswith(b"."):
        said += os.read(screen, 1000)
    os.close(screen), os.close(terminal)
    assert done.returncode == 1 and not done.stdout
    assert said == b"." if is_piped else b"nothing matches" in said


def test_partlist_lists_the_nodes_that_are_in_service(lab):
    lab.settle()
    lab.run("nodeadm", "--down", "node0[2-3]")
    rows = [line.split() for line in lab.run("cobaltlike", "partlist").stdout.splitlines()]
    lab.run("nodeadm", "--up", "node0[2-3]")
    assert rows[0] == ["Name", "Queue", "State", "Backfill"]
    assert [row[:3] for row in rows[2:]] == [[f"node0{n}", "default", "idle"] for n in (1, 4)]
