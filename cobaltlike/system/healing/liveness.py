"""Notices a node that dies while it is a job's, and tells that from a network that is down."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from cobaltlike.config.settings import SystemSettings
from cobaltlike.drivers.power import PowerError
from cobaltlike.drivers.probe import ProbeError
from cobaltlike.model.deploys import FailureKind
from cobaltlike.model.health import Outage
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.system.deploy.console_excerpts import ConsoleExcerpts
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.healing.outages import NODES_FOR_OUTAGE
from cobaltlike.system.healing.quarantine import Quarantines
from cobaltlike.system.nodes import transitions
from cobaltlike.system.state import SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock, together

_PROBES_PER_WAIT = 5
_NEIGHBOURS_ASKED = 3
_WITNESSES = 3  # The first may be dead too.
_UP = (Phase.PREPARING, Phase.READY, Phase.WARM)


class _Probing(NamedTuple):
    """What the probes have shown of a node since its last transition."""

    revision: int
    checked: float
    silent_since: float | None = None
    cut_off: bool = False  # At the last check, the way to it seemed to be down.
    extended: bool = False  # It got its time anew when that way came back, which happens once.
    rebooted: bool = False  # Since it fell silent, its agent has called to start the job's image.


@dataclass
class Liveness:
    """Probes the nodes of running jobs. One may be silent for `lost_after`, as in a reboot.

    After that it is dead if its power is off, or if a neighbour answers: a node behind the same
    switch. Where no neighbour is up, a free one is booted to find out.
    """

    db: SystemState
    updates: Updates
    drivers: Drivers
    quarantines: Quarantines
    consoles: ConsoleExcerpts
    settings: SystemSettings
    locality: Sequence[str]  # The attributes that name parts of the network, smallest first.
    deadlines: Deadlines
    clock: Clock

    def __post_init__(self) -> None:
        self._probings: dict[str, _Probing] = {}
        self._was_cut_off: dict[str, tuple[int, float]] = {}  # The latest revision and time.
        self._came_up: dict[str, float] = {}  # When a node last did so, by segment.
        self._in_segment = self.db.nodes.index(lambda n: [self._segment(n)], reads="attributes")
        self.db.nodes.watch(self._node_changed)

    async def step(self, node: Node) -> float | None:
        """The step for a node that is ready."""
        if not self.covers(node):
            return None
        pause_s = self.settings.pool(node.pool).lost_after_s / _PROBES_PER_WAIT
        is_due = self.deadlines.after(self._last(node).checked, pause_s).has_passed
        if is_due and await self._is_dead(node):
            await self.consoles.save(node, "stopped answering")
            await self.updates.node(node, self._given_up)
        return self.deadlines.after(self._last(node).checked, pause_s).at

    def covers(self, node: Node) -> bool:
        """Whether a node is being probed for its job."""
        is_watched = node.phase is Phase.READY and deploy_of(node).watched
        return is_watched and self.settings.pool(node.pool).lost_after_s > 0

    async def all_answer(self, nodes: list[Node]) -> bool:
        """Probe now. A silent node will either come back, or be given up by its own step."""
        return all(await together(self._answers(node) for node in nodes if self.covers(node)))

    def last_cut_off(self, node: Node) -> float | None:
        """When the way to a ready node last seemed to be down, if it has since it became ready."""
        revision, time = self._was_cut_off.get(node.name, (None, None))
        return time if revision == node.revision else None

    def note_reboot(self, node: Node) -> None:
        """Its agent has called, so it works. Its job's system gets the whole wait to come up."""
        if node.phase is Phase.READY and not self._last(node).rebooted:
            self._note(node, rebooted=True, silent_since=self.clock.seconds())

    def outages(self) -> Iterator[Outage]:
        cut_off: dict[str, dict[str, float]] = defaultdict(dict)
        for node in self.db.nodes_in[Phase.READY]:
            probing = self._last(node)
            if probing.cut_off and probing.silent_since:
                cut_off[self._segment(node)][node.name] = probing.silent_since
        for segment, nodes in sorted(cut_off.items()):
            problem = f"the head cannot reach {segment} ({some_of(nodes)}: no answer)"
            yield Outage("network", min(nodes.values()), problem)

    def _given_up(self, node: Node, now: float) -> Node:
        pool, jobid = self.settings.pool(node.pool), deploy_of(node).jobid
        reason = f"stopped answering for {as_words(pool.lost_after_s)}"
        reason += f" in job {jobid}" if jobid else ""
        if self._last(node).cut_off:
            return transitions.unavailable(node, FailureKind.SILENCE, reason, pool, now)
        if self._last(node).rebooted:
            reason = f"did not come up within {as_words(pool.lost_after_s)} of its reboot"
            return transitions.failed_to_boot(node, reason, now)
        return self.quarantines.taken_out(node, FailureKind.SILENCE, reason, in_doubt=True)

    async def _is_dead(self, node: Node) -> bool:
        """The way is checked between two probes, since it may come back at any moment."""
        before = self._note(node, checked=self.clock.seconds())
        if await self._answers(node):
            return False
        is_proven, cut_off = await self._check_way(node)
        if await self._answers(node):
            return False
        probing = self._note(node, cut_off=cut_off)
        if cut_off:
            self._was_cut_off[node.name] = node.revision, self.clock.seconds()
        elif before.cut_off and not probing.extended:
            probing = self._note(node, silent_since=self.clock.seconds(), extended=True)
        patience_s = self.settings.pool(node.pool).lost_after_s
        deadline = self.deadlines.after(probing.silent_since or probing.checked, patience_s)
        if not deadline.has_passed:
            return False
        if is_proven or deadline.at <= self._came_up.get(self._segment(node), 0) <= probing.checked:
            self._note(node, cut_off=False)
            return True
        if node.allocation and not node.allocation.started:
            return True  # Its job loses nothing by going to another node.
        await self.db.write(partial(self._boot_neighbour, node))
        return not (cut_off or any(map(self._may_come_up, self._neighbours(node))))

    async def _check_way(self, node: Node) -> tuple[bool, bool]:
        """Whether the node's silence is shown to be its own, and whether it seems to be shared."""
        up = [other for other in self._neighbours(node) if other.phase in _UP]
        answering = (other for other in up if self._last(other).silent_since is None)
        if any(await together(map(self._answers, islice(answering, _NEIGHBOURS_ASKED)))):
            return True, False
        try:
            if await self.drivers.power.read(node) is False:
                return True, False
        except PowerError:
            return False, True
        failed = [other for other in self._neighbours(node) if _has_failed_as_witness(other)]
        return False, 1 + len(up) + len(failed) >= NODES_FOR_OUTAGE

    def _boot_neighbour(self, silent: Node) -> None:
        """A transaction. Has a free neighbour tested, unless one is on its first try already."""
        neighbours = self._neighbours(silent)
        witnesses = [node for node in neighbours if node.is_witness and node.enabled]
        if len(witnesses) < _WITNESSES and all(map(_has_failed_as_witness, witnesses)):
            self.quarantines.call_witness(neighbours, f"the head can reach {self._segment(silent)}")

    def _may_come_up(self, node: Node) -> bool:
        """Whether a node could still show that the way to its segment works."""
        is_usable = node.in_service or node.is_unavailable
        return is_usable and node.phase is not Phase.ON and node.may_switch_at(self.clock.seconds())

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        if old and new and old.phase is Phase.BOOTING and new.phase in _UP:
            self._came_up[self._segment(new)] = new.since

    def _segment(self, node: Node) -> str:
        """The smallest part of the network that a node is known to be in."""
        for key in self.locality:
            if key in node.attributes:
                return f"{key} {node.attributes[key]}"
        return "the nodes"

    def _neighbours(self, node: Node) -> list[Node]:
        return [other for other in self._in_segment[self._segment(node)] if other.name != node.name]

    async def _answers(self, node: Node) -> bool:
        answers = True
        with suppress(ProbeError):
            answers = await self.drivers.answers(node)
        if answers:
            self._probings[node.name] = _Probing(node.revision, self.clock.seconds())
        elif self._last(node).silent_since is None:
            self._note(node, silent_since=self.clock.seconds())
        return answers

    def _note(self, node: Node, **changes: Any) -> _Probing:
        probing = self._probings[node.name] = self._last(node)._replace(**changes)
        return probing

    def _last(self, node: Node) -> _Probing:
        probing = self._probings.get(node.name)
        is_current = probing is not None and probing.revision == node.revision
        return probing if probing and is_current else _Probing(node.revision, node.since)


def _has_failed_as_witness(node: Node) -> bool:
    return node.is_witness and node.quarantine is not None and node.quarantine.tests > 0
