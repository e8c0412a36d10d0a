"""Notices a node that dies while it is a job's."""

from contextlib import suppress
from typing import NamedTuple

from cobaltlike.core.durations import as_words
from cobaltlike.core.nodes import Node, Phase
from cobaltlike.core.waiting import together
from cobaltlike.drivers.probe import ProbeError
from cobaltlike.system import moves
from cobaltlike.system.bench import Bench

_PROBES_PER_WAIT = 5


class _Sighting(NamedTuple):
    turn: int
    asked: float
    silent_since: float | None = None


class Watch:
    """A node may be silent for its pool's `lost_after`, since jobs reboot their nodes."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._sightings: dict[str, _Sighting] = {}

    async def step(self, node: Node) -> float | None:
        """For a node that is ready."""
        if not self._covers(node):
            return None
        patience_s = self._bench.pool(node).lost_after_s
        seen = self._last(node)
        if self._bench.clock.seconds() >= seen.asked + patience_s / _PROBES_PER_WAIT:
            seen = await self._ask(node)
        if seen.silent_since is None or seen.asked < seen.silent_since + patience_s:
            return seen.asked + patience_s / _PROBES_PER_WAIT
        job = f" in job {jobid}" if (jobid := moves.order_of(node).jobid) else ""
        reason, pool = f"stopped answering for {as_words(patience_s)}{job}", self._bench.pool(node)
        await self._bench.move(
            node, lambda lost, now: moves.quarantined(lost, reason, pool, now, in_doubt=True)
        )
        return None

    async def all_answer(self, nodes: list[Node]) -> bool:
        """Ask now. One that does not will either come back, or be given up by its own step."""
        sightings = await together(self._ask(node) for node in nodes if self._covers(node))
        return all(sighting.silent_since is None for sighting in sightings)

    def _covers(self, node: Node) -> bool:
        watched = node.phase is Phase.READY and moves.order_of(node).watched
        return watched and self._bench.pool(node).lost_after_s > 0

    async def _ask(self, node: Node) -> _Sighting:
        answers = True
        with suppress(ProbeError):
            answers = await self._bench.hardware.answers(node)
        now = self._bench.clock.seconds()
        silent_since = None if answers else self._last(node).silent_since or now
        sighting = self._sightings[node.name] = _Sighting(node.turn, now, silent_since)
        return sighting

    def _last(self, node: Node) -> _Sighting:
        sighting = self._sightings.get(node.name)
        is_current = sighting and sighting.turn == node.turn
        if sighting and is_current and not self._bench.vigil.has_jumped_since(sighting.asked):
            return sighting
        return _Sighting(node.turn, self._bench.waited_since(node))
