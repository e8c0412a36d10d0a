import sqlite3

import pytest
from support.fakes import InlineWorker, finish
from twisted.internet.defer import Deferred

from cobaltlike.component.store.store import Store
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.timing.waiting import together

FIRST = "CREATE TABLE notes (key PRIMARY KEY, record); CREATE TABLE old (key PRIMARY KEY, record)"


class SlowDisk:
    """Each commit waits until the test lets it through."""

    def __init__(self):
        self.commits = []

    async def run(self, work):
        self.commits.append(gate := Deferred())
        await gate
        return work()


@pytest.fixture
def open_store(tmp_path, clock):
    def open_store(migrations=(FIRST,), worker=None):
        return Store(tmp_path / "test.db", migrations, clock, worker or InlineWorker())

    return open_store


def test_what_was_acknowledged_is_there_after_reopening(open_store, clock, tmp_path):
    store = open_store()
    notes, old = store.table("notes", str), store.archive("old", str)
    finish(clock, store.write(lambda: [notes.put(1, "a"), notes.put(2, "b"), old.put(3, "c")]))
    finish(clock, store.write(lambda: notes.delete(1)))
    again = open_store()
    assert dict(again.table("notes", str)) == {2: "b"}
    assert again.archive("old", str).get(3) == "c"
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("test.db*")} == {0o600}


def test_nothing_is_visible_or_answered_before_its_commit(open_store, clock):
    store = open_store(worker=(disk := SlowDisk()))
    notes, old, seen = store.table("notes", str), store.archive("old", str), []
    by_text = notes.index(lambda text: [text])
    notes.watch(lambda *change: seen.append(change))
    reply = Deferred.fromCoroutine(store.write(lambda: (notes.put(1, "a"), old.put(1, "a"))))
    clock.advance(0)
    assert (dict(notes), old.get(1), by_text["a"], seen, reply.called) == ({}, None, [], [], False)
    disk.commits[0].callback(None)
    assert (notes[1], old.get(1), by_text["a"], reply.called) == ("a", "a", ["a"], True)
    assert seen == [(1, None, "a")]


def test_concurrent_writes_share_a_commit_and_see_each_other(open_store, clock):
    store = open_store(worker=(disk := SlowDisk()))
    notes = store.table("notes", int)
    for _ in range(50):
        Deferred.fromCoroutine(store.write(lambda: notes.put("n", notes.get("n", 0) + 1)))
    clock.advance(0)
    disk.commits[0].callback(None)
    assert (notes["n"], len(disk.commits)) == (50, 1)


def test_a_refused_transaction_changes_nothing_and_spares_its_neighbours(open_store, clock):
    store = open_store()
    notes = store.table("notes", str)

    def refused():
        notes.put(1, "overwritten")
        notes.put(2, "added")
        raise Fault("no")

    writes = [lambda: notes.put(1, "a"), refused, lambda: notes.put(3, "c")]
    with pytest.raises(Fault, match="no"):
        finish(clock, together(map(store.write, writes)))
    assert dict(notes) == dict(open_store().table("notes", str)) == {1: "a", 3: "c"}


def test_a_full_disk_leaves_memory_unchanged_and_later_writes_work(open_store, clock, errors):
    store = open_store()
    notes = store.table("notes", str)
    finish(clock, store.write(lambda: notes.put(1, "a")))
    store._database._writer.execute("PRAGMA max_page_count = 8")
    with pytest.raises(Unavailable, match=r"test.db \(database or disk is full\)"):
        finish(clock, store.write(lambda: (notes.delete(1), notes.put(2, "x" * 100_000))))
    assert dict(notes) == {1: "a"}
    assert "disk is full" in errors.pop()
    finish(clock, store.write(lambda: notes.put(3, "c")))
    assert dict(open_store().table("notes", str)) == {1: "a", 3: "c"}


def test_a_change_outside_a_transaction_is_an_error(open_store):
    with pytest.raises(RuntimeError, match="outside a transaction"):
        open_store().table("notes", str).put(1, "a")


def test_each_migration_runs_once_and_a_failed_one_leaves_no_trace(open_store, clock):
    store = open_store()
    notes = store.table("notes", int)
    finish(clock, store.write(lambda: notes.put("n", 1)))
    double = "UPDATE notes SET record = CAST(record * 2 AS TEXT)"
    with pytest.raises(Fault, match="no such table"):
        open_store((FIRST, f"{double}; DROP TABLE missing"))
    for _ in range(2):
        assert open_store((FIRST, double)).table("notes", int)["n"] == 2
    with pytest.raises(Fault, match="has format 2, and this cobaltlike knows formats up to 1"):
        open_store()


def test_a_damaged_file_is_named_and_left_alone(open_store, tmp_path):
    (tmp_path / "test.db").write_bytes(b"not a database" * 100)
    with pytest.raises(Fault, match=r"test\.db is damaged"):
        open_store()
    assert (tmp_path / "test.db").read_bytes() == b"not a database" * 100


def test_commits_are_fully_synchronous(open_store, tmp_path):
    store = open_store()
    assert store._database._writer.execute("PRAGMA synchronous").fetchone() == (2,)
    assert sqlite3.connect(tmp_path / "test.db").execute("PRAGMA journal_mode").fetchone() == (
        "wal",
    )
