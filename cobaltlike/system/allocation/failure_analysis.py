"""When nodes of a process group fail to come up: who is to blame, and what follows.

A node is to blame if the image has worked elsewhere meanwhile, or if it fails another image too,
unless an outage explains that. The image is to blame if the node passes with another image, fails
this one again, and passes again: an outage that ends at the wrong moment cannot look like that.
"""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.deploys import NODE_FAILURES, FailureKind
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import DEPLOYING, Node, Phase
from cobaltlike.model.process_groups import Cause, GroupState
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import counted
from cobaltlike.planner.machine import Machine
from cobaltlike.system.allocation.assignment import Assignment
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.nodes import deploy_steps, transitions
from cobaltlike.system.nodes.deploy_steps import deploy_of
from cobaltlike.system.nodes.outages import Outages
from cobaltlike.system.nodes.quarantine import Quarantines
from cobaltlike.system.state import ProcessGroup, SystemState

#: A run may take as many spares as it has nodes, and these.
EXTRA_SPARES = 5

#: So many nodes that fail a site's only image, which is not known to work, point to that image.
TOO_MANY = 5


def is_ready(node: Node) -> bool:
    """Whether it is up with its job's image."""
    return node.phase is Phase.READY and not deploy_of(node).is_test


def is_kept(node: Node) -> bool:
    """Whether it did not come up, and its job has asked to keep it as it is."""
    return node.phase is Phase.FAILED and deploy_of(node).user_action is not None


def is_usable(node: Node) -> bool:
    return is_ready(node) or is_kept(node)


def is_settled(node: Node) -> bool:
    """Whether it has got as far as it will for its process group."""
    return node.quarantine is not None or node.phase not in DEPLOYING


