"""Follows the system daemon's nodes, and keeps a console for each one that has one."""

from contextlib import suppress

from twisted.internet.defer import DeferredLock

from cobaltlike.component.store.mirror import Mirror
from cobaltlike.console.node_console import NodeConsole, Shared
from cobaltlike.console.wiring import Target, Wiring
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.text import quoted
from cobaltlike.timing.waiting import sleep, within

_ASK_TIMEOUT_S = 8  # A terminal waits for 10 s, and keys that are refused are lost.
_PACE_S = 0.03
_RETRY_S = 0.5


class Consoles:
    """All nodes' consoles. `miswired` says why a node has none, though it should."""

    def __init__(self, shared: Shared, wiring: Wiring) -> None:
        self.by_node: dict[str, NodeConsole] = {}
        self.miswired: dict[str, str] = {}
        self.mirror = Mirror(shared.clock, shared.system, self._review)
        self.nodes = self.mirror.table("nodes", Node, self._note_change)
        self._shared = shared
        self._wiring = wiring
        self._changed: set[str] = set()
        self._targets: dict[str, Target] = {}
        self._claims: dict[Target, set[str]] = {}
        self._asking = DeferredLock()

    def of(self, name: str) -> NodeConsole:
        if name in self.by_node:
            return self.by_node[name]
        if not self._wiring.drivers:
            raise Fault("this site has no consoles")
        if name in self.miswired:
            raise Fault(f"the console of {name} is set up wrongly; 'cobaltlike doctor' says how")
        if name in self.nodes:
            raise Fault(f"{name} has no console")
        if not self.mirror.synced:
            raise Unavailable("the nodes are not known, since system does not answer")
        raise Fault(f"there is no node {quoted(name)}")

    async def refresh(self) -> None:
        """Learn all that the system daemon had done before this call. Raises Unavailable."""
        try:
            await within(self._shared.clock, _ASK_TIMEOUT_S, self.mirror.catch_up())
        except (Fault, TimeoutError):
            raise Unavailable("who has the node is not known: system does not answer") from None
        self._review()

    async def confirm(self) -> None:
        """Give jobs the text that has arrived so far, if it is theirs. Raises Unavailable."""
        async with self._asking:
            holding = list(self._shared.holding)
            for console in holding:
                console.ask()
            await self.refresh()
            for console in holding:
                console.confirm()

    async def keep_confirming(self) -> None:
        """One question to the system daemon serves all nodes."""
        while True:
            if not self._shared.holding:
                await self._shared.text_held.wait()
            pause_s = _RETRY_S
            with suppress(Unavailable):
                await self.confirm()
                pause_s = _PACE_S
            await sleep(self._shared.clock, pause_s)

    def stop(self) -> None:
        self._changed.clear()
        for console in self.by_node.values():
            console.stop()

    def _note_change(self, name: str, old: Node | None, new: Node | None) -> None:
        if not self._changed:
            self._shared.clock.callLater(0, self._review)
        self._changed.add(name)

    def _review(self) -> None:
        """Only a whole copy is acted on, since one that starts over first loses every node."""
        if not self.mirror.synced:
            return
        changed, self._changed = self._changed, set()
        for name in changed.union(*map(self._rewire, changed)):
            self._follow(name)

    def _rewire(self, name: str) -> set[str]:
        """Note which console a node names. Returns the nodes that share its old or new one."""
        self.miswired.pop(name, None)
        try:
            target = self._wiring.target(self.nodes[name]) if name in self.nodes else None
        except ValueError as error:
            target = None
            self.miswired[name] = str(error)
        if target == (before := self._targets.get(name)):
            return set()
        affected: set[str] = set()
        self._drop(name)
        if before:
            del self._targets[name]
            self._claims[before].remove(name)
            affected |= self._claims[before]
        if target:
            self._targets[name] = target
            self._claims.setdefault(target, set()).add(name)
            affected |= self._claims[target]
        return affected

    def _follow(self, name: str) -> None:
        if (target := self._targets.get(name)) is None:
            return
        if others := self._claims[target] - {name}:  # One job would read another's node.
            self.miswired[name] = f"{min(others)} has the same console"
            self._drop(name)
            return
        self.miswired.pop(name, None)
        if name not in self.by_node:
            self.by_node[name] = NodeConsole(self._shared, self.nodes[name])
            self.by_node[name].session.connect(self._wiring.drivers[target.server], target.address)
        self.by_node[name].update(self.nodes[name])

    def _drop(self, name: str) -> None:
        if console := self.by_node.pop(name, None):
            console.audience.cut_off(f"the console of {name} was changed", lambda who: False)
            console.stop()
