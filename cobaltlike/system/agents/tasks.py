"""Makes the task that an agent gets for each step of a deploy."""

from dataclasses import dataclass, replace

from cobaltlike.agent.protocol import Action, Source, Task
from cobaltlike.config.imaging import Erase
from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.deploys import DeployStep
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.system.agents.access import access_for
from cobaltlike.system.agents.boot_entry import AgentEntry
from cobaltlike.system.deploy.deploy_steps import deploy_of, present_step, starts_by_reboot
from cobaltlike.system.images.catalog import MissingImage
from cobaltlike.system.images.managed import ManagedImages
from cobaltlike.system.state import SystemState

_ACTIONS = {
    DeployStep.ERASE: Action.ERASE,
    DeployStep.WRITE: Action.WRITE,
    DeployStep.CONFIGURE: Action.CONFIGURE,
}
_IN_IMAGE = (Phase.BOOTING, Phase.PREPARING, Phase.READY, Phase.CLEANING)


def action_for(node: Node) -> Action | None:
    """What an agent on this node should be doing. One that boots during a job starts its image."""
    if node.deploy is None:
        return None
    if node.phase is Phase.BUILDING:
        return _ACTIONS.get(present_step(node))
    return Action.START if node.phase in _IN_IMAGE and is_managed(node.deploy.image) else None


def _writes_for_job(node: Node) -> list[bool]:
    return [True] if action_for(node) is Action.WRITE and not node.is_on_standby else []


@dataclass
class AgentTasks:
    """A task's id is its node's revision, which every step raises."""

    db: SystemState
    managed: ManagedImages
    entry: AgentEntry
    settings: SystemSettings

    def __post_init__(self) -> None:
        self._writing_for_jobs = self.db.nodes.index(_writes_for_job, needs="deploy")

    async def make(self, node: Node, action: Action) -> Task:
        """Raises Unavailable while the image store is away, and MissingImage."""
        deploy, pool = deploy_of(node), self.settings.pool(node.pool)
        task = Task(node.revision, action, pool.disk or "", pool.keep_disks, deploy.disk)
        if action is Action.ERASE:
            only = node.written_disks if deploy.erases_images_only else None
            return replace(task, zeros=pool.erase is Erase.ZEROS, only=only)
        if action is Action.START:
            action = Action.SET_UP_REBOOT if starts_by_reboot(node, pool) else action
            task = replace(task, action=action, options=deploy.options)
            if deploy.disk or deploy.needs:  # So a reboot does not need the image store.
                return replace(task, needs=deploy.needs)
        access = access_for(self.db, node) if action is Action.CONFIGURE else None
        if (image := await self.managed.describe(deploy.image)) is None:
            raise MissingImage(f"cannot get image {deploy.image}, which has been removed")
        task = replace(task, needs=image.needs, access=access)
        if action is Action.WRITE:
            source = Source(
                self.entry.store, self.entry.pin, image.digest, image.size, image.format
            )
            task = replace(task, source=source, is_erased=deploy.erase_s is not None)
            return replace(task, replaces=deploy.replaces, is_paused=self.is_paused(node))
        return task

    def is_paused(self, node: Node) -> bool:
        """A write ahead waits for as long as any job's write could use the head's link."""
        return node.image_ahead is not None and self._writing_for_jobs.count(True) > 0
