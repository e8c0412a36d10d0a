"""What follows when nodes of a process group fail to come up: blame, spares, or the run's end."""

from collections import Counter
from collections.abc import Callable, Collection, Set
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.deploys import FailureKind
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.model.process_groups import Cause, GroupState
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import counted
from cobaltlike.planner.machine import Machine
from cobaltlike.system.allocation.assignment import Assignment
from cobaltlike.system.allocation.blame import (
    ImageEvidence,
    failure_of,
    is_cleared,
    is_ready,
    is_settled,
    is_usable,
)
from cobaltlike.system.healing.outages import Outages
from cobaltlike.system.healing.quarantine import Quarantines
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.state import ProcessGroup, SystemState

#: A run may take as many spares as it has nodes, and these.
EXTRA_SPARES = 5


@dataclass
class FailureAnalysis:
    """One look at a process group that is building, within one transaction."""

    db: SystemState
    assignment: Assignment
    image_stats: ImageStats
    outages: Outages
    quarantines: Quarantines
    settings: SystemSettings
    installed: Collection[str]  # The images that there are.
    group: ProcessGroup
    now: float

    def run(self, usable: Set[str]) -> ProcessGroup:
        """The group as it is to be stored. Its nodes are changed on the way.

        `usable` has the images that its user may find on a spare.
        """
        if self._blames_an_image(ImageEvidence.weigh):
            return self.group
        self._bring_spares(usable)
        if not all(map(is_settled, nodes := self._nodes())):
            return self.group
        if self._blames_an_image(ImageEvidence.weigh_last):
            return self.group
        return self._go_on_without(nodes)

    def _blames_an_image(self, weigh: Callable[[ImageEvidence], ProcessGroup]) -> bool:
        """What one role's nodes do says nothing about another role's image."""
        for image in self.group.images:
            self.group = weigh(ImageEvidence(**vars(self), image=image))
            if self.group.phase is GroupState.TERMINATED:
                return True
        return False

    def _bring_spares(self, usable: Set[str]) -> None:
        for node in self._nodes():
            group = self.group
            is_unjudged = node.phase is Phase.FAILED and failure_of(node) is not FailureKind.FIT
            if is_ready(node) or not is_settled(node) or is_unjudged:
                continue
            if self._has_had_its_spares():
                return
            if (spare := self.assignment.spare_for(group, node)) is None:
                continue
            place = {node.name: group.location.index(node.name)}
            self.group = replace(
                group,
                location=tuple(spare if name == node.name else name for name in group.location),
                replaced=(*group.replaced, node.name),
                places=group.places | place if group.roles else {},
                cleared=(*group.cleared, node.name) if is_cleared(node) else group.cleared,
            )
            self._note(f"{_what_happened(node)}; {spare} takes its place")
            self.assignment.release(group, [node.name])
            self.assignment.assign(self.group, [spare], usable)

    def _go_on_without(self, nodes: list[Node]) -> ProcessGroup:
        """Every node has had its turn, and no spare is to be had."""
        group, lost = self.group, [node for node in nodes if not is_usable(node)]
        if not lost:
            return group
        fit = tuple(node.name for node in nodes if is_usable(node))
        news = f"{_what_happened(lost[0])}, and there is no spare"
        if self._has_had_its_spares():
            news = f"{_what_happened(lost[0])}, and this run has had {len(group.replaced)} spares"
        elif len(lost) > 1:
            news += f" for it or for {fold(node.name for node in lost[1:])}"
        if len(fit) < (group.failure_policy.min_nodes or len(nodes)):
            if all(failure_of(node) is FailureKind.FIT for node in lost):
                cause = Cause.OUTAGE if self._can_avoid(lost) else Cause.SYSTEM
                return group.failed(self.now, news, cause)
            may_be_shared = any(node.is_unavailable or node.failure for node in lost)
            return group.failed(self.now, news, Cause.OUTAGE if may_be_shared else Cause.NODE)
        self.assignment.release(group, [node.name for node in lost])
        news += f"; going on with {counted(len(fit), 'node')}"
        return group.moved(GroupState.BUILDING, self.now, news, location=fit)

    def _can_avoid(self, too_small: list[Node]) -> bool:
        """Whether another run would be placed on other nodes, now that these disks are known."""
        machine = Machine(self.db.nodes.values())
        in_queue = machine.in_queue(self.group.queue or "default")
        group = self.group
        suited = {n: group.suited_to_replace(n, machine) & in_queue for n in group.location}
        is_known = not any(suited[node.name] & machine.mask([node.name]) for node in too_small)
        places = Counter(suited.values())
        return is_known and all(nodes.bit_count() >= count for nodes, count in places.items())

    def _has_had_its_spares(self) -> bool:
        return len(self.group.replaced) >= len(self.group.location) + EXTRA_SPARES

    def _note(self, news: str) -> None:
        self.group = self.group.moved(GroupState.BUILDING, self.now, news)

    def _nodes(self) -> list[Node]:
        return [self.db.nodes[name] for name in self.group.location]


def _what_happened(node: Node) -> str:
    if node.quarantine:
        status = "unavailable in an outage" if node.is_unavailable else "quarantined"
        return f"{node.name} is {status} ({node.quarantine.reason})"
    if not node.enabled:
        return f"{node.name} was taken down"
    if failure_of(node) is FailureKind.FIT:
        return f"{node.name} {node.reason}"
    return f"{node.name} does not come up for this job"
