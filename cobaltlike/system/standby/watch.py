"""Notices a standby node that has gone silent or has rebooted."""

from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.agent.protocol import LONGEST_POLL_S
from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.deploys import Deploy, DeployStep, FailureKind, Purpose
from cobaltlike.model.nodes import ANYONE, Node, Phase
from cobaltlike.system.deploy import deploy_steps
from cobaltlike.system.deploy.deploy_steps import deploy_of, present_step
from cobaltlike.system.healing.quarantine import Quarantines
from cobaltlike.system.nodes import transitions
from cobaltlike.system.standby.transitions import woken
from cobaltlike.system.state import SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock

SILENCE_S = 3 * LONGEST_POLL_S
_OVERDUE_S = 2 * LONGEST_POLL_S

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
        #: For each silent node, when it was last heard, and when the silence was first noticed.
        self._missed: dict[str, tuple[float, float]] = {}
        self._lost_alone: set[str] = set()  # The nodes whose latest loss no other shared.
        self._latest_loss = "", 0.0  # Of any node: its name and the time.

    def note_call(self, node: Node) -> None:
        self._heard[node.name] = self.clock.seconds()

    def covers(self, node: Node) -> bool:
        is_in_agent = node.phase in (Phase.STANDBY, Phase.BUILDING)
        if not (is_in_agent and node.deploy and node.deploy.from_standby):
            return False
        return node.is_on_standby or self._heard.get(node.name, 0) <= node.deploy.began

    def last_heard(self, node: Node) -> float:
        """When the present agent of a node that the watch covers last called."""
        return max(self._heard.get(node.name, 0), deploy_of(node).woke or 0)

    async def step(self, seen: Node) -> float | None:
        if not self.covers(seen):
            return None
        heard = self.last_heard(seen)
        deadline = self.deadlines.after(heard, SILENCE_S)
        if deadline.has_passed:
            if self._missed.get(seen.name, (None,))[0] != heard:
                self._missed[seen.name] = heard, self.clock.seconds()
            deadline = self.deadlines.after(self._missed[seen.name][1], _LAST_CHANCE_S)
        if not deadline.has_passed:
            return deadline.at
        await self.start_over(seen, "has fallen silent")
        return None

    async def start_over(self, seen: Node, what: str) -> None:
        """That is no failed attempt of a job's. A second time in a row, the standby ends.

        The node is then to blame, unless other nodes shared a loss, or an image may have caused it.
        """
        pool, last = self.settings.pool(seen.pool), deploy_of(seen)
        reason = f"{what} on standby"
        is_recent = not self.deadlines.after_pause(last.cycled or 0, pool.retest_after_s).has_passed

        def restarted(node: Node, now: float) -> Node:
            was_alone, is_alone = node.name in self._lost_alone, self._note_loss(node, now)
            has_read_image = node.phase is Phase.BUILDING and present_step(node) is DeployStep.WRITE
            node = replace(node, data_owner=ANYONE, image=None, unused=False)
            if not node.is_on_standby:
                self.db.note(node.group, now, f"{node.name} {reason}; booting it again")
                return deploy_steps.started(node, deploy_of(node), pool, now, reason)
            if has_read_image:  # There are only so many writes ahead, so this cannot go on.
                return woken(node, pool, now, reason)
            if not (last.replaces_lost_agent and is_recent):
                deploy = Deploy("", now, purpose=Purpose.STANDBY, replaces_lost_agent=True)
                return deploy_steps.started(node, deploy, pool, now, reason)
            if not (was_alone and is_alone):
                return transitions.shut_down(node, now, f"{reason} again")
            node = self.quarantines.outages.note_failure(node, FailureKind.AGENT, reason)
            return self.quarantines.taken_out(node, FailureKind.AGENT, f"{reason} again")

        await self.updates.node(seen, restarted)

    def _note_loss(self, node: Node, now: float) -> bool:
        """Returns whether no other node has just lost its agent, or is about to."""
        name, time = self._latest_loss
        self._latest_loss = node.name, now
        is_shared = (name != node.name and 0 <= now - time <= SILENCE_S) or any(
            other.name != node.name and self.last_heard(other) < now - _OVERDUE_S
            for other in self.db.nodes_in[Phase.STANDBY]
        )
        if is_shared:
            self._lost_alone.discard(node.name)
        else:
            self._lost_alone.add(node.name)
        return not is_shared
