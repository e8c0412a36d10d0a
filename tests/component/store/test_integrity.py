"""A damaged database stops its daemon, which names the file and the remedy, and changes nothing."""

import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest
from support.lab import DAEMONS, PROGRAMS, Lab, eventually, is_alive

from cobaltlike.component.store import integrity
from cobaltlike.component.store.store import Store
from cobaltlike.faults import Fault

PAGE = 4096
SCHEMA = ["CREATE TABLE notes (key PRIMARY KEY, record); CREATE TABLE old (key, record)"]


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def zero(path, page):
    with path.open("r+b") as file:
        file.seek((page - 1) * PAGE)
        file.write(bytes(PAGE))


def root_of(path, table):
    return sql(path, f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'")[0][0]


def cut(size):
    return lambda path, table: path.write_bytes(path.read_bytes()[:size])


def record(value):
    return lambda path, table: sql(path, f"REPLACE INTO {table} VALUES (1, {value})")


HARMS = {
    "missing": lambda path, table: path.unlink(),
    "zero-length": cut(0),
    "cut to a byte": cut(1),
    "cut within a page": cut(-PAGE // 2),
    "cut at a page": cut(-PAGE),
    "first page zeroed": lambda path, table: zero(path, 1),
    "last page zeroed": lambda path, table: zero(path, path.stat().st_size // PAGE),
    "table's page zeroed": lambda path, table: zero(path, root_of(path, table)),
    "record is no JSON": record("'{oops'"),
    "record has the wrong shape": record("'[[]]'"),
    "record is no text": record("CAST(x'ff00fe' AS TEXT)"),
    "table is gone": lambda path, table: sql(path, f"DROP TABLE {table}"),
    "log is garbage": lambda path, _: path.with_suffix(".db-wal").write_bytes(b"junk" * PAGE),
    "newer": lambda path, table: sql(path, "PRAGMA user_version = 99"),
}


def remedy_for(harm, daemon=""):
    if harm == "newer":
        return "install the newer version"
    return "new tokens" if daemon == "service-location" else "cobaltlike restore FILE"


def content(path):
    return path.read_bytes() if path.exists() else None


def start(path):
    integrity.examine(path)
    with closing(Store(path, SCHEMA, None, None)) as store:
        integrity.note_made(path)
        return dict(store.table("notes", str))


@pytest.mark.parametrize("harm", HARMS)
def test_damage_is_named_and_left_as_it_is(tmp_path, harm):
    start(path := tmp_path / "test.db")
    sql(path, """INSERT INTO notes VALUES (2, '"kept"')""")
    assert start(path) == {2: "kept"}
    HARMS[harm](path, "notes")
    before = content(path)
    with pytest.raises(Fault, match=f"^{path} .*{remedy_for(harm)}"):
        start(path)
    assert content(path) == before


def test_a_first_start_that_was_cut_short_is_no_damage(tmp_path):
    (path := tmp_path / "test.db").touch()
    assert start(path) == {}


def test_a_file_whose_log_had_all_its_tables_and_is_lost_is_refused(tmp_path):
    with closing(Store(tmp_path / "live.db", SCHEMA, None, None)):
        shutil.copy(tmp_path / "live.db", path := tmp_path / "test.db")
    integrity.note_made(path)
    with pytest.raises(Fault, match=r"test\.db-wal may have been lost"):
        start(path)


@pytest.fixture(scope="module")
def used_lab():
    lab = Lab(tls=True)
    try:
        lab.start()
        lab.reach(lab.submit())
        pids = [*map(lab.pid, (*DAEMONS, "service-location", "forker"))]
        lab.stop(signal.SIGKILL)
        eventually(lambda: not any(map(is_alive, pids)))
        for path in lab.folder.glob("state/*.db"):
            sql(path, "PRAGMA wal_checkpoint")
        shutil.copytree(lab.folder / "state", lab.root / "sound", ignore=lambda *_: ["spool"])
        yield lab
    finally:
        lab.close()


def serve(lab, daemon, harm):
    shutil.rmtree(lab.folder / "state")
    shutil.copytree(lab.root / "sound", lab.folder / "state")
    harm(path := lab.folder / f"state/{daemon}.db")
    command = [PROGRAMS / "cobaltlike", "serve", daemon, "--config", lab.folder / "cobaltlike.yaml"]
    return path, subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def last_words(process):
    try:
        words = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert (process.returncode, "Traceback" in words) == (1, False), words
    return words.splitlines()[-1]


_TABLES = {
    "system": "nodes",
    "queue-manager": "jobs",
    "scheduler": "reservations",
    "service-location": "tokens",
}
_IN_CI = ("missing", "record is no JSON")


@pytest.mark.real
@pytest.mark.xdist_group("damage")
@pytest.mark.parametrize("daemon", _TABLES)
@pytest.mark.parametrize(
    "harm", [pytest.param(one, marks=() if one in _IN_CI else pytest.mark.slow) for one in HARMS]
)
def test_no_daemon_starts_on_damage(used_lab, daemon, harm):
    path, process = serve(used_lab, daemon, lambda path: HARMS[harm](path, _TABLES[daemon]))
    words = last_words(process)
    assert str(path) in words
    assert remedy_for(harm, daemon) in words


def _zero_history_of_a_large_file(path):
    sql(path, f"CREATE TABLE ballast AS SELECT zeroblob({integrity.CHECKED_UP_TO})")
    zero(path, root_of(path, "history"))


def _garble_history(path):
    sql(path, "UPDATE history SET record = '{}'")


@pytest.mark.real
@pytest.mark.xdist_group("damage")
@pytest.mark.parametrize("harm", [_zero_history_of_a_large_file, _garble_history])
@pytest.mark.parametrize("spec", [{"jobid": 1000}, {"jobid": "*"}])
def test_damage_that_shows_only_later_stops_the_daemon_then(used_lab, harm, spec):
    path, process = serve(used_lab, "queue-manager", harm)
    eventually(lambda: used_lab._answers("queue-manager"))
    with pytest.raises(Exception, match=r"is damaged|Connection|closed"):
        used_lab.queue_manager.get_history([spec])
    words = last_words(process)
    assert f"{path} is damaged" in words
    assert "cobaltlike restore FILE" in words
