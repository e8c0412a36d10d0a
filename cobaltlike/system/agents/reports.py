"""Takes the agents' reports, and hands out their tasks.

An agent is known by the first token that comes from its node's address after we have seen the node
off and switched it on. So whatever ran on the node before cannot pose as the agent, and claim an
erase that it never did.
"""

import dataclasses
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.agent.protocol import LONGEST_POLL_S, Action, Blame, Progress, Report, Task
from cobaltlike.config.settings import SystemSettings
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.host.tokens import digest_of
from cobaltlike.model.deploys import DeployStep, FailureKind, Purpose
from cobaltlike.model.nodes import ANYONE, Node, Phase
from cobaltlike.parsing.text import printable
from cobaltlike.system.agents.bad_writes import BadWrites
from cobaltlike.system.agents.chains import RelayChains
from cobaltlike.system.agents.inspections import Inspections, has_usable_disk
from cobaltlike.system.agents.progress import AgentProgress
from cobaltlike.system.agents.tasks import AgentTasks, action_for
from cobaltlike.system.deploy.deploy_steps import (
    deploy_of,
    is_outdated,
    present_step,
    with_written_disk,
)
from cobaltlike.system.deploy.deployer import Deployer
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.healing.liveness import Liveness
from cobaltlike.system.healing.outages import Outages
from cobaltlike.system.images.catalog import MissingImage
from cobaltlike.system.standby.watch import StandbyWatch
from cobaltlike.system.state import SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.waiting import Clock, Condition, within

#: The bytes of one call. A node with a hundred disks needs about a third.
MAX_REPORT = 65536

_MAX_DETAIL = 300
_MAX_DISK_ID = 64
_KINDS = {
    Blame.NODE: FailureKind.DISK,
    Blame.IMAGE: FailureKind.IMAGE,
    Blame.FIT: FailureKind.FIT,
    Blame.KEXEC: FailureKind.FIT,  # Only where there is no disk loader to fall back on.
}
_FAILURES = {
    Action.ERASE: "cannot erase its disks",
    Action.WRITE: "cannot write image {}",
    Action.CONFIGURE: "cannot add the keys to image {}",
    Action.START: "cannot start image {}",
}


