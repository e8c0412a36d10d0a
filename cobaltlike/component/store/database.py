"""A daemon's SQLite file: tables of JSON records by key, and numbered migrations."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from cobaltlike.faults import Fault

#: Table, key and record. A record of None deletes the row.
Row = tuple[str, Any, str | None]

#: A longer write-ahead log is cut back. Small commits keep it near 4 MB, and never pay for that.
_LOG_BYTES = 16 * 2**20

_COMMIT = """
    INSERT INTO changes
    SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')
    FROM json_each(?)
"""
# Joining the texts takes far less time than json_patch. A missing half makes a record invalid.
_JOINED = """
    SELECT key,
        substr(a.record, 1, length(a.record) - 1) || ',' || substr(coalesce(b.record, ''), 2)
    FROM {table} AS a LEFT JOIN {other} AS b USING (key) ORDER BY key
"""
_ROUTE = """
    CREATE TEMP TRIGGER IF NOT EXISTS into_{table}
    INSTEAD OF INSERT ON changes WHEN new.name = '{table}' BEGIN
        DELETE FROM {table} WHERE key = new.key AND new.record IS NULL;
        REPLACE INTO {table} (key, record) SELECT new.key, new.record WHERE new.record NOTNULL;
    END
"""


class Database:
    """One SQLite file. `migrations[n]` is the SQL that leads from version n to n + 1."""

    def __init__(self, path: Path, migrations: Sequence[str]) -> None:
        self.path = path
        # Jobs' environments are in here. SQLite gives its side files the same mode.
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        self._writer = self._connect()
        self._migrate(migrations)
        self._writer.execute("CREATE TEMP VIEW changes (name, key, record) AS SELECT 0, 0, 0")
        self._reader = self._connect()
        self._browser = self._connect()
        self._shrink_log()

    def commit(self, rows: str) -> None:
        """Write all of a JSON list of Rows, or none. For the worker's thread.

        It is one statement, since for each the thread must wait its turn at the interpreter.
        """
        self._writer.execute(_COMMIT, (rows,))

    def commit_parts(self, parts: Iterable[str]) -> None:
        """Write all of several such lists, or none. Only one of them is in memory at a time."""
        try:
            self._writer.execute("BEGIN IMMEDIATE")
            for rows in parts:
                self._writer.execute(_COMMIT, (rows,))
            self._writer.execute("COMMIT")
        finally:
            self._writer.rollback()
            self._shrink_log()

    def allow_changes(self, table: str) -> None:
        self._writer.execute(_ROUTE.format(table=table))

    def browse(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        """The rows of a query that may be slow. For one thread, which need not be the writer's."""
        return self._browser.execute(sql, parameters).fetchall()

    def rows(self, table: str) -> Iterator[tuple[Any, str]]:
        return self._reader.execute(f"SELECT key, record FROM {table} ORDER BY key")

    def joined_rows(self, table: str, other: str) -> Iterator[tuple[Any, str]]:
        """Each record with the fields that the other table has under its key."""
        return self._reader.execute(_JOINED.format(table=table, other=other))

    def record(self, table: str, key: Any) -> str | None:
        rows = self._reader.execute(f"SELECT record FROM {table} WHERE key = ?", (key,)).fetchall()
        return rows[0][0] if rows else None

    def key_before(self, table: str, bound: Any) -> Any:
        sql = f"SELECT max(key) FROM {table} WHERE key < ?"
        return self._reader.execute(sql, (bound,)).fetchall()[0][0]

    def close(self) -> None:
        for connection in (self._browser, self._reader, self._writer):
            connection.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
        return connection

    def _shrink_log(self) -> None:
        """This waits for no reader. If one is in the way, later commits cut the log back."""
        with suppress(OSError, sqlite3.Error):  # What was committed stays so, whatever fails here.
            if os.path.getsize(f"{self.path}-wal") > _LOG_BYTES:
                with closing(self._connect()) as connection:
                    connection.execute("PRAGMA busy_timeout = 0")
                    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _migrate(self, migrations: Sequence[str]) -> None:
        (version,) = self._writer.execute("PRAGMA user_version").fetchone()
        if version > len(migrations):
            raise Fault(
                f"{self.path} has format {version}, and this cobaltlike knows formats up to "
                f"{len(migrations)}; install the newer version again"
            )
        for number, script in enumerate(migrations[version:], start=version + 1):
            try:
                self._writer.executescript(
                    f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT"
                )
            finally:
                self._writer.rollback()
