"""A script on a node goes on without the head, and the head picks up where it left off."""

import json
import os
import signal
import sys
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

import pytest
from support.lab import eventually
from support.sshd import needs_root

from cobaltlike.forker.remote import progress
from cobaltlike.forker.remote.output import found_in

pytestmark = needs_root

AWAIT_GO = "until [ -e /tmp/go ]; do sleep 0.05; done"
HALVES = f"echo ran >>/tmp/runs; echo one; {AWAIT_GO}; echo two; echo said >&2; exit 7"
#: A forker whose follower kills its shepherd and itself, before or after the Nth call of a step.
DYING = """
import os, runpy, sys
from pkgutil import resolve_name
owner, name, when, count = sys.argv[1].split()
owner, calls = resolve_name(owner), []
step = getattr(owner, name)
def dying(*arguments):
    calls.append(1)
    if len(calls) != int(count):
        return step(*arguments)
    if when == "after":
        step(*arguments)
    os.kill(os.getppid(), 9)
    os.kill(os.getpid(), 9)
setattr(owner, name, dying)
del sys.argv[1:5]
runpy.run_module("cobaltlike.forker", run_name="__main__")
"""
NODE = "cobaltlike.forker.remote.node:Node"
RECORD = "cobaltlike.forker.remote.progress:Progress"


def facts(node):
    return {path.name.removeprefix("is.") for path in node.tmp.glob("cobaltlike.t/is.*")}


def let_end(node):
    (node.tmp / "go").touch()
    eventually(lambda: "closed" in facts(node))


def leaves_nothing(node):
    return len(node.processes()) == 1 and not list(node.tmp.glob("*cobaltlike*"))


def die_at(forker, step):
    forker.kill()
    forker.start(within=[sys.executable, "-c", DYING, step])


def come_back(forker, launch):
    eventually(lambda: forker.report()["is_interrupted"])
    forker.reboot()
    launch.again()


@pytest.mark.parametrize(
    ("node", "login"), [("sshd", "sh"), ("sshd", "busybox"), ("dropbear", "sh")], indirect=["node"]
)
def test_a_script_ends_while_the_head_is_down(launch, forker, node, login):
    launch(HALVES, login=login)
    forker.read("stdout")
    started = forker.report()["started"]
    forker.reboot(away_s=50)
    let_end(node)
    report = forker.report()
    assert (report["is_interrupted"], report["status"]) == (True, None)
    answer = launch.again()
    assert (answer["is_interrupted"], answer["is_behind"]) == (False, True)
    assert forker.ending() == (7, None, "the script exited with status 7")
    assert forker.result()["started"] == started - 50 and forker.result()["ran_s"] >= 50
    assert (forker.read("stdout"), forker.read("stderr")) == ("one\ntwo\n", "said\n")
    assert forker.read("log").count("starting") == 1
    assert (node.tmp / "runs").read_text() == "ran\n"
    eventually(lambda: leaves_nothing(node))


@pytest.mark.parametrize(
    "step",
    [
        f"{NODE} upload after 2",
        f"{RECORD} save before 1",  # The copy is in place.
        f"{NODE} start before 1",
        f"{NODE} start after 1",
        f"{RECORD} save after 2",  # Of the intent to write.
        f"{RECORD} save before 3",  # The write has been made.
        "cobaltlike.forker.remote.follower:Follower _finish before 1",
        f"{NODE} remove before 1",
        f"{NODE} remove after 1",
    ],
    ids=lambda step: step.partition(":")[2],
)
def test_the_head_may_die_at_any_step(launch, forker, node, tmp_path, step):
    die_at(forker, step)
    text = b'echo "${0##*/}" >>/tmp/runs; printf "one\\ntwo\\n"; exit 7'
    shared = {"stderr": str(tmp_path / "stdout"), "contents": b64encode(text).decode()}
    launch("", script={"argv": ["/tmp/job"], "tag": "first"}, task=shared)
    eventually(lambda: forker.report()["is_interrupted"])
    with (tmp_path / "stdout").open("a") as file:
        file.write("another job\n")
    forker.reboot()
    launch.again(tag="second")
    assert forker.ending()[:2] == (7, None)
    assert forker.read("stdout").replace("another job\n", "") == "one\ntwo\n"
    assert (node.tmp / "runs").read_text() == ".cobaltlike-first-job\n"
    eventually(lambda: leaves_nothing(node))