@dataclass
class Agents:
    """The steps of a deploy that the agent carries out."""

    db: SystemState
    updates: Updates
    drivers: Drivers
    deployer: Deployer
    tasks: AgentTasks
    progress: AgentProgress
    inspections: Inspections
    liveness: Liveness
    standby_watch: StandbyWatch
    outages: Outages
    settings: SystemSettings
    clock: Clock

    def __post_init__(self) -> None:
        self._changes: defaultdict[str, Condition] = defaultdict(Condition)
        self._with_mac = self.db.nodes.index(
            lambda n: [n.attributes.get("mac")], reads="attributes"
        )
        self._with_agent = self.db.nodes.index(lambda n: [deploy_of(n).agent], needs="deploy")
        self._chains = RelayChains(self.db, self.liveness.locality, self.drivers.resolve)
        self._bad_writes = BadWrites(self.db, self.updates, self.tasks.managed, self.progress)
        self.db.nodes.watch(self._node_changed)

    async def poll(self, report: Report, address: str) -> Task | None:
        """Act on a report. If the agent then has nothing to do, wait for a while for a task."""
        seen = await self._sender(report, address)
        if seen is None:
            return None
        await self._take(seen, report)
        task = await self._task(seen.name, report, address)
        is_working = report.progress in (Progress.WORKING, Progress.WAITING)
        is_news = task is not None and _is_new(task, report)
        has_moved = seen.revision != self.db.nodes.get(seen.name, seen).revision
        if is_working or is_news or has_moved:
            return task
        with suppress(TimeoutError):
            await within(self.clock, LONGEST_POLL_S, self._changes[seen.name].wait())
        return await self._task(seen.name, report, address)

    async def may_download(self, token: str, digest: str, address: str) -> bool:
        """Only the agent that is writing an image may fetch it."""
        for node in self._with_agent[digest_of(token)]:
            addresses = await self.drivers.resolve(node.address)
            if action_for(node) is Action.WRITE and address in addresses:
                image = await self.tasks.managed.describe(deploy_of(node).image)
                return image is not None and image.digest == digest
        return False

    async def _sender(self, report: Report, address: str) -> Node | None:
        """The node as it was when the call came. None for a machine that is no node."""
        known = [node for mac in report.macs for node in self._with_mac[mac]]
        for node in known:
            if address in await self.drivers.resolve(node.address):
                return node
        if known:
            raise Fault(f"permission denied: {address} is not the address of {known[0].name}")
        await self.inspections.note_unknown(report, address)
        return None

    async def _take(self, seen: Node, report: Report) -> None:
        if seen.phase is Phase.BUILDING and present_step(seen) is DeployStep.AGENT:
            if report.hardware and not self._has_to_listen(seen, report):
                await self.updates.node(seen, lambda node, now: self._greeted(node, report, now))
            return
        if _is_from_agent(seen, report):
            self.standby_watch.note_call(seen)
        elif self.standby_watch.covers(seen):
            await self.standby_watch.start_over(seen, "has rebooted")
            return
        action = action_for(seen)
        if action is Action.START:
            self.liveness.note_reboot(seen)
            is_current = report.task == seen.revision
            if is_current and await self.deployer.disk_boots.take(seen, report, _detail(report)):
                return
        is_deploying = seen.phase in (Phase.BUILDING, Phase.BOOTING)
        if not (action and is_deploying and _is_from_agent(seen, report)):
            return
        self.progress.note_call(seen)
        if report.task != seen.revision:
            return
        if report.progress is Progress.FAILED:
            image = "ahead" if seen.image_ahead else deploy_of(seen).image
            reason = f"{_FAILURES[action].format(image)}: {_detail(report)}"
            may_be_store = action is Action.WRITE and report.blame is Blame.IMAGE
            if not (may_be_store and await self._bad_writes.settle(seen, reason)):
                await self.deployer.retry_or_fail(seen, _kind_of(action, report), reason)
        elif action is Action.START:
            return  # The probe tells how that has gone.
        elif report.progress is Progress.DONE:
            await self.updates.node(seen, lambda node, now: self._step_done(node, report, now))
        else:
            await self.progress.note_work(seen, report, self.tasks.is_paused(seen))

    async def _task(self, name: str, report: Report, address: str) -> Task | None:
        """Only a start, which changes nothing, is given to an agent that we do not know."""
        node = self.db.nodes.get(name)
        if node and self._has_to_listen(node, report):
            return Task(node.revision, Action.LISTEN)
        is_allowed = node and not is_outdated(node, self.settings.pool(node.pool))
        action = action_for(node) if node and is_allowed else None
        if not (node and action and (action is Action.START or _is_from_agent(node, report))):
            return None
        if action is Action.START and self.deployer.disk_boots.is_set_up(node, report):
            await self.deployer.disk_boots.link(node)  # Before answering: it reboots at once.
            return Task(node.revision, Action.REBOOT)
        try:
            return await self._with_relay(await self.tasks.make(node, action), node, address)
        except Unavailable:
            self.progress.note_wait_for_store(node)
            raise
        except MissingImage as fault:
            if node.phase is Phase.BUILDING:
                await self.deployer.retry_or_fail(node, FailureKind.IMAGE, fault.message)
            return None

    async def _with_relay(self, task: Task, node: Node, address: str) -> Task:
        """Nodes serve on the port that the image store has on the head."""
        if not (task.source and self.settings.agent):
            return task
        port = self.settings.agent.image_port
        relay = await self._chains.relay_for(node, task.source.size, address, port)
        return dataclasses.replace(task, relay=relay) if relay else task

    def _has_to_listen(self, node: Node, report: Report) -> bool:
        """An inspection waits for LLDP, if that could tell the ports of a node that has none."""
        is_awaited = node.phase is Phase.BUILDING and present_step(node) is DeployStep.AGENT
        if not (is_awaited and deploy_of(node).purpose is Purpose.INSPECT):
            return False
        has_listened = report.task == node.revision and report.hardware is not None
        may_learn = len(report.macs) > 1 and "ports" not in node.attributes
        return may_learn and bool(self.settings.networks.switches) and not has_listened

    def _greeted(self, node: Node, report: Report, now: float) -> Node:
        assert report.hardware is not None
        deploy = replace(deploy_of(node), agent=digest_of(report.token), woke=now)
        node = replace(node, deploy=deploy)
        node = self.outages.note_success(node, FailureKind.AGENT)
        node, lack = self.inspections.compare(node, report.hardware, now)
        if lack:
            return self.deployer.failed(node, FailureKind.HARDWARE, lack, now)
        node = self.outages.note_success(node, FailureKind.HARDWARE)
        if deploy_of(node).is_test and (quarantine := node.quarantine):
            if has_usable_disk(report.hardware, self.settings.pool(node.pool)):
                node = self.outages.note_success(node, FailureKind.DISK)
            elif quarantine.kind is FailureKind.DISK:
                return self.deployer.failed(node, FailureKind.DISK, "has no disk to write to", now)
        return self._advanced(node, now)

    def _step_done(self, node: Node, report: Report, now: float) -> Node:
        deploy, step = replace(deploy_of(node), disk=report.disk[:_MAX_DISK_ID]), present_step(node)
        if step is DeployStep.ERASE:
            deploy = replace(deploy, is_slow=False, replaces="")
            lacks_a_disk = self.inspections.lacks_a_disk(node)
            if not lacks_a_disk:
                node = replace(node, written_images=(), written_disks=())
            if not deploy.erases_images_only:
                deploy = replace(deploy, erase_s=now - node.since)
                owner = deploy.user or (ANYONE if lacks_a_disk else None)
                node = replace(node, data_owner=owner, erase_s=now - node.since)
            node = self.outages.note_success(replace(node, last_user=None), FailureKind.ERASE)
        elif step is DeployStep.WRITE:
            node = with_written_disk(node, deploy.disk)
            is_own_write = node.since >= deploy.began
            deploy = replace(
                deploy, build_s=now - node.since if is_own_write else None, replaces=""
            )
            node = self.outages.note_success(node, FailureKind.DISK)
        elif step is DeployStep.CONFIGURE:
            image = self.tasks.managed.known(deploy.image)
            deploy = replace(deploy, needs=image.needs if image else 0)
        return self._advanced(replace(node, deploy=deploy), now)

    def _advanced(self, node: Node, now: float) -> Node:
        """A job's timeline has only its first node's steps, however many nodes it has."""
        node = self.deployer.advanced(node, now)
        is_first = node.group is not None and self.db.groups[node.group].location[0] == node.name
        if is_first and node.phase is Phase.BUILDING:
            self.db.note(node.group, now, f"{node.name} {node.reason}")
        return node

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        if name in self._changes and not (old and new and old.revision == new.revision):
            self._changes.pop(name).notify()


def _is_from_agent(node: Node, report: Report) -> bool:
    return node.deploy is not None and node.deploy.agent == digest_of(report.token)


def _is_new(task: Task, report: Report) -> bool:
    """The tasks of a start share an id, and each follows from how the one before has ended."""
    if task.action is Action.REBOOT:
        return report.progress is not Progress.FAILED
    is_fallback = task.action is Action.SET_UP_REBOOT and report.blame is Blame.KEXEC
    return is_fallback or task.id != report.task


def _kind_of(action: Action, report: Report) -> FailureKind:
    return FailureKind.ERASE if action is Action.ERASE else _KINDS[report.blame or Blame.NODE]


def _detail(report: Report) -> str:
    return printable(" ".join(report.detail.split())[:_MAX_DETAIL]) or "it gave no reason"
