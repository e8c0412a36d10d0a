"""Which managed images jobs have had, and which the waiting jobs will want."""

from msgspec import Struct


class ImageUse(Struct, frozen=True, gc=False, array_like=True):
    """So many nodes with one image, as a job has had them or waits for them."""

    image: str
    nodes: int
    time: float = 0  # When it gave them back.


class PlannedDeploy(Struct, frozen=True, gc=False, array_like=True):
    """What the plan is keeping a free node for."""

    image: str
    start: float


class QueueDemand(Struct, frozen=True, gc=False, omit_defaults=True):
    """What the scheduler tells the system daemon about waiting jobs with managed images."""

    planned: dict[str, PlannedDeploy] = {}  # By node.
    waiting: tuple[ImageUse, ...] = ()  # The other jobs at the front of the queue, in its order.
