"""A commit of many large records."""

import sqlite3
import tracemalloc
from contextlib import closing

import pytest
from support.fakes import InlineWorker, finish

from cobaltlike.component.store.store import Store
from cobaltlike.faults import Unavailable

SCHEMA = ["CREATE TABLE notes (key INTEGER PRIMARY KEY CHECK (key >= 0), record TEXT NOT NULL)"]
COUNT, NOTE = 800, "x" * 60_000
SIZE = COUNT * len(NOTE)


@pytest.fixture
def store(tmp_path, clock):
    with closing(Store(tmp_path / "test.db", SCHEMA, clock, InlineWorker())) as store:
        yield store


@pytest.fixture
def put(store, clock):
    notes = store.table("notes", str)
    return lambda keys, note=NOTE: finish(
        clock, store.write(lambda: [notes.put(key, note) for key in keys])
    )


@pytest.fixture
def reader(store):
    with closing(sqlite3.connect(store.path, isolation_level=None)) as reader:
        yield reader


def stored(reader):
    return reader.execute("SELECT count(*), total(length(record) - 2) FROM notes").fetchone()


def log_size(store):
    return store.path.with_name("test.db-wal").stat().st_size


def test_it_holds_no_copy_of_all_its_rows(put, reader):
    tracemalloc.start()
    try:
        put(range(COUNT))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < SIZE / 4
    assert stored(reader) == (COUNT, SIZE)


def test_the_log_shrinks_after_it(put, store):
    put(range(COUNT))
    assert log_size(store) < SIZE / 2


def test_a_log_that_a_reader_held_shrinks_with_later_commits(put, store, reader):
    reader.execute("BEGIN")
    assert stored(reader) == (0, 0)
    put(range(COUNT))
    assert log_size(store) > SIZE
    reader.execute("COMMIT")
    for key in range(2):
        put([key], "small")
    assert log_size(store) < SIZE / 2


def test_nothing_of_it_is_kept_if_its_last_row_fails(put, store, reader, errors):
    with pytest.raises(Unavailable, match="nothing was changed"):
        put([*range(COUNT), -1])
    assert "CHECK constraint failed" in errors.pop()
    assert log_size(store) < SIZE / 2
    put([1], "small")
    assert stored(reader) == (1, len("small"))
