"""Backups of a real lab, and carrying on from them."""

import io
import os
import signal
import sqlite3
import tarfile
import threading
from contextlib import closing

import pytest
from support.lab import DAEMONS, eventually, is_alive

from cobaltlike.admin.databases import DatabaseSnapshot
from cobaltlike.host.locks import RESTORE_MARK, lock_instance

MARK = 'echo "$COBALT_JOBID" >>marks'
GATED = f"{MARK}; echo $$ >pid; until [ -e go ]; do sleep 0.05; done; exit 7"


def cobaltlike(lab, *arguments, check=True):
    config = lab.folder / "cobaltlike.yaml"
    return lab.run("cobaltlike", *arguments, "--config", config, check=check)


def marks(lab):
    return sorted(map(int, (lab.work / "marks").read_text().split()))


def state(lab):
    return {path.name: path.read_bytes() for path in (lab.folder / "state").glob("*.db")}


def crash(lab):
    """End the daemons but not the jobs, as stopping the units does."""
    pids = [*map(lab.pid, ("forker", "rack", *DAEMONS))]
    lab.stop(signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, pids)))


@pytest.fixture
def stopped(make_lab):
    """A lab that has a backup, and has run a job since."""
    lab = make_lab()
    cobaltlike(lab, "backup", "backup")
    lab.reach(lab.submit())
    lab.stop()
    return lab


def test_a_backup_is_private_and_replaces_no_file(lab):
    (folder := lab.work / "backups").mkdir()
    name = cobaltlike(lab, "backup", folder).stdout.strip()
    assert [(str(path), path.stat().st_mode & 0o777) for path in folder.iterdir()] == [
        (name, 0o600)
    ]
    assert "exists" in cobaltlike(lab, "backup", name, check=False).stderr


def test_a_snapshot_is_of_one_moment_in_all_databases(tmp_path):
    paths = [tmp_path / name for name in ("a.db", "b.db", "c.db")]
    writers = [
        sqlite3.connect(p, timeout=60, isolation_level=None, check_same_thread=False) for p in paths
    ]
    for writer in writers:
        writer.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF; CREATE TABLE t (n)")
    wanted = threading.Semaphore(0)

    def write_in_turn():
        for _ in range(20):
            wanted.acquire()
            for writer in writers * 200:
                writer.execute("INSERT INTO t VALUES (1)")

    (thread := threading.Thread(target=write_in_turn, daemon=True)).start()
    for number in range(20):
        (folder := tmp_path / str(number)).mkdir()
        wanted.release()
        with closing(DatabaseSnapshot(paths)) as snapshot:
            snapshot.copy_to(folder)
        a, b, c = (rows(folder / path.name) for path in paths)
        assert a >= b >= c >= a - 1
    thread.join()


