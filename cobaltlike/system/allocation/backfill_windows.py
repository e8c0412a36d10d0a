"""How long idle nodes are free for. It is only shown, so it is kept in memory."""

from collections.abc import Iterable, Mapping

from cobaltlike.model.nodes import Node
from cobaltlike.timing.waiting import Clock

#: A scheduler plans more often than this. What it has not repeated by then, it no longer means.
_TRUSTED_S = 60


class BackfillWindows:
    """When the plan next needs each idle node, which Cobalt's nodelist shows as Backfill."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._protected: dict[str, tuple[float, float]] = {}  # The start, and when that was said.

    def note(self, starts: Mapping[str, float], among: Iterable[str]) -> None:
        """Of the nodes `among`, exactly these are promised to waiting jobs."""
        now = self._clock.seconds()
        for name in among:
            if name in starts:
                self._protected[name] = starts[name], now
            else:
                self._protected.pop(name, None)

    def windows(self, nodes: Iterable[Node]) -> dict[str, list[str]]:
        now = self._clock.seconds()
        windows: dict[str, list[str]] = {}
        for node in nodes:
            start, said = self._protected.get(node.name, (0, 0))
            ends = [start] if now < said + _TRUSTED_S else []
            ends += [node.booking.begins] if node.booking and node.booking.begins > now else []
            if ends and node.in_service and node.at_rest:
                windows.setdefault(str(int(min(ends))), []).append(node.name)
        return windows