def _is_cleared(node: Node) -> bool:
    """Whether it failed the group's image, and then passed a test."""
    return node.phase is Phase.READY and not is_ready(node)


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

    def run(self) -> ProcessGroup:
        """The group as it is to be stored. Its nodes are changed on the way."""
        failed = [
            node for node in self._nodes() if node.phase is Phase.FAILED and not is_kept(node)
        ]
        accusers = [
            n for n in failed if _failure_of(n) is FailureKind.IMAGE and not self._is_proven(n)
        ]
        if accusers and self._is_damaged(accusers):
            return self._blame_damaged_image(accusers[0])
        self._judge([node for node in failed if _failure_of(node) is not FailureKind.FIT])
        if self._is_image_to_blame(last_chance=False):
            return self._blame_image()
        self._try_again_on_cleared()
        self._bring_spares()
        if all(map(is_settled, nodes := self._nodes())):
            if self._is_image_to_blame(last_chance=True):
                return self._blame_image()
            return self._go_on_without(nodes)
        return self.group

    def _judge(self, failed: list[Node]) -> None:
        """Take each failed node out of service, or test it, or wait for more evidence."""
        others_trying = self._are_others_trying()
        for name in (node.name for node in failed):
            node = self.db.nodes[name]  # Judging one node may change another.
            deploy = deploy_of(node)
            if not node.enabled:
                self.db.save(transitions.shut_down(node, self.now))
            elif deploy.is_test or deploy.failure_kind in NODE_FAILURES or self._is_proven(node):
                self._take_out(node)
            elif not others_trying and deploy.failure_kind is FailureKind.IMAGE:
                self._take_out(node)  # It is alone in finding fault with an image that has worked.
                self.group = replace(self.group, doubted=(*self.group.doubted, name))
            elif not others_trying:
                self._test(node)

    def _test(self, node: Node) -> None:
        """See whether the node does better with something that is not this job's."""
        group, pool = self.group, self.settings.pool(node.pool)
        failure_kind = deploy_of(node).failure_kind
        suited = [one for one in self.installed if self.quarantines.catalog.suits(one, node)]
        images = self.image_stats.test_images(node.pool, pool.test_image, suited)
        if not group.options and failure_kind is FailureKind.DEADLINE:
            images = [image for image in images if image != group.image]
        self.group = replace(
            group, complaint=f"{node.name} {node.reason}", complaint_kind=failure_kind
        )
        if is_managed(group.image) and failure_kind is FailureKind.DEADLINE:
            images = [""]  # The agent alone shows that the node boots and can be reached.
        if images:
            test = f"image {images[0]}" if images[0] else "the agent"
            self._note(f"{node.name} {node.reason}; testing it with {test}")
            self.db.save(deploy_steps.started_test(node, images[0], pool, self.now, node.reason))
        elif len(self.installed) > 1 or self._is_known_good():
            kind = failure_kind or FailureKind.DEADLINE
            self._take_out(self.outages.note_failure(node, kind, node.reason))
        else:
            self._take_out(node)
            self.group = replace(self.group, doubted=(*group.doubted, node.name))

    def _take_out(self, node: Node) -> None:
        pool, deploy = self.settings.pool(node.pool), deploy_of(node)
        in_doubt = not deploy.is_test and (deploy.image, deploy.options) != (pool.test_image, "")
        kind = deploy.failure_kind or FailureKind.DEADLINE
        in_doubt &= kind not in NODE_FAILURES
        self.db.save(self.quarantines.taken_out(node, kind, node.reason, in_doubt))

    def _are_others_trying(self) -> bool:
        return any(not is_settled(node) and not _is_on_test(node) for node in self._nodes())

    def _is_damaged(self, accusers: list[Node]) -> bool:
        """One node's word is enough only for an image that has never worked."""
        if len(accusers) + len(self.group.doubted) > 1:
            return True
        return not (self._is_known_good() or self._are_others_trying())

    def _is_proven(self, failed: Node) -> bool:
        """Whether another node has done what this one could not, since this one began to try."""
        group, deploy = self.group, deploy_of(failed)
        if deploy.failure_kind is FailureKind.PROLOGUE:
            return any(map(is_ready, self._nodes()))
        worked = self.image_stats.last_worked(failed.pool, group.image)
        return self._has_example() or (not group.options and worked >= deploy.began)

    def _has_example(self) -> bool:
        """Whether one of the nodes shows that the image works."""
        return any(is_ready(n) and deploy_of(n).from_scratch for n in self._nodes())

    def _is_known_good(self) -> bool:
        record, image = self.image_stats, self.group.image
        return any(record.is_known_good(node.pool, image) for node in self._nodes())

    def _is_image_to_blame(self, last_chance: bool) -> bool:
        group = self.group
        if self._has_example():
            return False
        if cleared := self._cleared():
            # An image that has worked before gets a second node, in case the first is only flaky.
            is_doubtful = bool(group.options) or not self._is_known_good()
            return len(cleared) > len(set(cleared)) and (is_doubtful or len(set(cleared)) > 1)
        hopeless = last_chance or (bool(group.replaced) and all(map(is_settled, self._nodes())))
        return hopeless and len(group.doubted) >= TOO_MANY and not self._is_known_good()

    def _try_again_on_cleared(self) -> None:
        """What kept these nodes from coming up may have ended just before their test."""
        nodes = [n for n in self._nodes() if _is_cleared(n) and n.name not in self.group.cleared]
        if names := [node.name for node in nodes if node.enabled]:
            self.group = replace(self.group, cleared=(*self.group.cleared, *names))
            self._note(f"{fold(names)} passed the test; trying image {self.group.image} again")
            self.assignment.deploy(self.group, names, last_attempt=True)

    def _blame_image(self) -> ProcessGroup:
        group = self.group
        self._pardon_doubted()
        if group.complaint_kind is FailureKind.PROLOGUE:
            culprit = "the prologue fails for this job"
        elif group.options:
            culprit = f"image {group.image} does not work with these kernel options"
        else:
            culprit = f"image {group.image} does not work"
            self.image_stats.note_blame(self._nodes()[0].pool, group.image, self.now)
        if cleared := self._cleared():
            evidence = f"{fold(cleared)} passed a test afterwards"
        else:
            evidence = f"{fold(group.doubted)} all failed, so check the boot servers too"
        return group.failed(self.now, f"{culprit}: {group.complaint} ({evidence})")

    def _blame_damaged_image(self, node: Node) -> ProcessGroup:
        """The agent has said what is wrong with it, so there is nothing to test."""
        self._pardon_doubted()
        self.image_stats.note_blame(node.pool, self.group.image, self.now)
        reason = f"image {self.group.image} does not work: {node.name} {node.reason}"
        return self.group.failed(self.now, reason)

    def _pardon_doubted(self) -> None:
        reason = f"image {self.group.image} was to blame"
        for node in filter(None, map(self.db.nodes.get, self.group.doubted)):
            if node.enabled and node.group in (None, self.group.id):
                self.db.save(transitions.pardoned(node, self.now, reason))

    def _bring_spares(self) -> None:
        for node in self._nodes():
            group = self.group
            is_unjudged = node.phase is Phase.FAILED and _failure_of(node) is not FailureKind.FIT
            if is_ready(node) or not is_settled(node) or is_unjudged:
                continue
            if self._has_had_its_spares():
                return
            if (spare := self.assignment.spare_for(group, node)) is None:
                continue
            self.group = replace(
                group,
                location=tuple(spare if name == node.name else name for name in group.location),
                replaced=(*group.replaced, node.name),
                cleared=(*group.cleared, node.name) if _is_cleared(node) else group.cleared,
            )
            self._note(f"{_what_happened(node)}; {spare} takes its place")
            self.assignment.release(group, [node.name])
            self.assignment.assign(group, [spare])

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
            if all(_failure_of(node) is FailureKind.FIT for node in lost):
                cause = Cause.OUTAGE if self._can_avoid(lost) else Cause.SYSTEM
                return group.failed(self.now, news, cause)
            may_be_shared = any(node.is_unavailable or node.failure for node in lost)
            return group.failed(self.now, news, Cause.OUTAGE if may_be_shared else Cause.NODE)
        self.assignment.release(group, [node.name for node in lost])
        news += f"; going on with {counted(len(fit), 'node')}"
        return group.moved(GroupState.BUILDING, self.now, news, location=fit)

    def _can_avoid(self, too_small: list[Node]) -> bool:
        """Whether another run would be placed on other nodes, now that these disks are known."""
        group = self.group
        machine = Machine(self.db.nodes.values())
        suited = machine.suited(group) & machine.in_queue(group.queue or "default")
        is_known = not suited & machine.mask(node.name for node in too_small)
        return is_known and suited.bit_count() >= len(group.location)

    def _has_had_its_spares(self) -> bool:
        return len(self.group.replaced) >= len(self.group.location) + EXTRA_SPARES

    def _cleared(self) -> list[str]:
        return [*self.group.cleared, *(n.name for n in self._nodes() if _is_cleared(n))]

    def _note(self, news: str) -> None:
        self.group = self.group.moved(GroupState.BUILDING, self.now, news)

    def _nodes(self) -> list[Node]:
        return [self.db.nodes[name] for name in self.group.location]


def _failure_of(node: Node) -> FailureKind | None:
    return node.deploy.failure_kind if node.deploy else None


def _is_on_test(node: Node) -> bool:
    return node.deploy is not None and node.deploy.is_test


def _what_happened(node: Node) -> str:
    if node.quarantine:
        status = "unavailable in an outage" if node.is_unavailable else "quarantined"
        return f"{node.name} is {status} ({node.quarantine.reason})"
    if not node.enabled:
        return f"{node.name} was taken down"
    if _failure_of(node) is FailureKind.FIT:
        return f"{node.name} {node.reason}"
    return f"{node.name} does not come up for this job"
