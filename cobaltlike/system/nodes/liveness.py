"""Notices a node that dies while it is a job's, and tells that from a network that is down."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from cobaltlike.drivers.power import PowerError
from cobaltlike.drivers.probe import ProbeError
from cobaltlike.model.health import Outage
from cobaltlike.model.nodes import FailureKind, Node, Phase
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.bench import Bench
from cobaltlike.system.nodes.outages import NODES_FOR_OUTAGE
from cobaltlike.timing.waiting import together

_PROBES_PER_WAIT = 5
_NEIGHBOURS_ASKED = 3
_UP = (Phase.PREPARING, Phase.READY, Phase.WARM)


class _Sighting(NamedTuple):
    revision: int
    asked: float
    checked: float  # When its own step last asked.
    silent_since: float | None = None
    cut_off: bool = False  # At the last look, the way to it seemed to be down.
    extended: bool = False  # It got its time anew when that way came back, which happens once.


class Liveness:
    """A node may be silent for its pool's `lost_after`, since jobs reboot their nodes.

    After that it is dead if its power is off, or if a neighbour answers: a node behind the same
    switch. Where no neighbour is up, a free one is booted to find out.
    """

    def __init__(self, bench: Bench, locality: Sequence[str]) -> None:
        self._bench = bench
        self._locality = locality
        self._sightings: dict[str, _Sighting] = {}
        self._was_cut_off: dict[str, int] = {}  # The turn in which each node last was.
        self._came_up: dict[str, float] = {}  # When a node last did so, by segment.
        self._in_segment = bench.db.nodes.index(lambda n: [self._segment(n)], reads="attributes")
        bench.db.nodes.watch(self._node_changed)

    async def step(self, node: Node) -> float | None:
        """For a node that is ready."""
        if not self.covers(node):
            return None
        pause_s = self._bench.pool(node).lost_after_s / _PROBES_PER_WAIT
        if self._bench.clock.seconds() >= self._last(node).checked + pause_s:
            await self._check(node)
        return self._last(node).checked + pause_s

    async def all_answer(self, nodes: list[Node]) -> bool:
        """Ask now. One that does not will either come back, or be given up by its own step."""
        return all(await together(self._answers(node) for node in nodes if self.covers(node)))

    def was_cut_off(self, node: Node) -> bool:
        """Whether the way to a ready node has seemed to be down since it became ready."""
        return self._was_cut_off.get(node.name) == node.revision

    def outages(self) -> Iterator[Outage]:
        cut_off: dict[str, dict[str, float]] = defaultdict(dict)
        for node in self._bench.db.nodes_in[Phase.READY]:
            if (seen := self._last(node)).cut_off and seen.silent_since:
                cut_off[self._segment(node)][node.name] = seen.silent_since
        for segment, nodes in sorted(cut_off.items()):
            problem = f"the head cannot reach {segment} ({some_of(nodes)}: no answer)"
            yield Outage("network", min(nodes.values()), problem)

    async def _check(self, node: Node) -> None:
        if not await self._is_dead(node):
            return
        pool, jobid = self._bench.pool(node), transitions.deploy_of(node).jobid
        reason = f"stopped answering for {as_words(pool.lost_after_s)}"
        reason += f" in job {jobid}" if jobid else ""
        kind = FailureKind.SILENCE
        if self._last(node).cut_off:
            await self._bench.move(
                node, lambda n, now: transitions.set_aside(n, kind, reason, pool, now)
            )
        else:
            await self._bench.move(
                node,
                lambda n, now: transitions.quarantined(n, kind, reason, pool, now, in_doubt=True),
            )

    async def _is_dead(self, node: Node) -> bool:
        """The way is checked between two probes, since it may come back at any moment."""
        before = self._last(node)._replace(checked=self._bench.clock.seconds())
        self._sightings[node.name] = before
        if await self._answers(node):
            return False
        is_proven, cut_off = await self._check_way(node)
        if await self._answers(node):
            return False
        if cut_off:
            self._was_cut_off[node.name] = node.revision
        seen = self._last(node)._replace(cut_off=cut_off)
        if before.cut_off and not cut_off and not seen.extended:
            seen = seen._replace(silent_since=seen.asked, extended=True)
        self._sightings[node.name] = seen
        deadline = (seen.silent_since or seen.asked) + self._bench.pool(node).lost_after_s
        if seen.asked < deadline:
            return False
        if is_proven or self._came_up.get(self._segment(node), 0) >= deadline:
            self._sightings[node.name] = seen._replace(cut_off=False)
            return True
        if node.allocation and not node.allocation.started:
            return True  # Its job loses nothing by going to another node.
        return not await self._boot_neighbour(node) and not cut_off

    async def _check_way(self, node: Node) -> tuple[bool, bool]:
        """Whether the node's silence is shown to be its own, and whether it seems to be shared."""
        up = [other for other in self._neighbours(node) if other.phase in _UP]
        answering = (other for other in up if self._last(other).silent_since is None)
        if any(await together(map(self._answers, islice(answering, _NEIGHBOURS_ASKED)))):
            return True, False
        try:
            if await self._bench.drivers.power.read(node) is False:
                return True, False
        except PowerError:
            return False, True
        return False, 1 + len(up) >= NODES_FOR_OUTAGE

    async def _boot_neighbour(self, silent: Node) -> bool:
        """Have a free neighbour tested, unless one is already. False if there is none."""

        def boot() -> bool:
            now, neighbours = self._bench.clock.seconds(), self._neighbours(silent)
            if any(node.is_unavailable and node.is_ours_at(now) for node in neighbours):
                return True
            for node in neighbours:
                if node.at_rest and node.in_service and node.booking is None:
                    reason = f"is booted to see whether the head can reach {self._segment(node)}"
                    pool = self._bench.pool(node)
                    node = transitions.set_aside(node, FailureKind.SILENCE, reason, pool, now)
                    self._bench.db.save(node)
                    return True
            return False

        return await self._bench.db.write(boot)

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        if old and new and old.phase is Phase.BOOTING and new.phase in _UP:
            self._came_up[self._segment(new)] = new.since

    def _segment(self, node: Node) -> str:
        """The smallest part of the network that a node is known to be in."""
        for key in self._locality:
            if key in node.attributes:
                return f"{key} {node.attributes[key]}"
        return "the nodes"

    def _neighbours(self, node: Node) -> list[Node]:
        return [other for other in self._in_segment[self._segment(node)] if other.name != node.name]

    def covers(self, node: Node) -> bool:
        """Whether a node is being probed for its job."""
        watched = node.phase is Phase.READY and transitions.deploy_of(node).watched
        return watched and self._bench.pool(node).lost_after_s > 0

    async def _answers(self, node: Node) -> bool:
        answers = True
        with suppress(ProbeError):
            answers = await self._bench.drivers.answers(node)
        now, last = self._bench.clock.seconds(), self._last(node)
        silent = last._replace(asked=now, silent_since=last.silent_since or now)
        self._sightings[node.name] = _Sighting(node.revision, now, now) if answers else silent
        return answers

    def _last(self, node: Node) -> _Sighting:
        sighting = self._sightings.get(node.name)
        is_current = sighting and sighting.revision == node.revision
        if sighting and is_current and not self._bench.jumps.has_jumped_since(sighting.asked):
            return sighting
        since = self._bench.waited_since(node)
        return _Sighting(node.revision, since, since)
