"""When nodes of a process group fail to come up: who is to blame, and what follows.

A node is to blame if the image has worked elsewhere meanwhile, or if it fails another image too.
The image is to blame if the node then passes. Where there is no other image to try, the nodes
are taken to be at fault, until so many have failed that the image is the likelier cause.
"""

from collections.abc import Collection

from msgspec.structs import replace

from cobaltlike.core.groups import Cause, GroupState
from cobaltlike.core.hostlists import fold
from cobaltlike.core.nodes import COMING_UP, Node, Obstacle, Phase
from cobaltlike.core.text import counted
from cobaltlike.system import moves
from cobaltlike.system.bench import Bench
from cobaltlike.system.books import Group
from cobaltlike.system.crew import Crew

#: A run may take as many spares as it has nodes, and these.
EXTRA_SPARES = 5

#: So many nodes that fail, with none that works, point to the image or to the boot servers.
TOO_MANY = 5

_PROLOGUE = "failed the prologue"


#: While no node can be switched, the same ones are tried this often within `build_timeout`.
OUTAGE_TRIES = 30


def is_fit(node: Node) -> bool:
    return node.phase is Phase.READY and not moves.order_of(node).is_test


def is_settled(node: Node) -> bool:
    """Whether it has got as far as it will for its process group."""
    return node.quarantine is not None or node.phase not in COMING_UP


def _is_cleared(node: Node) -> bool:
    """Whether it failed the group's image, and then passed a test."""
    return node.phase is Phase.READY and not is_fit(node)


