"""Notices a standby node that has gone silent or has rebooted."""

from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.agent.protocol import LONGEST_POLL_S
from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.deploys import Deploy, FailureKind, Purpose
from cobaltlike.model.nodes import ANYONE, Node, Phase
from cobaltlike.system.nodes import deploy_steps
from cobaltlike.system.nodes.deploy_steps import deploy_of
from cobaltlike.system.nodes.quarantine import Quarantines
from cobaltlike.system.state import SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock

SILENCE_S = 3 * LONGEST_POLL_S

#: If it was we who stood still, the calls that have piled up are read in this time.
_LAST_CHANCE_S = 5


@dataclass
class StandbyWatch:
    """Such a node may have run anything, so it is booted and erased again.

    The watch goes on until the agent's first call for the job that has taken the node.
    """

    db: SystemState
    updates: Updates
    quarantines: Quarantines
    settings: SystemSettings
    deadlines: Deadlines
    clock: Clock

    def __post_init__(self) -> None:
        self._heard: dict[str, float] = {}
        self._missed: dict[str, float] = {}  # When each silence was first noticed.

    def note_call(self, node: Node) -> None:
        self._heard[node.name] = self.clock.seconds()
        self._missed.pop(node.name, None)

    def covers(self, node: Node) -> bool:
        is_in_agent = node.phase in (Phase.STANDBY, Phase.BUILDING)
        if not (is_in_agent and node.deploy and node.deploy.from_standby):
            return False
        return node.is_on_standby or self._heard.get(node.name, 0) <= node.deploy.began

    async def step(self, seen: Node) -> float | None:
        if not self.covers(seen):
            return None
        deadline = self.deadlines.after(self._heard.get(seen.name, seen.since), SILENCE_S)
        if deadline.has_passed:
            missed = self._missed.setdefault(seen.name, self.clock.seconds())
            deadline = self.deadlines.after(missed, _LAST_CHANCE_S)
        if not deadline.has_passed:
            return deadline.at
        await self.start_over(seen, "has fallen silent")
        return None

    async def start_over(self, seen: Node, what: str) -> None:
        """That is no failed attempt of a job's. A second time in a row, the node is to blame."""
        pool, last = self.settings.pool(seen.pool), deploy_of(seen)
        reason = f"{what} on standby"
        is_recent = not self.deadlines.after_pause(last.cycled or 0, pool.retest_after_s).has_passed

        def restarted(node: Node, now: float) -> Node:
            node = replace(node, data_owner=ANYONE, image=None, unused=False)
            if not node.is_on_standby:
                self.db.note(node.group, now, f"{node.name} {reason}; booting it again")
                return deploy_steps.started(node, deploy_of(node), pool, now, reason)
            if last.replaces_lost_agent and is_recent:
                node = self.quarantines.outages.note_failure(node, FailureKind.AGENT, reason)
                return self.quarantines.taken_out(node, FailureKind.AGENT, f"{reason} again")
            deploy = Deploy("", now, purpose=Purpose.STANDBY, replaces_lost_agent=True)
            return deploy_steps.started(node, deploy, pool, now, reason)

        await self.updates.node(seen, restarted)
