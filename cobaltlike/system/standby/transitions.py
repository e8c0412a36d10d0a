"""How a node goes to standby, and is written ahead there. Nothing here acts."""

from collections.abc import Set

from msgspec.structs import replace

from cobaltlike.config.settings import Pool
from cobaltlike.model.deploys import Deploy, DeployStep, FailureKind, Purpose
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.system.deploy.deploy_steps import (
    deploy_of,
    started,
    taken_over,
    without_image_ahead,
)
from cobaltlike.system.deploy.step_choice import INTO_AGENT, THROUGH_ERASE, is_erased_between_users
from cobaltlike.system.nodes.transitions import shut_down


def woken(node: Node, pool: Pool, now: float, reason: str) -> Node:
    """The node on its way through a power cycle to standby."""
    return started(node, Deploy("", now, purpose=Purpose.STANDBY), pool, now, reason)


def on_standby(node: Node, now: float) -> Node:
    """A node whose agent has nothing left to do, and is to wait for a job."""
    deploy = replace(deploy_of(node), purpose=Purpose.STANDBY, from_standby=True)
    reason = "waits in the ramdisk"
    if deploy.image:
        node = replace(node, image=deploy.image, unused=True)
        reason += ", with an image written ahead"
    return node.moved(Phase.STANDBY, now, reason, deploy=deploy, failure=None)


def writing_ahead(node: Node, image: str, public: Set[str], pool: Pool, now: float) -> Node:
    """A standby node at the first step of a write for no job. All may use the `public` images."""
    is_clean = node.data_owner is None and public >= set(node.written_images) - {image}
    erases = is_erased_between_users(node, pool) and not is_clean
    is_private = image not in public
    steps = (*(THROUGH_ERASE if erases else INTO_AGENT), DeployStep.WRITE)
    deploy = Deploy(image, now, purpose=Purpose.STANDBY, is_private=is_private, steps=steps)
    node = replace(node, image=None, last_user=None, unused=False, stale=False)
    return taken_over(replace(node, writes_ahead=node.writes_ahead + 1), deploy, pool, now)


def after_failed_write_ahead(node: Node, kind: FailureKind, reason: str, now: float) -> Node:
    """Its image may be the cause, so it gets no blame. It stays up if its agent has answered."""
    if kind is FailureKind.DEADLINE:
        return shut_down(node, now, reason)
    return on_standby(without_image_ahead(node), now)
