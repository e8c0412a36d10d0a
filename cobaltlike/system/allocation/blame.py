"""When nodes of a process group fail to come up: whether they or their image are to blame.

A node is to blame if the image has worked elsewhere meanwhile, or if it fails another image too,
unless an outage explains that. The image is to blame if the node passes with another image, fails
this one again, and passes again: an outage that ends at the wrong moment cannot look like that.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.deploys import NODE_FAILURES, FailureKind
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import DEPLOYING, Node, Phase
from cobaltlike.model.process_groups import GroupState
from cobaltlike.model.roles import nodes_by_role
from cobaltlike.parsing.hostlists import fold
from cobaltlike.system.allocation.assignment import Assignment
from cobaltlike.system.deploy import deploy_steps
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.healing.outages import Outages
from cobaltlike.system.healing.quarantine import Quarantines
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.nodes import transitions
from cobaltlike.system.state import ProcessGroup, SystemState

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


def is_cleared(node: Node) -> bool:
    """Whether it failed the group's image, and then passed a test."""
    return node.phase is Phase.READY and not is_ready(node)


@dataclass
class ImageEvidence:
    """One look, within a transaction, at those of a group's nodes that have one image."""

    db: SystemState
    assignment: Assignment
    image_stats: ImageStats
    outages: Outages
    quarantines: Quarantines
    settings: SystemSettings
    installed: Collection[str]  # The images that there are.
    group: ProcessGroup
    now: float
    image: str

    def weigh(self) -> ProcessGroup:
        """The group, which has failed if the image is to blame. Its nodes change on the way."""
        failed = [
            node for node in self._nodes() if node.phase is Phase.FAILED and not is_kept(node)
        ]
        accusers = [
            n for n in failed if failure_of(n) is FailureKind.IMAGE and not self._is_proven(n)
        ]
        if accusers and self._is_damaged(accusers):
            return self._blame_damaged_image(accusers[0])
        self._judge([node for node in failed if failure_of(node) is not FailureKind.FIT])
        if self._is_image_to_blame(last_chance=False):
            return self._blame_image()
        self._try_again_on_cleared()
        return self.group

    def weigh_last(self) -> ProcessGroup:
        """The same, once every node has had its turn."""
        return self._blame_image() if self._is_image_to_blame(last_chance=True) else self.group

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
            images = [image for image in images if image != self.image]
        self.group = replace(
            group, complaint=f"{node.name} {node.reason}", complaint_kind=failure_kind
        )
        if is_managed(self.image) and failure_kind is FailureKind.DEADLINE:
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
        if len(accusers) + len(self._doubted()) > 1:
            return True
        return not (self._is_known_good() or self._are_others_trying())

    def _is_proven(self, failed: Node) -> bool:
        """Whether another node has done what this one could not, since this one began to try."""
        group, deploy = self.group, deploy_of(failed)
        if deploy.failure_kind is FailureKind.PROLOGUE:
            return any(map(is_ready, self._nodes()))
        worked = self.image_stats.last_worked(failed.pool, self.image)
        return self._has_example or (not group.options and worked >= deploy.began)

    @cached_property
    def _has_example(self) -> bool:
        """Whether one of the nodes shows that the image works. No judgement changes that."""
        return any(is_ready(n) and deploy_of(n).from_scratch for n in self._nodes())

    def _is_known_good(self) -> bool:
        record, image = self.image_stats, self.image
        return any(record.is_known_good(node.pool, image) for node in self._nodes())

    def _is_image_to_blame(self, last_chance: bool) -> bool:
        group = self.group
        if self._has_example:
            return False
        if cleared := self._cleared():
            # An image that has worked before gets a second node, in case the first is only flaky.
            is_doubtful = bool(group.options) or not self._is_known_good()
            return len(cleared) > len(set(cleared)) and (is_doubtful or len(set(cleared)) > 1)
        hopeless = last_chance or (
            bool(self._own(group.replaced)) and all(map(is_settled, self._nodes()))
        )
        return hopeless and len(self._doubted()) >= TOO_MANY and not self._is_known_good()

    def _try_again_on_cleared(self) -> None:
        """What kept these nodes from coming up may have ended just before their test."""
        nodes = [n for n in self._nodes() if is_cleared(n) and n.name not in self.group.cleared]
        if names := [node.name for node in nodes if node.enabled]:
            self.group = replace(self.group, cleared=(*self.group.cleared, *names))
            self._note(f"{fold(names)} passed the test; trying image {self.image} again")
            self.assignment.deploy(self.group, names, last_attempt=True)

    def _blame_image(self) -> ProcessGroup:
        group = self.group
        self._pardon_doubted()
        if group.complaint_kind is FailureKind.PROLOGUE:
            culprit = "the prologue fails for this job"
        elif group.options:
            culprit = f"image {self.image} does not work with these kernel options"
        else:
            culprit = f"image {self.image} does not work"
            self.image_stats.note_blame(self._nodes()[0].pool, self.image, self.now)
        if cleared := self._cleared():
            evidence = f"{fold(cleared)} passed a test afterwards"
        else:
            evidence = f"{fold(self._doubted())} all failed, so check the boot servers too"
        return group.failed(self.now, f"{culprit}: {group.complaint} ({evidence})")

    def _blame_damaged_image(self, node: Node) -> ProcessGroup:
        """The agent has said what is wrong with it, so there is nothing to test."""
        self._pardon_doubted()
        self.image_stats.note_blame(node.pool, self.image, self.now)
        reason = f"image {self.image} does not work: {node.name} {node.reason}"
        return self.group.failed(self.now, reason)

    def _pardon_doubted(self) -> None:
        reason = f"image {self.image} was to blame"
        for node in filter(None, map(self.db.nodes.get, self._doubted())):
            if node.enabled and node.group in (None, self.group.id):
                self.db.save(transitions.pardoned(node, self.now, reason))

    def _cleared(self) -> list[str]:
        return [*self._own(self.group.cleared), *(n.name for n in self._nodes() if is_cleared(n))]

    def _doubted(self) -> list[str]:
        return self._own(self.group.doubted)

    def _note(self, news: str) -> None:
        self.group = self.group.moved(GroupState.BUILDING, self.now, news)

    def _nodes(self) -> list[Node]:
        return [self.db.nodes[name] for name in self._location]

    @cached_property
    def _location(self) -> list[str]:
        if not self.group.roles:
            return list(self.group.location)
        by_role = nodes_by_role(self.group.roles, self.group.location)
        own = (role for role in self.group.roles if (role.image or self.group.image) == self.image)
        return [name for role in own for name in by_role[role.name]]

    def _own(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.group.for_node(name).image == self.image]


def failure_of(node: Node) -> FailureKind | None:
    return node.deploy.failure_kind if node.deploy else None


def _is_on_test(node: Node) -> bool:
    return node.deploy is not None and node.deploy.is_test