def rows(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT count(*) FROM t").fetchone()[0]


def test_after_losing_all_state_no_script_runs_twice_and_no_id_is_reused(make_lab):
    lab = make_lab(nodes=2)
    done = lab.submit(MARK)
    lab.reach(done)
    running = lab.submit(GATED)
    lab.reach(running, "running")
    os.kill(rack := lab.pid("rack"), signal.SIGSTOP)
    building = lab.submit(MARK)
    eventually(lambda: len(lab.system.get_process_groups([{}])) == 2)
    waiting = lab.submit(MARK, nodes=2)
    child = lab.submit(MARK, all_dependencies=str(running))
    cobaltlike(lab, "backup", "backup")
    os.kill(rack, signal.SIGCONT)
    (lab.work / "go").touch()
    later = lab.submit(MARK)
    for jobid in (running, building, waiting, later):
        lab.reach(jobid)
    lab.stop()
    (lab.folder / "state").rename(lab.folder / "lost")
    ran = marks(lab)

    said = cobaltlike(lab, "restore", "backup").stdout
    assert f"unknown: {running}\n" in said
    assert f"run since: {building} {waiting} {child}\n" in said
    assert "nodeadm --up 'node[01-02]'\n" in said
    assert "schedctl --start\n" in said
    lab.start()
    lab.run("nodeadm", "--up", "node[01-02]")
    lab.run("schedctl", "--start")
    assert lab.job(done)["exit_status"] == 0
    assert "restored from a backup" in lab.reach(running)["reason"]
    assert lab.reach(fresh := lab.submit(MARK, nodes=2))["exit_status"] == 0
    assert fresh > later
    lab.settle()
    assert {lab.job(jobid)["state"] for jobid in (building, waiting, child)} == {"user_hold"}
    assert marks(lab) == [*ran, fresh]
    lab.run("qrls", building)
    assert lab.reach(building)["exit_status"] == 0


@pytest.mark.real
def test_a_script_that_still_runs_is_taken_up_again(make_lab):
    lab = make_lab()
    lab.reach(jobid := lab.submit(GATED), "running")
    cobaltlike(lab, "backup", "backup")
    crash(lab)
    try:
        assert f"Going on: {jobid}" in cobaltlike(lab, "restore", "backup").stdout
        lab.start()
    finally:
        (lab.work / "go").touch()
    assert (lab.reach(jobid)["exit_status"], marks(lab)) == (7, [jobid])
    lab.settle()


@pytest.mark.real
def test_a_script_that_started_since_is_killed_only_on_request(make_lab):
    lab = make_lab()
    cobaltlike(lab, "backup", "backup")
    lab.submit(GATED)
    pid = int(eventually(lambda: (lab.work / "pid").exists() and (lab.work / "pid").read_text()))
    crash(lab)
    try:
        before = state(lab)
        assert "--kill-jobs" in cobaltlike(lab, "restore", "backup", check=False).stderr
        assert (state(lab), is_alive(pid)) == (before, True)
        cobaltlike(lab, "restore", "backup", "--kill-jobs")
        lab.start()
        eventually(lambda: not is_alive(pid))
    finally:
        (lab.work / "go").touch()
    lab.settle()  # Its node was on, and the backup had it off.


@pytest.mark.real
def test_a_disk_that_the_backup_thought_clean_is_built_again(make_lab):
    lab = make_lab("--rebuild=image-change", nodes=1)
    lab.reach(lab.submit())
    cobaltlike(lab, "backup", "backup")
    lab.reach(lab.submit(kernel="experimental"))
    lab.stop()
    cobaltlike(lab, "restore", "backup")
    lab.start()
    lab.reach(lab.submit())
    assert lab.story("node01").count("build-default") == 2


@pytest.mark.real
def test_the_present_state_is_kept_and_its_ids_are_not_given_again(stopped):
    lab = stopped
    lab.start()
    last = [lab.submit(user_hold=True) for _ in range(3)][-1]
    lab.stop()
    before = state(lab)
    said = cobaltlike(lab, "restore", "backup", "--skip-ids=1").stdout
    (kept,) = lab.folder.glob("state/before-restore-*")
    assert f"The next job is {last + 1}." in said
    assert before.pop("image-store.db") == state(lab)["image-store.db"]  # It matches the files.
    assert {path.name: path.read_bytes() for path in kept.glob("*.db")} == before
    with closing(sqlite3.connect(kept / "queue-manager.db")) as database:
        assert database.execute("SELECT max(key) FROM jobs").fetchone() == (last,)


@pytest.mark.real
def test_a_damaged_state_cannot_be_backed_up_but_can_be_replaced(stopped):
    lab = stopped
    for path in lab.folder.glob("state/queue-manager.db*"):
        path.write_bytes(b"junk" * 1024)
    assert "is damaged" in cobaltlike(lab, "backup", "second", check=False).stderr
    assert not [*lab.work.glob("second"), *lab.work.glob(".backup*")]
    cobaltlike(lab, "restore", "backup")
    lab.start()
    assert lab.reach(jobid := lab.submit())["exit_status"] == 0
    assert jobid == 101_000


@pytest.mark.real
def test_a_restore_is_refused_while_any_daemon_runs(stopped):
    before = state(stopped)
    for name in ("forker", "service-location", "image-store", "console", *DAEMONS):
        lock = lock_instance(stopped.folder / f"state/{name}.lock", name)
        done = cobaltlike(stopped, "restore", "backup", check=False)
        os.close(lock)
        assert (done.returncode, f"{name} is already running" in done.stderr) == (1, True)
    assert state(stopped) == before


def repacked(data, change):
    packed = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(data)) as old, tarfile.open(None, "w:gz", packed) as new:
        for member in old:
            if (content := change(member.name, old.extractfile(member).read())) is not None:
                new.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.mark.real
def test_a_damaged_or_partial_backup_changes_nothing(stopped):
    lab, before = stopped, state(stopped)
    good = (lab.work / "backup").read_bytes()
    middle = len(good) // 2
    for bad in (
        b"",
        b"not a backup",
        good[:middle],
        good[:-4],
        good[:middle] + bytes(64) + good[middle + 64 :],
        repacked(good, lambda name, data: None if name == "scheduler.db" else data),
        repacked(good, lambda name, data: None if name == "manifest.json" else data),
        repacked(good, lambda name, data: data.replace(b"node01", b"node99")),
    ):
        (lab.work / "bad").write_bytes(bad)
        assert (
            "is damaged, or is no backup" in cobaltlike(lab, "restore", "bad", check=False).stderr
        )
    assert state(lab) == before
    assert {path.name for path in lab.folder.glob("state/*/")} - {"accounting"} == {
        "spool",
        "images",
    }


@pytest.mark.real
def test_a_backup_of_a_newer_format_is_refused(stopped):
    with closing(sqlite3.connect(stopped.folder / "state/scheduler.db")) as database:
        database.execute("PRAGMA user_version = 999")
    cobaltlike(stopped, "backup", "newer")
    before = state(stopped)
    assert "has format 999" in cobaltlike(stopped, "restore", "newer", check=False).stderr
    assert state(stopped) == before


@pytest.mark.real
def test_no_daemon_starts_after_a_restore_that_was_cut_short(stopped):
    (stopped.folder / "state" / RESTORE_MARK).touch()
    (stopped.folder / "state/system.db").unlink()
    for command in (("serve", "system"), ("backup", "second")):
        assert "restore was cut short" in cobaltlike(stopped, *command, check=False).stderr
    cobaltlike(stopped, "restore", "backup")
    stopped.start()
    stopped.run("nodeadm", "--up", "node01")
    stopped.run("schedctl", "--start")
    assert stopped.reach(stopped.submit())["exit_status"] == 0
