"""What a node is doing, in one word. The commands, the page and the metrics all go by this."""

from enum import StrEnum

from cobaltlike.model.nodes import DEPLOYING, IDLE_PHASES, Node, Phase


class Activity(StrEnum):
    """Each node has exactly one of these."""

    FREE = "free"
    STANDBY = "standby"  # It waits for a job in our ramdisk, or is on its way there.
    RESERVED = "reserved"  # It is idle in a reservation that has begun.
    BUILDING = "building"
    RUNNING = "running"
    DRAINING = "draining"  # It goes out of service when its job has ended.
    CLEANING = "cleaning"
    ERASING = "erasing"
    MAINTENANCE = "maintenance"
    QUARANTINED = "quarantined"
    DOWN = "down"  # By an admin's wish, or for an outage.


def activity_of(node: Node) -> Activity:
    if not node.enabled:
        return Activity.DRAINING if node.group is not None else Activity.DOWN
    if not node.in_service:
        is_to_blame = node.quarantine is not None and not node.is_unavailable
        return Activity.QUARANTINED if is_to_blame else Activity.DOWN
    if node.allocation is None:
        return _without_job(node)
    if node.allocation.started and node.phase in (Phase.READY, Phase.PAUSED):
        return Activity.RUNNING
    return Activity.CLEANING if node.phase is Phase.CLEANING else Activity.BUILDING


def _without_job(node: Node) -> Activity:
    booking = node.booking if node.is_booked else None
    if booking and booking.queue is None:
        return Activity.MAINTENANCE
    if node.is_being_erased:
        return Activity.ERASING
    if node.awaits_switch:
        return Activity.CLEANING
    if node.is_on_standby or node.phase in IDLE_PHASES:
        if booking:
            return Activity.RESERVED
        return Activity.STANDBY if node.is_on_standby else Activity.FREE
    is_building = node.phase in DEPLOYING or node.phase is Phase.FAILED
    return Activity.BUILDING if is_building else Activity.CLEANING
