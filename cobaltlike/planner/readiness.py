"""How much of a managed image's deploy a node has behind it."""

from typing import NamedTuple

from cobaltlike.model.deploys import DeployStep
from cobaltlike.model.nodes import DEPLOYING, Node, Phase
from cobaltlike.planner.costs import Overhead

#: A step that is under way is counted in so many parts. The last is never taken to be done.
_PARTS = 4


class InRamdisk(NamedTuple):
    """A node that is in our ramdisk or on its way there, so that a job's deploy may go on."""

    is_awake: bool  # Its agent has called.
    is_standby: bool  # If not, it is only being erased.
    writing: str | None  # The image that is being written ahead.


def in_ramdisk(node: Node) -> InRamdisk | None:
    if node.deploy is None or node.deploy.purpose is None or not node.can_be_taken_over:
        return None
    if node.phase is Phase.STANDBY:
        return InRamdisk(True, True, None)
    return InRamdisk(node.deploy.woke is not None, node.is_on_standby, node.image_ahead)


def head_start_s(node: Node, image: str, overhead: Overhead, now: float) -> float:
    """How much a free node has done of its wake, or of its write of this image."""
    state, deploy = in_ramdisk(node), node.deploy
    if state is None or deploy is None:
        return 0
    if not state.is_awake:
        return _part_done_s(overhead.wake_s, now - (deploy.cycled or now))
    is_writing = state.writing == image and deploy.steps[deploy.step] is DeployStep.WRITE
    return _part_done_s(overhead.build_s, now - node.since) if is_writing else 0


def ready_at(node: Node, overhead: Overhead) -> float:
    """When a node that is being brought up for a job will be ready."""
    deploy = node.deploy
    if deploy is None or node.phase not in DEPLOYING:
        return node.since + (0 if node.phase is Phase.READY else overhead.setup_s)
    left = deploy.steps[deploy.step :]
    rest_s = overhead.build_s * (DeployStep.WRITE in left) + overhead.boot_s
    if DeployStep.AGENT in left:
        return (deploy.cycled or node.since) + overhead.wake_s + rest_s
    # The first counts the present step in full, and the second a write that had begun ahead.
    whole_s = overhead.build_s * (DeployStep.WRITE in deploy.steps) + overhead.boot_s
    return min(node.since + rest_s, max(deploy.woke or 0, deploy.began) + whole_s)


def _part_done_s(step_s: float, elapsed_s: float) -> float:
    if not step_s or elapsed_s <= 0:
        return 0
    return step_s * min(_PARTS * elapsed_s // step_s, _PARTS - 1) / _PARTS