def test_a_write_that_the_loss_of_power_tore_is_completed(launch, forker, node, tmp_path):
    die_at(forker, f"{RECORD} save before 3")
    launch("seq 1000 >/tmp/all; cat /tmp/all")
    eventually(lambda: forker.report()["is_interrupted"])
    os.truncate(tmp_path / "stdout", 1024)
    come_back(forker, launch)
    assert (forker.ending()[0], forker.read("stdout")) == (0, (node.tmp / "all").read_text())


@pytest.mark.parametrize(
    ("since", "count"),
    [
        (b"", 0),
        (b"theirs", 0),
        (b"xx theirs", 0),
        (b"theirs" + b"x" * 2000 + b"theirs", 2000),
        (b"x" * 700, 700),
        (b"x" * 1021 + b"theirs", 1021),
    ],
    ids=["nothing", "others", "others alike", "between others", "torn", "torn, then others"],
)
def test_what_was_written_is_told_from_what_others_appended(tmp_path, since, count):
    (tmp_path / "out").write_bytes(b"old" + since)
    assert found_in(str(tmp_path / "out"), 3, b"x" * 2000) == count


def test_a_torn_record_gives_way_to_the_one_before(tmp_path):
    progress.create(path := str(tmp_path / "progress"))
    size, record = os.path.getsize(path), progress.Progress(path)
    for record.state.boot in ("first", "second"):
        record.save()
    record.close()
    assert (progress.read(path)[0].boot, os.path.getsize(path)) == ("second", size)
    Path(path).write_bytes(Path(path).read_bytes().replace(b"second", b"sec\0\0\0"))
    assert progress.read(path)[0].boot == "first"


def test_both_streams_keep_their_order_in_one_file(launch, forker, tmp_path):
    os.symlink("stdout", tmp_path / "stderr")
    launch("for n in 1 2 3; do echo out $n; echo err $n >&2; done")
    assert forker.ending()[0] == 0
    assert forker.read("stdout") == "".join(f"out {n}\nerr {n}\n" for n in (1, 2, 3))


@pytest.mark.parametrize("login", ["sh", "busybox"])
def test_many_small_writes_span_segments(launch, forker, node, login):
    """Each line waits for the one before to be stored, so that each is a read of its own."""
    stored = 'until cat cobaltlike.t/out.* | grep -qx "$n"; do :; done 2>/dev/null'
    launch(f"echo 0; {AWAIT_GO}; for n in $(seq 40); do echo $n; {stored}; done", login=login)
    forker.read("stdout")
    forker.reboot()
    let_end(node)
    assert (node.tmp / "cobaltlike.t/out.1").stat().st_size
    launch.again()
    assert forker.ending()[0] == 0
    assert forker.read("stdout").split() == [str(n) for n in range(41)]


def test_much_output_is_released_on_the_node_as_it_arrives(launch, forker, node, tmp_path):
    (node.tmp / "data").write_bytes(data := os.urandom(12 << 20))
    launch(f"cat data; {AWAIT_GO}", task={"stderr": os.devnull})
    eventually(lambda: (out := tmp_path / "stdout").exists() and out.stat().st_size >= len(data))
    assert (tmp_path / "stdout").read_bytes() == data
    eventually(lambda: len(list(node.tmp.glob("cobaltlike.t/out.*"))) == 1)
    assert not (node.tmp / "cobaltlike.t/out.0").exists()


def test_a_script_waits_for_the_head_rather_than_fill_its_node(launch, forker, node, tmp_path):
    node.mount_small("/tmp/small", "1m")
    (node.tmp / "data").write_bytes(data := os.urandom(1500_000))
    launch(f"echo up >&2; {AWAIT_GO}; cat data", scratch="/tmp/small")
    forker.read("stderr")
    forker.reboot()
    (node.tmp / "go").touch()
    eventually(lambda: (room := os.statvfs(node.tmp / "small")).f_bavail < room.f_blocks / 10)
    launch.again()
    assert (forker.ending()[0], forker.result()["notes"]) == (0, [])
    assert (tmp_path / "stdout").read_bytes() == data


def test_a_segment_that_was_copied_just_before_the_head_died_is_released(launch, forker, node):
    """On a disk that is nearly full, the script waits for that."""
    launch(HALVES)
    forker.read("stdout")
    forker.reboot()
    record = progress.Progress(str(forker.folder / "spool/t/progress"))
    record.state.positions["out"] = progress.Position(segment=1)
    record.save()
    record.close()
    launch.again()
    eventually(lambda: not forker.report()["is_behind"])
    assert not (node.tmp / "cobaltlike.t/out.0").exists()


