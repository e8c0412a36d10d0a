"""Which queues compete for the same nodes."""

from collections.abc import Mapping
from typing import NamedTuple


class QueueClass(NamedTuple):
    """Queues that share nodes, and the reservations on those nodes."""

    queues: list[str]
    reservations: list[str]


def equivalence_classes(
    queues: Mapping[str, int], reservations: Mapping[str, int]
) -> list[QueueClass]:
    """Group queues that share nodes, also by way of others. A queue without nodes is in none."""
    classes: list[tuple[set[str], int]] = []
    for queue, nodes in queues.items():
        if not nodes:
            continue
        members = {queue}
        apart = []
        for others, theirs in classes:
            if theirs & nodes:
                members = members | others
                nodes = nodes | theirs
            else:
                apart.append((others, theirs))
        classes = [*apart, (members, nodes)]
    return sorted(
        QueueClass(sorted(members), sorted(r for r, held in reservations.items() if held & nodes))
        for members, nodes in classes
    )
