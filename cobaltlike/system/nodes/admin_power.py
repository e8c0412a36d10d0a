"""Power commands that admins give. They are stored first, so that no deploy can cross them."""

from typing import Any, cast, get_args

from msgspec.structs import replace

from cobaltlike.drivers.power import PowerError
from cobaltlike.drivers.power.manager import PowerManager
from cobaltlike.faults import Code, Fault
from cobaltlike.model.nodes import IDLE_PHASES, Node, Phase, PowerAction, PowerCommand
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.system.nodes.transitions import without_deploy
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock, together

_STATES = {True: "on", False: "off", None: "unknown"}
_UP = (Phase.WARM, Phase.STANDBY)


def read_action(action: str) -> PowerAction:
    if action not in (actions := get_args(PowerAction)):
        raise Fault(f"{quoted(action)} is not a power command{suggestion(action, actions)}")
    return cast(PowerAction, action)


class AdminPower:
    """Stores an admin's power command on its node, and carries it out as that node's next step."""

    def __init__(self, db: SystemState, power: PowerManager, clock: Clock) -> None:
        self._db = db
        self._power = power
        self._clock = clock

    async def read(self, nodes: list[Node]) -> list[dict[str, Any]]:
        return await together(map(self._read, nodes))

    def request(self, nodes: list[Node], action: str, force: bool, user: str) -> list[str]:
        """A transaction."""
        switching = PowerCommand(read_action(action), user)
        for node in nodes:
            if node.switching != switching:  # A repeated call finds its own.
                _require_switchable(node, force)
                self._db.save(replace(node, switching=switching))
        return [node.name for node in nodes]

    async def step(self, seen: Node) -> None:
        assert seen.switching is not None
        done = replace(seen.switching, pending=False, error=await self._try(seen))

        def finish() -> None:
            if node := self._db.nodes.get(seen.name):
                phase = Phase.OFF if done.action == "off" else Phase.ON
                untouched = done.error or (node.phase in _UP and done.action == "on")
                if node.phase in IDLE_PHASES - {phase} and not untouched:
                    reason = f"switched {phase} by {done.user}"
                    node = without_deploy(node) if node.deploy else node
                    node = node.moved(phase, self._clock.seconds(), reason)
                self._db.save(replace(node, switching=done))

        await self._db.write(finish)

    async def _try(self, node: Node) -> str | None:
        assert node.switching is not None
        if node.link_owed and node.switching.action != "off":
            return "its boot link cannot be written, and may be at an entry that writes the disk"
        try:
            if node.switching.action == "cycle":
                await self._power.set(node, on=False)
                await self._power.drain(node)
            await self._power.set(node, on=node.switching.action != "off")
        except PowerError as error:
            return str(error)
        return None

    async def _read(self, node: Node) -> dict[str, Any]:
        try:
            return {
                "name": node.name,
                "power": _STATES[await self._power.read(node)],
                "error": None,
            }
        except PowerError as error:
            return {"name": node.name, "power": "unknown", "error": str(error)}


def _require_switchable(node: Node, force: bool) -> None:
    if node.is_switching:
        problem = "is being switched already"
    elif node.allocation and not (force and node.phase is Phase.READY):
        advice = "force it, or end the job" if node.phase is Phase.READY else "end the job"
        problem = f"is in use by job {node.allocation.jobid or 'without an id'}; {advice}"
    elif node.phase not in (*IDLE_PHASES, Phase.READY, Phase.QUARANTINED):
        problem = f"is {node.phase}; wait, or take it down first"
    else:
        return
    raise Fault(f"{node.name} {problem}", Code.RESOURCES)
