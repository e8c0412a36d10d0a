"""The daemons' SQLite files, seen from outside the daemons."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cobaltlike.faults import Fault
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR

T = TypeVar("T")

DAEMONS = ("queue-manager", "scheduler", "system")
FILES = tuple(f"{name}.db" for name in DAEMONS)
#: Only a host that runs service-location has this one.
TOKENS = f"{LOCATOR}.db"
#: The catalogue of images, which a site has once the image store has run.
IMAGES = f"{IMAGE_STORE}.db"
#: Who may read which part of the consoles' records, and the lines saved from failed boots.
CONSOLES = f"{CONSOLE}.db"
OPTIONAL = (TOKENS, IMAGES, CONSOLES)


def records(path: Path, table: str, kind: type[T]) -> dict[Any, T]:
    """One table, whether or not its daemon runs."""
    with _explained(path), closing(_connect(path, "ro")) as database:
        rows = database.execute(f"SELECT key, record FROM {table}")
        return {key: msgspec.json.decode(record, type=kind) for key, record in rows}


def verify(path: Path) -> None:
    with _explained(path), closing(_connect(path, "ro")) as database:
        (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(" ".join(verdict.split()))


class DatabaseSnapshot:
    """Several databases as they were at one moment: what a power cut then would have left.

    Their writers wait only while this is made, not while it is copied. `meanwhile` is called during
    that wait, to look at other files in the same moment.
    """

    def __init__(self, paths: Sequence[Path], meanwhile: Callable[[], None] = lambda: None) -> None:
        self._readers: dict[Path, sqlite3.Connection] = {}
        with ExitStack() as gates:
            for path in paths:
                with _explained(path):
                    gates.enter_context(closing(_connect(path, "rw"))).execute("BEGIN IMMEDIATE")
            for path in paths:
                with _explained(path):
                    reader = self._readers[path] = _connect(path, "ro")
                    reader.execute("BEGIN")
                    reader.execute("SELECT count(*) FROM sqlite_master").fetchall()
            meanwhile()

    def copy_to(self, folder: Path) -> None:
        for path, reader in self._readers.items():
            with _explained(path), closing(sqlite3.connect(folder / path.name)) as copy:
                reader.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")  # One file, with no side files.

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.absolute().as_uri()}?mode={mode}", uri=True, isolation_level=None
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise Fault(f"cannot use {path}: {error}") from None
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        raise Fault(f"{path} is damaged ({error})") from None
