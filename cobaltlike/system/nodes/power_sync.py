"""Compares real power and links with the books, and mends what differs."""

from cobaltlike.component.log import log
from cobaltlike.drivers.boot import BootError
from cobaltlike.drivers.power import PowerError
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.parsing.hostlists import fold
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.bench import Bench
from cobaltlike.timing.waiting import together

_POWERED = {Phase.OFF: False, Phase.WARM: True}


class PowerSync:
    """It leaves alone the nodes that are down, and those that no job has had yet."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._drivers = bench.drivers
        self._last = bench.clock.monotonic()

    async def run_if_due(self) -> None:
        interval_s = self._bench.settings.audit_interval_s
        if not interval_s or self._bench.clock.monotonic() < self._last + interval_s:
            return
        self._last, now = self._bench.clock.monotonic(), self._bench.clock.seconds()
        nodes = self._bench.db.nodes.values()
        names = [node.name for node in nodes if node.action and node.is_ours_at(now)]
        findings: dict[str, list[str]] = {}
        for check in (self._check_link, self._check_power):
            for name, finding in zip(names, await together(map(check, names)), strict=True):
                findings.setdefault(finding or "", []).append(name)
        for finding in filter(None, findings):
            log.warn("audit: {nodes}: {finding}", nodes=fold(findings[finding]), finding=finding)

    async def _check_link(self, name: str) -> str | None:
        seen = self._bench.db.nodes.get(name)
        try:
            if seen is None or await self._drivers.boot.is_linked(seen):
                return None
            if (node := self._bench.db.nodes.get(name)) is None or node.revision != seen.revision:
                return None
            await self._drivers.boot.link(node)
        except BootError as error:
            return str(error)
        return "the link was wrong, and is mended"

    async def _check_power(self, name: str) -> str | None:
        seen = self._bench.db.nodes.get(name)
        if seen is None or seen.phase not in _POWERED or not seen.at_rest:
            return None
        try:
            powered = await self._drivers.power.read(seen)
        except PowerError as error:
            return f"cannot read the power: {error}"
        if powered in (None, _POWERED[seen.phase]):
            return None
        finding = f"was found {'on' if powered else 'off'}"
        mended = False

        def mend(node: Node, now: float) -> Node:
            nonlocal mended
            mended = node.is_ours_at(now) and node.switching == seen.switching
            return transitions.shut_down(node, now, finding) if mended else node

        await self._bench.move(seen, mend)
        return f"{finding}, against the books" if mended else None
