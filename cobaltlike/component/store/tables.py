"""Records by key. They are immutable: a transaction changes one by putting a new one."""

from collections.abc import (
    Callable,
    Collection,
    Hashable,
    ItemsView,
    Iterable,
    Iterator,
    Mapping,
    ValuesView,
)
from contextlib import AbstractContextManager
from itertools import compress, repeat
from operator import attrgetter
from typing import Any, Generic, Protocol, TypeVar, cast

import msgspec
from msgspec.structs import FieldInfo

from cobaltlike.component.store.database import Database

K = TypeVar("K")
R = TypeVar("R")


class Storable(Protocol):
    """What the store needs of a table."""

    name: str

    def swap(self, key: Any, record: Any) -> Any:
        """Set a record in memory, or remove it with None. Returns the one it replaces."""

    def rows(self, old: Any, new: Any) -> Iterable[tuple[str, Any]]:
        """What to write for a change: each SQL table's name, with its record or None."""

    def committed(self, key: Any, old: Any, new: Any) -> None: ...


Labels = Callable[[R], Iterable[Hashable]]
Reading = Callable[[], AbstractContextManager[None]]


class Index(Generic[K, R]):
    """The records of a table under each of the labels that a function gives them."""

    def __init__(
        self, records: dict[K, R], labels: Labels[R], reads: str | None, needs: str | None
    ) -> None:
        self._records = records
        self._labels = labels
        self._reads = reads
        self._needs = needs
        self._keys: dict[Hashable, dict[K, None]] = {}
        is_listed = map(attrgetter(needs), records.values()) if needs else repeat(True)
        for key, record in compress(records.items(), is_listed):
            for label in labels(record):
                self._keys.setdefault(label, {})[key] = None

    def __getitem__(self, label: Hashable) -> list[R]:
        return [self._records[key] for key in self._keys.get(label, ())]

    def count(self, label: Hashable) -> int:
        return len(self._keys.get(label, ()))

    def labels(self) -> list[Any]:
        """Those that some record has."""
        return list(self._keys)

    def move_for(self, old: R | None, new: R | None) -> "Move | None":
        needs = self._needs
        if needs and not (getattr(old, needs, None) or getattr(new, needs, None)):
            return None
        if self._reads and getattr(old, self._reads, None) is getattr(new, self._reads, None):
            return None
        before = [] if old is None or (needs and not getattr(old, needs)) else self._labels(old)
        after = [] if new is None or (needs and not getattr(new, needs)) else self._labels(new)
        if before == after:
            return None
        if isinstance(before, tuple) and isinstance(after, tuple):  # There may be thousands.
            return self, set(before).difference(after), set(after).difference(before)
        return self, before, after

    def move(self, key: K, before: Iterable[Hashable], after: Iterable[Hashable]) -> None:
        for label in before:
            del self._keys[label][key]
            if not self._keys[label]:
                del self._keys[label]
        for label in after:
            self._keys.setdefault(label, {})[key] = None


#: An index, and a record's labels in it before and after a change.
Move = tuple[Index[Any, Any], Iterable[Hashable], Iterable[Hashable]]
Write = Callable[[Storable, Any, Any, list[Move]], None]


