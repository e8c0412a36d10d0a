"""Powers off the nodes that we have left on, before they leave the inventory."""

from collections.abc import Collection

from msgspec.structs import replace

from cobaltlike.faults import Code, Fault
from cobaltlike.model.deploys import FailureKind
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.system.nodes import transitions
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock, Condition


class Removals:
    """Afterwards we no longer know their outlets, which may by then feed something else."""

    def __init__(self, db: SystemState, clock: Clock) -> None:
        self._db = db
        self._clock = clock
        self._released = Condition()
        db.nodes.watch(self._node_changed)

    def shut_down(self, nodes: list[Node]) -> list[str]:
        """A transaction. Returns the nodes that are now out of service and being powered off."""
        now, names = self._clock.seconds(), []
        for node in nodes:
            if node.is_on_standby or (node.phase is Phase.WARM and node.may_switch_at(now)):
                node = transitions.shut_down(node, now, "is to be removed")
            if node.phase is Phase.RELEASING:
                self._db.save(
                    replace(node, functional=False, note="was to be removed", why_down="")
                )
                names.append(node.name)
        return names

    async def wait_until_off(self, names: Collection[str]) -> None:
        for name in names:
            while (node := self._db.nodes.get(name)) and node.phase is Phase.RELEASING:
                await self._released.wait()
            if node and node.quarantine and node.quarantine.kind is FailureKind.POWER:
                advice = "it is now down; remove it again to leave it as it is"
                raise Fault(f"{name} {node.quarantine.reason}; {advice}", Code.RESOURCES, node=name)

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        if old and old.phase is Phase.RELEASING:
            self._released.notify()
