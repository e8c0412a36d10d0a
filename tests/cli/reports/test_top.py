"""`cobaltlike top` and `cobaltlike status`."""

import json
import os
import pty
import subprocess
import termios
import time

import pytest
from rich.console import Console
from support.lab import PROGRAMS

from cobaltlike.cli.common.live_view import JOB_FIELDS, NODE_FIELDS, LiveView, picture
from cobaltlike.cli.main import run

ODD = "[red]\x1b[2J"


def node(number, **facts):
    plain = {"name": f"n{number}", "phase": "off", "status": "idle"}
    return dict.fromkeys(NODE_FIELDS) | plain | facts


def job(number, **facts):
    return dict.fromkeys(JOB_FIELDS) | {"jobid": number, "state": "queued", **facts}


def drawn(view, width=100, height=24):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(picture(view, width, height))
    return capture.get()


def test_markup_and_escapes_are_shown_as_text():
    nodes = [node(1, status="down", reason=ODD), node(2, jobid=1, user=ODD)]
    text = drawn(LiveView(nodes, [job(1, jobname=ODD, reason=ODD)], [ODD]))
    assert "\x1b" not in text and text.count(r"[red]\x1b[2J") == 5


def test_a_large_testbed_fits_the_screen():
    nodes = [node(number, phase="ready") for number in range(1000)]
    lines = drawn(LiveView(nodes, list(map(job, range(10_000)))), 120, 40).splitlines()
    assert len(lines) <= 40 and "".join(lines[1:]).count("#") == 1000
    assert lines[-1] == f"and {10_000 - sum(' queued' in line for line in lines) + 1} more jobs"


def test_what_does_not_fit_is_counted():
    nodes = [node(number, phase="ready") for number in range(1000)]
    nodes += [node(1000 + number, status="down", reason=f"fan {number}") for number in range(9)]
    lines = drawn(LiveView(nodes, []), 80, 24).splitlines()
    assert f"and {1009 - ''.join(lines[1:]).count('#')} more nodes" in lines
    assert f"and {9 - sum('fan' in line for line in lines)} more reasons" in lines


def test_a_small_terminal_names_the_nodes_and_says_why_a_job_waits():
    nodes = [node(number, activity="free") for number in range(22)]
    nodes += [node(22, phase="ready", jobid=1), node(23, activity="reserved", reservation="class")]
    reason = "waits for reservation class to end"
    waiter = job(1000, jobname="long" * 9, user="ann", kernel="experimental", reason=reason)
    text = drawn(LiveView(nodes, [waiter]), 80, 24)
    assert all(words in text for words in ("n21 free", "n22 in use", "n23 reserved", reason))


def test_with_no_daemons_both_say_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COBALTLIKE_SERVER", str(tmp_path))
    assert run("top", "top", []) == 1
    said = capsys.readouterr().out
    assert "system is not running" in said and "0 nodes" not in said and "0 jobs" not in said
    assert run("status", "status", ["--json"]) == 2
    assert [report["health"] for report in json.loads(capsys.readouterr().out)] == ["down"] * 4


@pytest.mark.real
def test_status_is_good_until_scheduling_is_disabled(lab):
    lines = lab.run("cobaltlike", "status").stdout.splitlines()
    assert [line.split()[1] for line in lines] == ["ok"] * 5
    lab.scheduler.disable()
    done = lab.run("cobaltlike", "status", check=False)
    lab.scheduler.enable()
    assert done.returncode == 1 and "scheduling is disabled" in done.stdout


@pytest.mark.real
def test_top_follows_the_queue_on_a_terminal_and_leaves_it_as_it_was(lab):
    ours, theirs = pty.openpty()
    before, env = termios.tcgetattr(theirs), lab.env | {"TERM": "xterm", "COLUMNS": "120"}

    def read_until(text):
        screen = b""
        while text not in screen:
            screen += os.read(ours, 65536)

    top = subprocess.Popen([PROGRAMS / "cobaltlike", "top"], stdin=theirs, stdout=theirs, env=env)
    try:
        read_until(b"0 jobs")
        lab.submit(user_hold=True)
        read_until(b"is held by its user")
        window = {"start": time.time(), "duration": 600, "partitions": "node01"}
        lab.scheduler.add_reservations([{"name": "class", "users": "nobody", **window}])
        read_until(b"1 reserved")
        os.write(ours, b"q")
        read_until(b"\x1b[?1049l")
        assert top.wait(60) == 0 and termios.tcgetattr(theirs) == before
    finally:
        top.kill()
        top.wait()
        os.close(ours)
        os.close(theirs)
