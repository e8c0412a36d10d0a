"""Probes a managed image while it boots, so often that its job loses next to no time."""

from contextlib import suppress
from dataclasses import dataclass, field

from twisted.internet.defer import Deferred

from cobaltlike.drivers.probe import ProbeError
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock, Condition, within

_SHORTEST_PAUSE_S = 0.5
_SHARE_OF_BOOT = 0.03
_MOST_PER_S = 200  # For all nodes together, unless `probe_interval` asks for more.
_MOST_OPEN = 10  # For one node.


@dataclass
class _Boot:
    revision: int
    open: int = 0
    has_answered: bool = False
    error: ProbeError | None = None
    changed: Condition = field(default_factory=Condition)


class BootProbes:
    """A probe that was sent too early may hang for seconds, so the next does not wait for it."""

    def __init__(self, db: SystemState, drivers: Drivers, clock: Clock) -> None:
        self._db = db
        self._drivers = drivers
        self._clock = clock
        self._boots: dict[str, _Boot] = {}

    def pause_s(self, node: Node, longest_s: float) -> float:
        booting = self._db.nodes_in.count(Phase.BOOTING)
        so_far_s = self._clock.seconds() - node.since
        pause_s = max(_SHORTEST_PAUSE_S, _SHARE_OF_BOOT * so_far_s, booting / _MOST_PER_S)
        return min(pause_s, longest_s)

    async def answers(self, node: Node, within_s: float) -> bool:
        """Send one more probe. Whether any has been answered by then. Raises ProbeError."""
        boot = self._boots.get(node.name)
        if boot is None or boot.revision != node.revision:
            boot = self._boots[node.name] = _Boot(node.revision)
        if boot.open < _MOST_OPEN and not boot.has_answered:
            Deferred.fromCoroutine(self._probe(node, boot))
        with suppress(TimeoutError):
            await within(self._clock, within_s, _settled(boot))
        if error := boot.error:
            boot.error = None
            raise error
        return boot.has_answered

    async def _probe(self, node: Node, boot: _Boot) -> None:
        boot.open += 1
        try:
            if await self._drivers.answers(node):
                boot.has_answered = True
        except ProbeError as error:
            boot.error = error
        finally:
            boot.open -= 1
            boot.changed.notify()


async def _settled(boot: _Boot) -> None:
    while boot.open and not boot.has_answered:
        await boot.changed.wait()