def test_a_script_that_fills_the_disk_keeps_its_status(launch, forker, node):
    node.mount_small("/tmp/small", "1m")
    launch("cat /dev/zero >small/all 2>/dev/null; echo lost; exit 7", scratch="/tmp/small")
    assert forker.ending()[:2] == (7, None)
    news = "/tmp/small on n1 was full, so some of the script's output is lost"
    assert forker.result()["notes"] == [news]


def test_a_slow_reader_of_a_pipe_gets_all_and_delays_no_signal(launch, forker, node, tmp_path):
    os.mkfifo(tmp_path / "stdout")
    launch("trap 'exit 7' USR1; seq 100000; echo up >&2; while :; do sleep 1; done")
    with (tmp_path / "stdout").open() as pipe:
        forker.read("stderr")
        forker.ask("signal", "t", signal.SIGUSR1, "")
        eventually(lambda: "closed" in facts(node) and forker.report()["is_behind"])
        assert pipe.read().split() == [str(n + 1) for n in range(100000)]
    assert forker.ending()[0] == 7


def test_a_pipe_whose_reader_has_left_holds_nothing_up(launch, forker, node, tmp_path):
    os.mkfifo(tmp_path / "stdout")
    launch(f"{AWAIT_GO}; echo unread")
    (tmp_path / "stdout").open().close()
    (node.tmp / "go").touch()
    assert forker.ending()[0] == 0
    assert forker.result()["notes"] == [f"nothing reads {tmp_path}/stdout; the rest is discarded"]


def test_output_waits_on_the_node_for_a_folder_that_is_not_back(launch, forker, node, tmp_path):
    (home := tmp_path / "home").mkdir()
    launch(HALVES, task={"stdout": str(home / "out")})
    forker.read("home/out")
    eventually(lambda: not progress.read(f"{tmp_path}/spool/t/progress")[0].positions["out"].unsure)
    forker.reboot()
    home.rename(tmp_path / "unmounted")
    let_end(node)
    launch.again()
    assert "the output waits on the node" in eventually(lambda: forker.report()["notes"])[0]
    (tmp_path / "unmounted").rename(home)
    assert (forker.ending()[0], forker.read("home/out")) == (7, "one\ntwo\n")


def test_the_node_keeps_the_walltime_and_the_grace_by_itself(launch, forker, node):
    launch("trap 'echo term' TERM; echo up; while :; do sleep 1; done", task={"grace_s": 3})
    forker.read("stdout")
    deadline = (node.tmp / "cobaltlike.t/deadline").read_text
    before = deadline()
    forker.ask("extend", "t", 0.1)
    eventually(lambda: deadline() != before)
    forker.reboot()
    eventually(lambda: "closed" in facts(node))
    launch.again()
    reason = "the walltime ran out; the script was killed by SIGKILL"
    assert (forker.ending(), forker.read("stdout")) == ((137, "walltime", reason), "up\nterm\n")


def test_a_script_that_ended_in_time_is_not_late_because_the_head_is(launch, forker, node):
    launch(HALVES)
    forker.read("stdout")
    forker.reboot(away_s=1000)
    let_end(node)
    launch.again()
    assert forker.ending()[:2] == (7, None)


def test_a_broken_connection_is_made_again_and_loses_no_signal(launch, forker, node):
    body = "trap 'exit 7' USR1; echo up; while :; do sleep 1; done"
    launch(body)
    forker.read("stdout")
    forker.reboot()
    launch(body, is_watched=True, lost_after_s=0.001)
    eventually(lambda: not forker.report()["is_behind"])
    node.cut_off()
    eventually(lambda: forker.report()["is_behind"])
    forker.ask("signal", "t", signal.SIGUSR1, "")
    node.resume()
    assert forker.ending()[:2] == (7, None)


def test_a_login_that_is_refused_later_is_told_and_tried_again(launch, forker, node):
    launch(HALVES)
    forker.read("stdout")
    forker.reboot()
    (keys := node.run / "node/key.pub").rename(aside := keys.with_name("aside"))
    let_end(node)
    launch.again()
    assert eventually(lambda: forker.report()["notes"])[0].startswith("n1 refuses the head")
    aside.rename(keys)
    assert forker.ending()[:2] == (7, None)