class Table(Mapping[K, R]):
    """Records that are all kept in memory."""

    def __init__(self, name: str, kind: type[R], database: Database, write: Write) -> None:
        decode = msgspec.json.Decoder(kind).decode
        self.name = name
        self.version = 0  # Another one whenever the records may be.
        self._write = write
        self._records: dict[K, R] = {key: decode(text) for key, text in self._stored(database)}
        self.get = self._records.get  # type: ignore[method-assign]  # Mapping's is slow.
        self._indexes: list[Index[K, R]] = []
        self._triggers: list[Callable[[R | None, R | None], None]] = []
        self._watchers: list[Callable[[K, R | None, R | None], None]] = []

    def __getitem__(self, key: K) -> R:
        return self._records[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __contains__(self, key: object) -> bool:
        return key in self._records

    def items(self) -> ItemsView[K, R]:
        return self._records.items()

    def values(self) -> ValuesView[R]:
        return self._records.values()

    def copy(self) -> dict[K, R]:
        return self._records.copy()

    def put(self, key: K, record: R) -> R:
        if self._records.get(key) != record:
            self._change(key, record)
        return record

    def delete(self, key: K) -> None:
        self._change(key, None)

    def index(
        self, labels: Labels[R], reads: str | None = None, needs: str | None = None
    ) -> Index[K, R]:
        """`reads` names the only field that `labels` looks at, if it is slow.

        `needs` names a field without which a record is left out.
        """
        index = Index(self._records, labels, reads, needs)
        self._indexes.append(index)
        return index

    def trigger(self, trigger: Callable[[R | None, R | None], None]) -> None:
        """Call `trigger(old, new)` inside each change's transaction, to which it may add."""
        self._triggers.append(trigger)

    def watch(self, watcher: Callable[[K, R | None, R | None], None]) -> None:
        """Call `watcher(key, old, new)` for each change, once it is on disk."""
        self._watchers.append(watcher)

    def swap(self, key: K, record: R | None) -> R | None:
        old = self._records.get(key)
        self.version += 1
        if record is None:
            self._records.pop(key, None)
        else:
            self._records[key] = record
        return old

    def rows(self, old: R | None, new: R | None) -> Iterable[tuple[str, Any]]:
        return [(self.name, new)]

    def committed(self, key: K, old: R | None, new: R | None) -> None:
        for watcher in self._watchers:
            watcher(key, old, new)

    def _stored(self, database: Database) -> Iterable[tuple[Any, str]]:
        return database.rows(self.name)

    def _change(self, key: K, new: R | None) -> None:
        old = self._records.get(key)
        moves = [move for index in self._indexes if (move := index.move_for(old, new))]
        self._write(self, key, new, moves)
        if old is not new:
            for trigger in self._triggers:
                trigger(old, new)


class SplitTable(Table[K, R]):
    """A table whose `fixed` fields are stored in a second one, and written only if they change."""

    def __init__(
        self,
        names: tuple[str, str],
        kind: type[R],
        fixed: Collection[str],
        database: Database,
        write: Write,
    ) -> None:
        name, self._fixed_name = names
        fields = msgspec.structs.fields(cast(Any, kind))
        self._fixed = _Part([field for field in fields if field.name in fixed])
        self._changing = _Part([field for field in fields if field.name not in fixed])
        super().__init__(name, kind, database, write)

    def rows(self, old: R | None, new: R | None) -> Iterable[tuple[str, Any]]:
        if new is None:
            return [(self.name, None), (self._fixed_name, None)]
        rows = [(self.name, self._changing.kind(*self._changing.values(new)))]
        fixed = self._fixed.values(new)
        if old is None or self._fixed.values(old) != fixed:
            rows.append((self._fixed_name, self._fixed.kind(*fixed)))
        return rows

    def _stored(self, database: Database) -> Iterable[tuple[Any, str]]:
        return database.joined_rows(self.name, self._fixed_name)


class _Part:
    """Some of a record's fields, as a struct of their own."""

    def __init__(self, fields: list[FieldInfo]) -> None:
        fields = sorted(fields, key=lambda field: not field.required)
        specs = [(field.name, Any, _default_of(field)) for field in fields]
        self.kind = msgspec.defstruct("Part", specs, omit_defaults=True, gc=False)
        self.values = attrgetter(*(field.name for field in fields))


def _default_of(field: FieldInfo) -> Any:
    if field.default_factory is msgspec.NODEFAULT:
        return field.default
    return msgspec.field(default_factory=field.default_factory)


class Archive(Generic[K, R]):
    """Records that stay on disk, so that their number costs neither memory nor start-up time."""

    def __init__(
        self, name: str, kind: type[R], database: Database, write: Write, reading: Reading
    ) -> None:
        self.name = name
        self.reading = reading
        self.decode = msgspec.json.Decoder(kind).decode
        self._database = database
        self._write = write
        self._unsaved: dict[K, R] = {}
        self._triggers: list[Callable[[R], None]] = []

    def get(self, key: K) -> R | None:
        if key in self._unsaved:
            return self._unsaved[key]
        with self.reading():
            record = self._database.record(self.name, key)
            return None if record is None else self.decode(record)

    def key_before(self, bound: K) -> K | None:
        """The greatest committed key that is less than `bound`."""
        with self.reading():
            return cast("K | None", self._database.key_before(self.name, bound))

    def put(self, key: K, record: R) -> R:
        self._write(self, key, record, [])
        for trigger in self._triggers:
            trigger(record)
        return record

    def delete(self, key: K) -> None:
        """A record that is on disk can still be found until this has been committed."""
        self._write(self, key, None, [])

    def trigger(self, trigger: Callable[[R], None]) -> None:
        """Call `trigger(record)` inside each transaction that puts one, to which it may add."""
        self._triggers.append(trigger)

    def swap(self, key: K, record: R | None) -> R | None:
        old = self._unsaved.pop(key, None)
        if record is not None:
            self._unsaved[key] = record
        return old

    def rows(self, old: R | None, new: R | None) -> Iterable[tuple[str, Any]]:
        return [(self.name, new)]

    def committed(self, key: K, old: R | None, new: R | None) -> None:
        self._unsaved.pop(key, None)
