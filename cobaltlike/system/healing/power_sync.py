"""Compares each node's real power and link with the database, and mends what differs."""

from collections import defaultdict
from dataclasses import dataclass

from cobaltlike.component.log import log
from cobaltlike.drivers.boot import BootError
from cobaltlike.drivers.power import PowerError
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.parsing.hostlists import fold
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.nodes import transitions
from cobaltlike.system.state import SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.waiting import Clock, together

_POWERED = {Phase.OFF: False, Phase.WARM: True}
#: These begin with a new link, which is stored before it is written.
_RELINKING = (Phase.CYCLING, Phase.BOOTING, Phase.RELEASING)


@dataclass
class PowerSync:
    """The periodic check. It leaves alone nodes that are down, and those that no job has had."""

    db: SystemState
    updates: Updates
    drivers: Drivers
    interval_s: float
    clock: Clock

    def __post_init__(self) -> None:
        self._last_run = self.clock.monotonic()

    async def run_if_due(self) -> None:
        if not self.interval_s or self.clock.monotonic() < self._last_run + self.interval_s:
            return
        self._last_run = self.clock.monotonic()
        now = self.clock.seconds()
        names = [n.name for n in self.db.nodes.values() if n.entry and n.may_switch_at(now)]
        findings: dict[str, list[str]] = defaultdict(list)
        for check in (self._check_link, self._check_power):
            for name, finding in zip(names, await together(map(check, names)), strict=True):
                if finding:
                    findings[finding].append(name)
        for finding, nodes in findings.items():
            log.warn("power sync: {nodes}: {finding}", nodes=fold(nodes), finding=finding)

    async def _check_link(self, name: str) -> str | None:
        seen = self.db.nodes.get(name)
        try:
            if seen is None or await self.drivers.boot.is_linked(seen):
                return None
            node = self.db.nodes.get(name)
            if node is None or node.revision != seen.revision or node.deploy != seen.deploy:
                return None
            await self.drivers.boot.link(node)
        except BootError as error:
            return str(error)
        is_due = node.link_owed or node.phase in _RELINKING
        return None if is_due else "the link was wrong, and is mended"

    async def _check_power(self, name: str) -> str | None:
        seen = self.db.nodes.get(name)
        if seen is None or seen.phase not in _POWERED or not seen.at_rest:
            return None
        try:
            powered = await self.drivers.power.read(seen)
        except PowerError as error:
            return f"cannot read the power: {error}"
        if powered in (None, _POWERED[seen.phase]):
            return None
        finding = f"was found {'on' if powered else 'off'}"
        is_mended = False

        def mended(node: Node, now: float) -> Node:
            nonlocal is_mended
            is_mended = node.may_switch_at(now) and node.switching == seen.switching
            return transitions.shut_down(node, now, finding) if is_mended else node

        await self.updates.node(seen, mended)
        return f"{finding}, which the database did not expect" if is_mended else None
