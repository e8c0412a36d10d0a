"""A table for the change feed whose records are worked out anew at each start."""

from collections.abc import Iterable
from typing import Any, TypeVar, cast

from cobaltlike.component.store.database import Database
from cobaltlike.component.store.tables import Move, Storable, Table

K = TypeVar("K")
R = TypeVar("R")


class UnstoredTable(Table[K, R]):
    """A table in memory alone, without indexes. It is changed outside transactions."""

    def __init__(self, name: str, kind: type[R]) -> None:
        super().__init__(name, kind, cast(Database, None), _apply)

    def _stored(self, database: Database) -> Iterable[tuple[Any, str]]:
        return ()


def _apply(table: Storable, key: Any, record: Any, moves: list[Move]) -> None:
    table.committed(key, table.swap(key, record), record)
