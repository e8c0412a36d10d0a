"""What the pages show: tables of rows, each encoded once for all of them."""

from collections.abc import Callable, Iterable

from msgspec.json import encode

from cobaltlike.timing.waiting import Clock

Place = tuple[str, str | int]
Viewer = Callable[[set[Place]], None]

_GATHER_S = 0.1


class Board:
    """Viewers are told which rows have changed, a burst of changes as one."""

    def __init__(self, clock: Clock) -> None:
        self.viewers: set[Viewer] = set()
        self._clock = clock
        self._rows: dict[Place, bytes] = {}
        self._changed: set[Place] = set()

    def put(self, table: str, key: str | int, row: object) -> None:
        """None removes the row."""
        place, text = (table, key), None if row is None else encode((table, key, row))
        if text == self._rows.get(place):
            return
        if text is None:
            del self._rows[place]
        else:
            self._rows[place] = text
        if not self._changed:
            self._clock.callLater(_GATHER_S, self._tell)
        self._changed.add(place)

    def news(self, places: Iterable[Place] | None = None) -> bytes:
        """JSON with these rows, or with all."""
        rows = (
            self._rows.values()
            if places is None
            else (self._rows.get(place) or encode((*place, None)) for place in places)
        )
        return b'{"now":%.3f,"rows":[%b]}' % (self._clock.seconds(), b",".join(rows))

    def _tell(self) -> None:
        changed, self._changed = self._changed, set()
        for viewer in list(self.viewers):
            viewer(changed)
