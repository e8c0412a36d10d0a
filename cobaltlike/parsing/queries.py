"""Cobalt's queries: a list of dicts that both selects records and names the fields wanted."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, Generic, TypeVar

from cobaltlike.faults import Fault
from cobaltlike.parsing.text import quoted

Spec = dict[str, Any]
R = TypeVar("R")

ANY = "*"
MAX_KEYS = 128
MAX_KEY_LENGTH = 64  # Each row of the reply repeats it.
MAX_SCANS = 100


@dataclass(frozen=True)
class View(Generic[R]):
    """How one kind of record looks on the wire.

    `key` is the field by which records are stored. `private` fields are shown to the record's
    `user` and to admins alone. Others get the blank that is given with each, in matching too.
    `also_matches` gives the other values that select a record by some field.
    """

    key: str
    fields: Mapping[str, Callable[[R], Any]]
    private: Mapping[str, Any] = field(default_factory=dict)
    also_matches: Mapping[str, Callable[[R], Sequence[Any]]] = field(default_factory=dict)

    def select(
        self,
        records: Mapping[Any, R],
        specs: Sequence[Spec],
        may_see: Callable[[str], bool] = lambda user: False,
    ) -> list[R]:
        """The records that match all keys of at least one spec."""
        found: dict[Any, R] = {}
        scans = 0
        for spec in specs:
            wanted = [(name, value) for name, value in spec.items() if value != ANY]
            key = spec.get(self.key, ANY)
            candidates: Iterable[tuple[Any, R]] = ()
            if key == ANY:
                candidates = records.items()
                scans = scans + 1
            elif isinstance(key, str | int | float) and key in records:
                candidates = [(key, records[key])]
            if scans > MAX_SCANS:
                raise Fault(f"at most {MAX_SCANS} specs of one query may leave out {self.key!r}")
            if wanted:
                candidates = (
                    pair for pair in candidates if self._matches(pair[1], wanted, may_see)
                )
            found.update(candidates)
        return list(found.values())

    def report(
        self, records: Iterable[R], keys: Iterable[str], may_see: Callable[[str], bool]
    ) -> list[Spec]:
        """Each record with exactly these keys; unknown ones are None."""
        records = list(records)
        keys = list(keys)
        if len(records) == 1 and (not self.private or may_see(self._user(records[0]))):
            return [{key: self.fields.get(key, _nothing)(records[0]) for key in keys}]
        columns = self.columns(records, keys, may_see)
        values = zip(*columns, strict=True) if keys else [()] * len(records)
        return list(map(dict, map(zip, repeat(keys), values)))

    def columns(
        self, records: Sequence[R], keys: Sequence[str], may_see: Callable[[str], bool]
    ) -> list[list[Any]]:
        """For each key, its value in each record."""
        columns = [list(map(self.fields.get(key, _nothing), records)) for key in keys]
        if self.private.keys().isdisjoint(keys):
            return columns
        hidden = [row for row, record in enumerate(records) if not may_see(self._user(record))]
        for key, column in zip(keys, columns, strict=True):
            for row in hidden if key in self.private else ():
                column[row] = self.private[key]
        return columns

    def _user(self, record: R) -> str:
        return str(self.fields["user"](record))

    def _matches(
        self, record: R, wanted: Sequence[tuple[str, Any]], may_see: Callable[[str], bool]
    ) -> bool:
        for name, value in wanted:
            hidden = name in self.private and not may_see(self._user(record))
            shown = self.private[name] if hidden else self.fields.get(name, _nothing)(record)
            if shown == value:
                continue
            if name not in self.also_matches or value not in self.also_matches[name](record):
                return False
        return True


def keys_of(specs: Sequence[Iterable[str]]) -> list[str]:
    """The union of the specs' keys, in the order they came."""
    keys = list(dict.fromkeys(chain.from_iterable(specs)))
    if len(keys) > MAX_KEYS:
        raise Fault(f"a query may name at most {MAX_KEYS} fields, not {len(keys)}")
    if len(longest := max(keys, key=len, default="")) > MAX_KEY_LENGTH:
        raise Fault(f"the key {quoted(longest)} is over the limit of {MAX_KEY_LENGTH} characters")
    return keys


def _nothing(record: object) -> None:
    return None
