"""Telling a damaged or lost database from a new one, and saying what to do about it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from cobaltlike.faults import Fault, Unavailable
from cobaltlike.host.disk import sync
from cobaltlike.parsing.urls import LOCATOR

#: Reading all of a larger one would make the start slower as history grows.
CHECKED_UP_TO = 16 * 2**20

_PAGE = 4096
_HEADER = 100
_WAL_MAGIC = b"\x37\x7f\x06"
_WAL_HEADER = 32
_NO_FAULT_OF_THE_FILE = {
    *(sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_FULL),
    *(sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL),
}


class Damaged(Unavailable):
    """A database cannot be used. The message says how to recover."""

    def __init__(self, path: Path, how: object) -> None:
        remedy = "stop the daemons, and put a backup in place: cobaltlike restore FILE"
        if path.stem == LOCATOR:  # A restore would also turn back the jobs.
            remedy = f"move {path.name}* and {_witness(path).name} away, and give out new tokens"
        super().__init__(f"{path} is damaged ({how}); {remedy}")


def examine(path: Path) -> None:
    """Before it is opened for writing, since SQLite takes much that is damaged for empty."""
    was_made = (witness := _witness(path)).exists()
    with opening(path):
        if not path.exists() or path.stat().st_size < _HEADER:
            if was_made:
                how = "empty" if path.exists() else "missing"
                raise Damaged(path, f"it is {how}, though {witness.name} says that it was in use")
            return
        log = _head_of_log(path)
        # SQLite would pass over it, and so forget the latest commits.
        if not log.startswith(_WAL_MAGIC) and any(log[_WAL_HEADER:]):
            raise Damaged(path, f"{path.name}-wal does not begin as a log does")
        if not log and path.stat().st_size % _PAGE:
            raise Damaged(path, "it is cut short")
        if Path(f"{path}-journal").exists():
            return  # Its very first opening was cut short, which only a writer can undo.
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            if was_made and database.execute("PRAGMA user_version").fetchone() < (1,):
                raise Damaged(path, f"it has no tables; {path.name}-wal may have been lost")
            if path.stat().st_size <= CHECKED_UP_TO:
                (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise Damaged(path, verdict.splitlines()[-1])


def note_made(path: Path) -> None:
    """From now on, its absence is a loss. The others prove nothing: daemons start in any order."""
    if not (witness := _witness(path)).exists():
        witness.touch(0o644)
        sync(path.parent)


@contextmanager
def opening(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        if isinstance(error, OSError) or _code(error) in _NO_FAULT_OF_THE_FILE:
            raise Fault(f"cannot open {path}: {error}") from None
        raise Damaged(path, error) from None
    except (msgspec.DecodeError, UnicodeError, TypeError) as error:
        raise Damaged(path, f"a record cannot be read: {error}") from None


def is_damage(error: Exception) -> bool:
    """For a database in use, where other errors may be those of the statement."""
    if isinstance(error, sqlite3.DatabaseError):
        is_garbled = str(error).startswith("Could not decode")
        return is_garbled or _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return isinstance(error, msgspec.DecodeError)


def _code(error: Exception) -> int:
    return (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF


def _witness(path: Path) -> Path:
    return path.with_suffix(".made")


def _head_of_log(path: Path) -> bytes:
    with suppress(FileNotFoundError), open(f"{path}-wal", "rb") as log:
        return log.read(2**16)
    return b""
