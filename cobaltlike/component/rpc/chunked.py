"""Long replies, worked out a slice at a time, so that other callers are answered in between."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cobaltlike.timing.waiting import Clock, in_slices


class ChunkedRows(NamedTuple):
    """A long result, `show(records)`, that is computed and encoded one slice at a time."""

    clock: Clock
    records: Sequence[Any]
    show: Callable[[Sequence[Any]], list[Any]]

    async def encoded(self, encode: Callable[[list[Any]], bytes]) -> list[bytes]:
        return await in_slices(self.clock, self.records, lambda some: [encode(self.show(some))])
