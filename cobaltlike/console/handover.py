"""From when a node's console shows nothing but one job's own system. Nothing here acts.

The change feed may skip states, so each answer follows from one record of the node alone.
"""

from typing import NamedTuple

from cobaltlike.model.deploys import DeployStep
from cobaltlike.model.nodes import Node, Phase


class Tenure(NamedTuple):
    """One deploy of a node for the run of a job that has it."""

    group: int
    jobid: str
    user: str
    deploy_began: float


def tenure_of(node: Node | None) -> Tenure | None:
    """None also while a node that a job has is being tested, or has been lost."""
    allocation, deploy = (node.allocation, node.deploy) if node else (None, None)
    if not (allocation and deploy and allocation.user) or allocation.group is None:
        return None
    if (deploy.jobid, deploy.user) != (allocation.jobid, allocation.user):
        return None
    return Tenure(allocation.group, allocation.jobid, allocation.user, deploy.began)


def is_handed_over(node: Node) -> bool:
    """Whether a job's deploy is past the step after which no other user's system can be running.

    A power cycle is not enough while the disk has another user's system, because a node that
    fails to boot from the network starts that.
    """
    if (deploy := node.deploy) is None:
        return False
    if DeployStep.ERASE in deploy.steps:
        deciding = [DeployStep.ERASE]
    elif node.data_owner == deploy.user:
        deciding = [DeployStep.POWER_OFF, DeployStep.CHECK]
    else:  # With neither of the first two, the pool shares its disks on purpose.
        deciding = [DeployStep.BUILD, DeployStep.AGENT, DeployStep.POWER_OFF]
    step = next((step for step in deciding if step in deploy.steps), None)
    if step is DeployStep.CHECK:  # It may be the last that is carried out.
        return True
    return step is not None and deploy.step > deploy.steps.index(step)


def is_before_own_boot(node: Node) -> bool:
    """Whether it is on its way to a job's image, in steps whose failure counts against the node."""
    is_users_doing = node.deploy is not None and node.deploy.user_action is not None
    return node.phase in (Phase.CYCLING, Phase.POWERING, Phase.BUILDING) and not is_users_doing


def may_use(node: Node | None, user: str) -> bool:
    """Whether this is the owner or a guest of the job that has the node."""
    allocation = node.allocation if node else None
    if allocation is None or allocation.group is None:
        return False
    return user == allocation.user or user in allocation.guests
