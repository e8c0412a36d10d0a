"""Follows how far each agent has got, shows that, and holds the agents to deadlines."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.agent.protocol import Progress, Report
from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.deploys import DeployStep, FailureKind
from cobaltlike.model.health import Outage
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.system.deploy.deploy_steps import deploy_of, present_step
from cobaltlike.system.deploy.deployer import Deployer
from cobaltlike.system.state import SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock

#: An erase that takes longer is writing zeros, and a job is better off on another node.
QUICK_ERASE_S = 60

_STORE_EVERY_S = 2


@dataclass
class _Contact:
    """What an agent has said during its node's present step."""

    revision: int
    heard: float
    advanced: float  # When its work last got further.
    stored: float  # When its progress was last stored.
    fraction: float = 0
    waiting_since: float | None = None  # For the image store.


@dataclass
class AgentProgress:
    """A slow disk may take any time that it needs, for as long as its agent gets further."""

    db: SystemState
    updates: Updates
    deployer: Deployer
    settings: SystemSettings
    deadlines: Deadlines
    clock: Clock

    def __post_init__(self) -> None:
        self._contacts: dict[str, _Contact] = {}

    async def step(self, seen: Node) -> float | None:
        """The reconciler's step for a node on which the agent is due, or at work."""
        pool, contact, step = self.settings.pool(seen.pool), self._contact(seen), present_step(seen)
        silence = self.deadlines.after(contact.heard, pool.boot_timeout_s)
        stall = self.deadlines.after(contact.advanced, pool.build_timeout_s)
        is_due = step is DeployStep.AGENT
        if silence.has_passed and is_due:
            reason = f"did not start the agent within {as_words(pool.boot_timeout_s)}"
        elif silence.has_passed:
            reason = f"fell silent for {as_words(pool.boot_timeout_s)} ({seen.reason})"
        elif stall.has_passed and not is_due:
            reason = f"made no progress for {as_words(pool.build_timeout_s)} ({seen.reason})"
        else:
            return silence.at if is_due else min(silence.at, stall.at)
        has_read_image = step in (DeployStep.WRITE, DeployStep.CONFIGURE)  # It may be the cause.
        kind = FailureKind.DEADLINE if has_read_image else FailureKind.AGENT
        await self.deployer.retry_or_fail(seen, kind, reason)
        return None

    def note_call(self, node: Node) -> None:
        self._contact(node).heard = self.clock.seconds()

    def note_wait_for_store(self, node: Node) -> None:
        """That time does not count against the node, until another has got its image."""
        contact, now = self._contact(node), self.clock.seconds()
        contact.waiting_since = contact.waiting_since or now
        if self._waits_with_all(node):
            contact.advanced = now

    def note_wait_for_check(self, node: Node) -> None:
        """The store has yet to say whether its file is whole, which is no delay of the node's."""
        self.note_wait_for_store(node)
        self._contact(node).advanced = self.clock.seconds()

    async def note_work(self, seen: Node, report: Report, is_paused: bool) -> None:
        if report.progress is Progress.WAITING:
            self.note_wait_for_store(seen)
            await self._show(seen, "waits for the image store")
            return
        contact = self._contact(seen)
        if report.fraction != contact.fraction or is_paused:
            contact.advanced = self.clock.seconds()
        contact.fraction = report.fraction
        contact.waiting_since = None
        fraction = round(min(max(report.fraction, 0), 1), 2)
        news = "waits for jobs' writes" if is_paused else f"{fraction:.0%}"
        await self._show(seen, news, fraction)

    def outages(self) -> Iterator[Outage]:
        waiting = filter(self._waits_with_all, self.db.nodes_in[Phase.BUILDING])
        contacts = ((node.name, self._contact(node)) for node in waiting)
        if since := {name: one.waiting_since for name, one in contacts if one.waiting_since}:
            problem = f"nodes cannot fetch from the image store ({some_of(since)})"
            yield Outage("image-store", min(since.values()), problem)

    def _waits_with_all(self, node: Node) -> bool:
        """Whether it waits for the store, and no other node has shown that the store works."""
        since, deploy = self._contact(node).waiting_since, deploy_of(node)
        if since is None:
            return False
        since = deploy.began if deploy.attempt > 1 else since
        return not self.deployer.outages.has_succeeded_since(node, FailureKind.DISK, since)

    async def _show(self, seen: Node, news: str, fraction: float | None = None) -> None:
        now, contact = self.clock.seconds(), self._contact(seen)
        reason = f"{seen.reason.partition(': ')[0]}: {news}"
        is_erase = present_step(seen) is DeployStep.ERASE
        turns_slow = is_erase and seen.can_be_taken_over and now - seen.since > QUICK_ERASE_S
        is_too_soon = 0 <= now - contact.stored < _STORE_EVERY_S
        if is_too_soon or (reason == seen.reason and not turns_slow):
            return
        contact.stored = now

        def shown(node: Node, now: float) -> Node:
            deploy = deploy_of(node)
            deploy = replace(deploy, fraction=fraction, is_slow=deploy.is_slow or turns_slow)
            return replace(node, reason=reason, deploy=deploy)

        await self.updates.node(seen, shown)

    def _contact(self, node: Node) -> _Contact:
        contact = self._contacts.get(node.name)
        if contact is None or contact.revision != node.revision:
            contact = _Contact(node.revision, node.since, node.since, node.since)
            self._contacts[node.name] = contact
        return contact