def test_sigkill_for_a_node_out_of_reach_ends_the_task_and_says_so(launch, forker, node):
    launch(HALVES)
    forker.read("stdout")
    forker.reboot()
    node.cut_off()
    launch(HALVES, is_watched=True, timeout_s=1)
    forker.ask("signal", "t", signal.SIGKILL, "deleted")
    status, _, reason = forker.ending()
    assert (status, forker.result()["may_linger"]) == (137, True)
    assert reason.startswith("deleted; the script was not seen to end on n1")


@pytest.mark.parametrize("victim", [1, 2], ids=["follower", "ssh"])
def test_a_follower_or_its_ssh_that_is_killed_is_replaced(launch, forker, node, victim):
    launch(HALVES)
    forker.read("stdout")
    os.kill(list(forker.descendants())[victim], signal.SIGKILL)
    (node.tmp / "go").touch()
    assert (forker.ending()[0], forker.read("stdout")) == (7, "one\ntwo\n")


@pytest.mark.parametrize("order", [1, -1], ids=["parents first", "children first"])
def test_a_shutdown_of_the_head_does_not_touch_the_script(launch, forker, node, order):
    launch(HALVES)
    forker.read("stdout")
    for pid in list(forker.descendants())[::order]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    come_back(forker, launch)
    (node.tmp / "go").touch()
    assert (forker.ending()[:2], forker.read("stdout")) == ((7, None), "one\ntwo\n")


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_task_that_is_forgotten_is_killed_on_its_node(launch, forker, node, is_interrupted):
    launch(HALVES)
    forker.read("stdout")
    if is_interrupted:
        forker.reboot()
    forker.ask("forget", "t")
    assert (forker.result()["status"], forker.result()["may_linger"]) == (137, False)
    eventually(lambda: leaves_nothing(node))
    forker.ask("forget", "t")
    assert forker.ask("names") == []


@pytest.mark.parametrize("change", ["scratch", "launcher"])
def test_a_script_is_not_started_again_under_new_settings(launch, forker, node, change):
    launch(HALVES)
    forker.read("stdout")
    forker.reboot()
    if change == "scratch":
        launch(HALVES, scratch="/no/such")
    else:
        forker.run("echo on the head")
    (node.tmp / "go").touch()
    assert (forker.ending()[0], forker.read("stdout")) == (7, "one\ntwo\n")


def test_what_a_node_says_cannot_forge_the_report(launch, forker, tmp_path):
    forged = "cd /tmp/cobaltlike.t; touch is.exited.99999 'is.killed.$(id)' is.head is.reboot"
    launch(f"{forged}; exit 3")
    assert forker.ending() == (3, None, "the script exited with status 3")
    assert json.loads((tmp_path / "spool/t/report").read_text())["notes"] == []


@pytest.mark.parametrize(("away_s", "status", "cause"), [(0, 0, None), (5000, 255, "outage")])
def test_a_script_that_has_yet_to_start_is_not_left_with_no_time(
    forker, launch, tmp_path, away_s, status, cause
):
    os.mkfifo(stdin := tmp_path / "stdin")
    with open(os.open(stdin, os.O_RDWR), "wb"):  # The launch waits for its end.
        launch("echo ran", task={"walltime_s": 3600}, script={"stdin": str(stdin)})
        forker.read("log")
        forker.reboot(away_s)
    launch.again(stdin=None)
    assert forker.ending()[:2] == (status, cause)
    assert (tmp_path / "stdout").read_text() == ("" if cause else "ran\n")


def test_a_start_that_was_forbidden_is_still_no_run_when_the_head_dies_again(
    forker, launch, tmp_path
):
    os.mkfifo(stdin := tmp_path / "stdin")
    with open(os.open(stdin, os.O_RDWR), "wb"):
        launch("echo ran", task={"walltime_s": 3600}, script={"stdin": str(stdin)})
        forker.read("log")
        forker.reboot(5000)
    die_at(forker, f"{NODE} forbid_start after 1")
    launch.again(stdin=None)
    eventually(lambda: forker.report()["is_interrupted"])
    forker.reboot()
    launch.again(stdin=None)
    assert forker.ending()[:2] == (255, "outage")
    assert (tmp_path / "stdout").read_text() == ""