class Triage:
    """One look at a group that is building, within one transaction."""

    def __init__(self, bench: Bench, crew: Crew, group: Group, installed: Collection[str]) -> None:
        self._bench = bench
        self._crew = crew
        self._group = group
        self._installed = installed
        self._now = bench.clock.seconds()

    def run(self) -> Group:
        failed = [node for node in self._nodes() if node.phase is Phase.FAILED]
        for node in failed:
            if moves.order_of(node).obstacle is Obstacle.HEAD:
                return self._group.failed(self._now, f"cannot prepare {node.name}: {node.reason}")
        self._judge(failed)
        if self._is_image_to_blame(last_chance=False):
            return self._blame_image()
        self._bring_spares()
        if all(map(is_settled, nodes := self._nodes())):
            if self._is_image_to_blame(last_chance=True):
                return self._blame_image()
            return self._sit_out(nodes) if self._is_power_out(nodes) else self._go_short(nodes)
        return self._group

    def _judge(self, failed: list[Node]) -> None:
        others_trying = any(not is_settled(n) and not _is_on_test(n) for n in self._nodes())
        for node in failed:
            order = moves.order_of(node)
            if not node.enabled:
                self._bench.books.save(moves.shut_down(node, self._now))
            elif order.is_test:
                worked = self._bench.record.last_worked(node.pool, order.image) or 0
                lately = worked >= self._group.events[0].time
                self._convict(node, sure=lately and order.obstacle is Obstacle.DEADLINE)
            elif self._is_proven(node):
                self._convict(node, sure=True)
            elif not others_trying:
                self._test(node)

    def _test(self, node: Node) -> None:
        """See whether the node does better with something that is not this job's."""
        group, pool = self._group, self._bench.pool(node)
        images = self._bench.record.controls(node.pool, pool.test_image, self._installed)
        if not group.options and moves.order_of(node).obstacle is Obstacle.DEADLINE:
            images = [image for image in images if image != group.image]
        self._group = replace(group, complaint=f"{node.name} {node.reason}")
        if not images:
            self._convict(node, sure=False)
            return
        self._note(f"{node.name} {node.reason}; testing it with image {images[0]}")
        self._bench.books.save(moves.tested(node, images[0], pool, self._now, node.reason))

    def _convict(self, node: Node, sure: bool) -> None:
        pool, order = self._bench.pool(node), moves.order_of(node)
        in_doubt = not order.is_test and (order.image, order.options) != (pool.test_image, "")
        self._bench.books.save(moves.quarantined(node, node.reason, pool, self._now, in_doubt))
        if not sure:
            self._group = replace(self._group, doubted=(*self._group.doubted, node.name))

    def _is_proven(self, failed: Node) -> bool:
        """Whether another node has done what this one could not, since this one began to try."""
        group, order = self._group, moves.order_of(failed)
        if order.obstacle is Obstacle.PROLOGUE:
            return any(map(is_fit, self._nodes()))
        worked = self._bench.record.last_worked(failed.pool, group.image) or 0
        return self._has_example() or (not group.options and worked >= order.began)

    def _has_example(self) -> bool:
        return any(is_fit(n) and moves.order_of(n).from_scratch for n in self._nodes())

    def _is_image_to_blame(self, last_chance: bool) -> bool:
        group, nodes = self._group, self._nodes()
        worked = max(self._bench.record.last_worked(n.pool, group.image) or 0 for n in nodes)
        if self._has_example():
            return False
        if cleared := self._cleared():
            # An image that has worked before gets a second node, in case the first is only flaky.
            return len(cleared) > 1 or not worked or bool(group.options)
        hopeless = last_chance or (bool(group.replaced) and all(map(is_settled, nodes)))
        unproven = worked < group.events[0].time or _PROLOGUE in group.complaint
        return hopeless and unproven and len(group.doubted) >= TOO_MANY

    def _blame_image(self) -> Group:
        group, books = self._group, self._bench.books
        for node in filter(None, map(books.nodes.get, group.doubted)):
            if node.enabled and node.group in (None, group.id):
                books.save(moves.pardoned(node, self._now, f"image {group.image} was to blame"))
        if _PROLOGUE in group.complaint:
            culprit = "the prologue fails for this job"
        elif group.options:
            culprit = f"image {group.image} does not work with these kernel options"
        else:
            culprit = f"image {group.image} does not work"
            self._bench.record.note_blame(self._nodes()[0].pool, group.image, self._now)
        if cleared := self._cleared():
            evidence = f"{fold(cleared)} passed a test afterwards"
        else:
            evidence = f"{fold(group.doubted)} all failed"
            if _PROLOGUE not in group.complaint:
                evidence += ", so check the boot servers too"
        return group.failed(self._now, f"{culprit}: {group.complaint} ({evidence})")

    def _bring_spares(self) -> None:
        for node in self._nodes():
            group = self._group
            if is_fit(node) or not is_settled(node) or node.phase is Phase.FAILED:
                continue
            if self._has_had_its_spares():
                return
            if (spare := self._crew.spare_for(group, node)) is None:
                continue
            self._group = replace(
                group,
                location=tuple(spare if name == node.name else name for name in group.location),
                replaced=(*group.replaced, node.name),
                cleared=(*group.cleared, node.name) if _is_cleared(node) else group.cleared,
            )
            self._note(f"{_fate(node)}; {spare} takes its place")
            self._crew.dismiss(group, [node.name])
            self._crew.enlist(group, [spare])

    def _is_power_out(self, nodes: list[Node]) -> bool:
        group = self._group
        tried = [*nodes, *filter(None, map(self._bench.books.nodes.get, group.replaced))]
        patience_s = self._bench.pool(nodes[0]).build_timeout_s
        is_general = all(map(_lacks_power, nodes)) and sum(map(_lacks_power, tried)) >= TOO_MANY
        began = self._bench.vigil.counted_from(group.events[0].time)
        return is_general and self._now < began + patience_s

    def _sit_out(self, nodes: list[Node]) -> Group:
        """Other nodes would fare no better, so keep to these."""
        pause_s = self._bench.pool(nodes[0]).build_timeout_s / OUTAGE_TRIES
        if self._now >= self._bench.vigil.counted_from(self._group.since) + pause_s:
            self._note("no node can be switched, so the controllers may be down; trying again")
            idle = (node for node in nodes if node.enabled and not node.is_switching)
            self._crew.start_over(self._group, [node.name for node in idle])
        return self._group

    def _go_short(self, nodes: list[Node]) -> Group:
        """Every node has had its turn, and no spare is to be had."""
        group, lost = self._group, [node for node in nodes if not is_fit(node)]
        if not lost:
            return group
        fit = tuple(node.name for node in nodes if is_fit(node))
        news = f"{_fate(lost[0])}, and there is no spare"
        if self._has_had_its_spares():
            news = f"{_fate(lost[0])}, and this run has had {len(group.replaced)} spares"
        elif len(lost) > 1:
            news += f" for it or for {fold(node.name for node in lost[1:])}"
        if len(fit) < (group.tolerance.min_nodes or len(nodes)):
            return group.failed(self._now, news, Cause.NODE)
        self._crew.dismiss(group, [node.name for node in lost])
        news += f"; going on with {counted(len(fit), 'node')}"
        return group.moved(GroupState.BUILDING, self._now, news, location=fit)

    def _has_had_its_spares(self) -> bool:
        return len(self._group.replaced) >= len(self._group.location) + EXTRA_SPARES

    def _cleared(self) -> list[str]:
        return [*self._group.cleared, *(n.name for n in self._nodes() if _is_cleared(n))]

    def _note(self, news: str) -> None:
        self._group = self._group.moved(GroupState.BUILDING, self._now, news)

    def _nodes(self) -> list[Node]:
        return [self._bench.books.nodes[name] for name in self._group.location]


def _lacks_power(node: Node) -> bool:
    return node.quarantine is not None and node.quarantine.of_power


def _is_on_test(node: Node) -> bool:
    return node.order is not None and node.order.is_test


def _fate(node: Node) -> str:
    if node.quarantine:
        return f"{node.name} is quarantined ({node.quarantine.reason})"
    if not node.enabled:
        return f"{node.name} was taken down"
    return f"{node.name} does not come up for this job"
