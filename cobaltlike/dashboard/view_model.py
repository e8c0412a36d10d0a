"""What the pages show: tables of rows, each encoded once for all of them."""

from collections.abc import Callable, Iterable

from msgspec.json import encode

from cobaltlike.timing.waiting import Clock

RowKey = tuple[str, str | int]
Subscriber = Callable[[set[RowKey]], None]

_BATCH_S = 0.1


class ViewModel:
    """The rows that the pages show. Subscribers are told in batches which have changed."""

    def __init__(self, clock: Clock) -> None:
        self.subscribers: set[Subscriber] = set()
        self._clock = clock
        self._rows: dict[RowKey, bytes] = {}
        self._changed: set[RowKey] = set()

    def put(self, table: str, key: str | int, row: object) -> None:
        """Set a row, or remove it if `row` is None."""
        row_key = (table, key)
        text = None if row is None else encode((table, key, row))
        if text == self._rows.get(row_key):
            return
        if text is None:
            del self._rows[row_key]
        else:
            self._rows[row_key] = text
        if not self._changed:
            self._clock.callLater(_BATCH_S, self._notify)
        self._changed.add(row_key)

    def as_json(self, row_keys: Iterable[RowKey] | None = None) -> bytes:
        """JSON with these rows, or with all."""
        rows = (
            self._rows.values()
            if row_keys is None
            else (self._rows.get(row_key) or encode((*row_key, None)) for row_key in row_keys)
        )
        return b'{"now":%.3f,"rows":[%b]}' % (self._clock.seconds(), b",".join(rows))

    def _notify(self) -> None:
        changed = self._changed
        self._changed = set()
        for subscriber in list(self.subscribers):
            subscriber(changed)
