"""Which steps a deploy has: whether it erases, whether it writes, and how it starts its image."""

from cobaltlike.config.imaging import Erase
from cobaltlike.config.settings import Pool, Rebuild
from cobaltlike.model.deploys import (
    AGENT,
    BootEntry,
    Deploy,
    DeployStep,
    Purpose,
    Stage,
    UserAction,
)
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Node, Phase

Steps = tuple[DeployStep, ...]

CYCLE = (DeployStep.POWER_OFF, DeployStep.POWER_ON)
INTO_AGENT = (*CYCLE, DeployStep.AGENT)
THROUGH_ERASE = (*INTO_AGENT, DeployStep.ERASE)
COME_UP = (DeployStep.BOOT, DeployStep.PROLOGUE)

#: A disk that has had more images is erased, so that a node's record stays small.
_MOST_IMAGES_ON_A_DISK = 16


def steps_for(node: Node, deploy: Deploy, builds: bool, erases: bool) -> Steps:
    agent = THROUGH_ERASE if erases else INTO_AGENT
    if not deploy.image:
        return agent
    if is_managed(deploy.image):
        if deploy.user_action is UserAction.BOOT:
            return (*agent, *COME_UP)
        write = [DeployStep.WRITE] if builds else []
        return (*agent, *write, DeployStep.CONFIGURE, *COME_UP)
    if builds:
        has_failed_in_agent = node.quarantine is not None and node.quarantine.is_for_agent
        first = agent if erases or (has_failed_in_agent and AGENT in node.boot_methods) else ()
        return (*first, *CYCLE, DeployStep.BUILD, *COME_UP)
    running = node.entry, node.options
    if node.phase is Phase.WARM and running == (
        BootEntry(deploy.image, Stage.BOOT),
        deploy.options,
    ):
        return DeployStep.CHECK, DeployStep.PROLOGUE
    return (*CYCLE, *COME_UP)


def needs_build(node: Node, deploy: Deploy, pool: Pool) -> bool:
    if deploy.user_action:
        return deploy.user_action is UserAction.REIMAGE and pool.rebuild is not Rebuild.NEVER
    if deploy.is_test or deploy.attempt > 1:
        return pool.rebuild is not Rebuild.NEVER
    return pool.rebuild.applies(node, deploy.image, deploy.user) or _hides_old_data(node, pool)


def _hides_old_data(node: Node, pool: Pool) -> bool:
    """Whether its image was written ahead with no erase, before its pool began to erase."""
    is_unerased = node.deploy is not None and node.deploy.erase_s is None
    has_old_data = node.image_ahead is not None and node.data_owner is not None and is_unerased
    return has_old_data and is_erased_between_users(node, pool)


def has_forbidden_image(node: Node, deploy: Deploy, pool: Pool) -> bool:
    """Whether this job, or a reservation's, might find parts of an image that it may not use."""
    if deploy.user_action or not (deploy.user or deploy.predeploy) or not may_write(node, pool):
        return False
    others = set(node.written_images) - {deploy.image}
    return len(others) > _MOST_IMAGES_ON_A_DISK or not others.issubset(deploy.may_find)


def needs_erase(node: Node, deploy: Deploy, pool: Pool, builds: bool) -> bool:
    """A disk that is not built anew is shared on purpose, by the pool's `rebuild`."""
    if deploy.purpose is Purpose.STANDBY:
        is_due = pool.rebuild is Rebuild.ALWAYS and node.data_owner is not None
        return is_due and is_erased_between_users(node, pool)
    if deploy.purpose:
        return deploy.purpose is Purpose.ERASE
    if deploy.user_action or not is_erased_between_users(node, pool):
        return False
    return deploy.is_test or (builds and node.data_owner not in (None, deploy.user))


def is_erased_between_users(node: Node, pool: Pool) -> bool:
    return may_write(node, pool) and pool.erase is not Erase.NEVER


def may_write(node: Node, pool: Pool) -> bool:
    return AGENT in node.boot_methods and pool.rebuild is not Rebuild.NEVER
